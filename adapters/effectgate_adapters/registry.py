"""The kinds of adapter, by the name a target uses.

A kind is imported when first asked for, so a configuration pays only for the libraries it needs.
"""

from functools import cache
from importlib.metadata import entry_points
from pkgutil import resolve_name

from effectgate_adapters.contract import AdapterKind

ENTRY_POINT_GROUP = "effectgate.adapters"

_BUILT_IN = {
    "command": "effectgate_adapters.command:CommandKind",
    "file": "effectgate_adapters.file:FileKind",
    "http": "effectgate_adapters.http:HttpKind",
    "mcp": "effectgate_adapters.mcp:McpKind",
    "tls": "effectgate_adapters.tls:TlsKind",
}


@cache
def adapter_kind(name: str) -> AdapterKind:
    """Find a kind. Raises `KeyError` if there is none of that name.

    Built-in names win, so installing a package cannot redirect an existing target's credentials.
    """
    if name in _BUILT_IN:
        found = resolve_name(_BUILT_IN[name])
    else:
        found = entry_points(group=ENTRY_POINT_GROUP)[name].load()
    kind: AdapterKind = found() if isinstance(found, type) else found
    return kind


def adapter_names() -> list[str]:
    return sorted(_BUILT_IN.keys() | entry_points(group=ENTRY_POINT_GROUP).names)
