"""The BAGEL backbone."""

import ptok


@ptok.hookimpl
def ptok_register(registry: ptok.Registry) -> None:
    pass
