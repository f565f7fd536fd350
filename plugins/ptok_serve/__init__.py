"""A local page to try a run on."""

import ptok


@ptok.hookimpl
def ptok_register(registry: ptok.Registry) -> None:
    registry.add("command", "serve", "ptok_serve.commands:serve", "try a run in the browser")
