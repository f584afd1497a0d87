"""Every request that a coordinator can make, in a module for each purpose.

A site answers a sum of `NAME.py` here with `flame_client.answers.NAME`.
"""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from flame_common.protocol.requests import Request


@cache
def closed_list() -> dict[str, type[Request]]:
    """By name, the requests of the installed modules of this package. A site knows no others."""
    modules = (import_module(f"{__name__}.{each.name}") for each in iter_modules(__path__))
    return {
        name: kind
        for module in modules
        for name, kind in vars(module).items()
        if isinstance(kind, type) and issubclass(kind, Request) and kind.discloses
    }
