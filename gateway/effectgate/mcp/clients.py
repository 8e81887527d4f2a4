"""Describes the program at the other end of a request: its version, and what it can be asked.

A client of 2026-07-28 says these in every request. An older one says them once, in `initialize`, so
they are written into the `Mcp-Session-Id` that it is given and sends back. That way any replica
knows them, even after a restart. The id needs no signature: it says only what its client chose to.
"""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256

from mcp import types
from mcp.types.methods import SERVER_NOTIFICATIONS
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS

from effectgate.interface.gateway import ClientInfo
from effectgate.mcp.methods import FROM_SERVER, Treatment
from effectgate_journal.model.operation import Json

_FEATURES: dict[str, dict[str, Json]] = {
    "elicitation": {"form": {}, "url": {}},
    "sampling": {"context": {}, "tools": {}},
    "roots": {"listChanged": True},
}
"""The capabilities that matter to a server behind the gateway, each with its optional parts."""

_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")
LOG = "notifications/message"


@dataclass(frozen=True, slots=True)
class Client:
    version: str
    capabilities: Mapping[str, Json]
    label: str
    """Tells it from other programs with the same credential. Empty if it cannot be told."""

    @classmethod
    def old(cls, version: str, session_id: str) -> "Client":
        words = session_id.split(".")[1:]
        capabilities = {
            name: {part: value for part, value in parts.items() if f"{name}-{part}" in words}
            for name, parts in _FEATURES.items()
            if name in words
        }
        return cls(version, capabilities, _label(session_id))

    @classmethod
    def new(cls, version: str, session_id: str, meta: Mapping[str, Json]) -> "Client":
        """It has no session, but a relay makes up an id. Otherwise its name has to do."""
        declared = meta[types.CLIENT_CAPABILITIES_META_KEY]
        capabilities = {
            name: declared[name] for name in _FEATURES if declared.get(name) is not None
        }
        name = (meta.get(types.CLIENT_INFO_META_KEY) or {}).get("name", "")
        return cls(version, capabilities, _label(session_id or name))

    @property
    def is_old(self) -> bool:
        return self.version in HANDSHAKE_PROTOCOL_VERSIONS

    @property
    def info(self) -> ClientInfo:
        return ClientInfo(self.label, dict(self.capabilities), self.is_old)

    def takes(self, method: str, params: Mapping[str, Json], log_level: str | None) -> bool:
        """Whether to pass it a notification. With no `log_level`, it gets no log messages."""
        row = FROM_SERVER.get(method)
        if not (row and row.treatment is Treatment.PASSED):
            return False
        if method == LOG:
            wanted = _LEVELS[_LEVELS.index(log_level) :] if log_level else ()
            return params.get("level") in wanted
        is_able = row.capability is None or row.capability in self.capabilities
        return is_able and (method, self.version) in SERVER_NOTIFICATIONS


def new_session_id(declared: Mapping[str, Json]) -> str:
    """Return an id such as `3f9c.elicitation.elicitation-url.roots`."""
    words = [secrets.token_hex(16)]
    for name, parts in _FEATURES.items():
        if (has := declared.get(name)) is not None:
            words += [
                name,
                *(f"{name}-{each}" for each in parts if has.get(each) not in (None, False)),
            ]
    return ".".join(words)


def _label(name: str) -> str:
    return name and sha256(name.encode()).hexdigest()[:32]
