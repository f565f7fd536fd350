"""The core's own parts, registered as any plugin's are."""

from ptok.registry import Registry, hookimpl


@hookimpl
def ptok_register(registry: Registry) -> None:
    add = registry.add
    add("schedule", "linear", "ptok.schedules:Linear", "the easiest mode's share falls evenly")
    add("schedule", "softmax", "ptok.schedules:Softmax", "AURORA's Eq. 3 and 4")
    add("schedule", "fixed", "ptok.schedules:Fixed", "one mix of modes throughout")
    add("schedule", "stages", "ptok.schedules:Stages", "a list of mixes, one after another")
