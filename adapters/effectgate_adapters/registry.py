"""Finds a kind of adapter, built in or from a plugin, by the name that a target uses.

A kind is imported when first asked for, so a configuration pays only for the libraries it needs.
"""

from functools import cache
from importlib.metadata import entry_points
from pkgutil import iter_modules, resolve_name

from effectgate_adapters import kinds
from effectgate_adapters.contract import AdapterKind

ENTRY_POINT_GROUP = "effectgate.adapters"
_BUILT_IN = frozenset(module.name for module in iter_modules(kinds.__path__))


@cache
def adapter_kind(name: str) -> AdapterKind:
    """Find a kind. Raises `KeyError` if there is none of that name.

    Built-in names win, so installing a package cannot redirect an existing target's credentials.
    """
    if name in _BUILT_IN:
        found = resolve_name(f"{kinds.__name__}.{name}:{name.title()}Kind")
    else:
        found = entry_points(group=ENTRY_POINT_GROUP)[name].load()
    kind: AdapterKind = found() if isinstance(found, type) else found
    return kind


def adapter_names() -> list[str]:
    return sorted(_BUILT_IN | entry_points(group=ENTRY_POINT_GROUP).names)
