"""`ptok new-plugin`: a ready project for a plugin of your own."""

import ptok


@ptok.hookimpl
def ptok_register(registry: ptok.Registry) -> None:
    registry.add("command", "new-plugin", "ptok_authoring.commands:new_plugin", "start a plugin")
