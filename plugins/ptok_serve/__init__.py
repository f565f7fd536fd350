"""A local page to try a run on."""

import ptok


@ptok.hookimpl
def ptok_register(registry: ptok.Registry) -> None:
    pass
