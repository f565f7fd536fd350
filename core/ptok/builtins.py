"""The core's own parts, registered as any plugin's are."""

from ptok.registry import Registry, hookimpl


@hookimpl
def ptok_register(registry: Registry) -> None:
    registry.add(
        "schedule",
        "linear",
        "ptok.curriculum:Linear",
        "the easiest mode's share falls in equal steps",
    )
