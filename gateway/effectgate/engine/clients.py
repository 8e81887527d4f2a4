"""Decides what is kept of a caller's client, and which requests for input it can answer."""

from hashlib import sha256

from effectgate.runtime.listeners import ClientInfo
from effectgate_journal.model.operation import Client, Json

_CAPABILITIES = {
    "elicitation/create": "elicitation",
    "sampling/createMessage": "sampling",
    "roots/list": "roots",
}
_FEATURES = {
    "elicitation": ("form", "url"),
    "sampling": ("context", "tools"),
    "roots": ("listChanged",),
}


def kept_client(info: ClientInfo | None) -> Client | None:
    """None for a client that can answer nothing. No text that the client wrote is kept."""
    if info is None or not isinstance(info.capabilities, dict):
        return None
    capabilities = {
        name: _features(declared, known)
        for name, known in _FEATURES.items()
        if isinstance(declared := info.capabilities.get(name), dict)
    }
    if not capabilities:
        return None
    label = info.label and sha256(ascii(info.label).encode()).hexdigest()[:16]
    return Client(label, capabilities, info.is_old)


def older_capabilities(client: Client | None) -> frozenset[str]:
    """The value of `current_older_client` for this client's call."""
    return frozenset(client.capabilities if client and client.is_old else ())


def _features(declared: dict[str, Json], known: tuple[str, ...]) -> dict[str, Json]:
    given = {name: declared.get(name) for name in known}
    return {
        name: value is True or {}
        for name, value in given.items()
        if value is True or isinstance(value, dict)
    }


def can_answer(client: Client | None, request: Json) -> bool:
    """Whether the client has declared what this `{method, params}` needs."""
    if client is None or not isinstance(request, dict):
        return False
    name, params = _CAPABILITIES.get(str(request.get("method"))), request.get("params") or {}
    if name not in client.capabilities or not isinstance(params, dict):
        return False
    features = client.capabilities[name]
    if name == "elicitation":  # a client that names no mode has forms
        return str(params.get("mode") or "form") in (features or ("form",))
    uses_tools = name == "sampling" and (params.get("tools") or params.get("toolChoice"))
    return "tools" in features or not uses_tools
