"""Reads and writes `effectgate.lock`, which pins each imported pack and MCP server.

A server's descriptions and instructions go straight to a model, so the file is made for reading in
a diff: tools are sorted, and it is all ASCII, which leaves no character invisible. A pack is kept
whole, as its lines, and so are instructions. A lock with packs has version 2.

`targets` holds each server's tools, and `servers` whatever else it offers. A server that offers
only tools has no entry there.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol, TypeAlias

from effectgate.config.errors import ConfigError, Problem
from effectgate.config.source.json_file import read_json
from effectgate_adapters import Json

Definitions: TypeAlias = Mapping[str, Json]
"""One server's tool definitions in MCP's wire form, by the server's names for them."""

LOCK_AGAIN = "run `effectgate lock`"
SERVER_CAPABILITIES = frozenset({"resources", "prompts", "completions", "logging", "subscribe"})
CLIENT_CAPABILITIES = frozenset({"elicitation", "sampling", "roots"})
_START_OVER = f"remove the file and {LOCK_AGAIN}"
_VERSION = 2


@dataclass(frozen=True, slots=True)
class PinnedPack:
    version: str
    text: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class PinnedServer:
    """What an MCP server offers besides the definitions of its tools."""

    instructions: str | None = None
    capabilities: frozenset[str] = frozenset()
    """Some of `SERVER_CAPABILITIES`."""
    needs: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """By the server's name for a tool: it lists that tool only to a client that has all of these
    `CLIENT_CAPABILITIES`."""


@dataclass(frozen=True, slots=True)
class Lock:
    targets: dict[str, Definitions] = field(default_factory=dict)
    packs: dict[str, PinnedPack] = field(default_factory=dict)
    """By the name or folder that imports use."""
    servers: dict[str, PinnedServer] = field(default_factory=dict)
    """By target. It leaves out a server that offers only tools, so prefer `server`."""

    def server(self, target: str) -> PinnedServer:
        return self.servers.get(target, PinnedServer())


class Pinnable(Protocol):
    @property
    def version(self) -> str: ...

    @property
    def text(self) -> str: ...


def lock_path(config_file: Path) -> Path:
    return config_file.with_name("effectgate.lock")


def read_lock(path: Path) -> Lock:
    """It is empty if there is no file. Raises `ConfigError`."""
    if not path.exists():
        return Lock()
    try:
        lock = read_json(path)
    except ConfigError as error:
        problem = error.problems[0]
        raise ConfigError([replace(problem, cause=f"{problem.cause}; {_START_OVER}")]) from None
    match lock:
        case {"version": int(version)} if version > _VERSION:
            cause = f"this lock has version {version}, which needs a later effectgate; upgrade it"
        case {"version": 1 | 2, "targets": dict(targets)} if all(
            map(_is_listing, targets.values())
        ):
            if (packs := _pinned_packs(lock.get("packs", {}))) is None:
                cause = "the lock does not hold a version and the lines of each pack"
            elif (servers := _pinned_servers(lock.get("servers", {}))) is None:
                cause = "the lock does not hold the instructions and capabilities of each server"
            else:
                return Lock({name: by_name(each) for name, each in targets.items()}, packs, servers)
            cause = f"{cause}; {_START_OVER}"
        case _:
            cause = f"the lock does not hold a list of tools for each target; {_START_OVER}"
    raise ConfigError([Problem(path, 1, cause)])


def lock_text(
    targets: Mapping[str, Definitions],
    packs: Mapping[str, Pinnable] | None = None,
    servers: Mapping[str, PinnedServer] | None = None,
) -> str:
    listed = {name: [each[tool] for tool in sorted(each)] for name, each in sorted(targets.items())}
    lock: Json = {"version": 2 if packs else 1, "targets": listed}
    entries = {name: _server_entry(each) for name, each in sorted((servers or {}).items())}
    if any(entries.values()):
        lock["servers"] = {name: entry for name, entry in entries.items() if entry}
    if packs:
        lock["packs"] = {
            name: {"version": packs[name].version, "lines": packs[name].text.split("\n")}
            for name in sorted(packs)
        }
    return json.dumps(lock, indent=2) + "\n"


def _server_entry(server: PinnedServer) -> dict[str, Json]:
    entry = {
        "capabilities": sorted(server.capabilities),
        "instructions": server.instructions and server.instructions.split("\n"),
        "needs": {tool: sorted(each) for tool, each in sorted(server.needs.items()) if each},
    }
    return {key: value for key, value in entry.items() if value}


def _pinned_servers(servers: Json) -> dict[str, PinnedServer] | None:
    if not isinstance(servers, dict):
        return None
    pins = {}
    for name, each in servers.items():
        if not (isinstance(each, dict) and isinstance(needs := each.get("needs", {}), dict)):
            return None
        lines, capabilities = each.get("instructions", []), each.get("capabilities", [])
        if not all(map(_is_text_list, (lines, capabilities, *needs.values()))):
            return None
        pins[name] = PinnedServer(
            instructions="\n".join(lines) or None,
            capabilities=SERVER_CAPABILITIES.intersection(capabilities),
            needs={tool: frozenset(needed) for tool, needed in needs.items()},
        )
    return pins


def _is_text_list(value: Json) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)


def _pinned_packs(packs: Json) -> dict[str, PinnedPack] | None:
    if not isinstance(packs, dict):
        return None
    pins = {}
    for name, each in packs.items():
        match each:
            case {"version": str(version), "lines": [*lines]} if {*map(type, lines)} == {str}:
                pins[name] = PinnedPack(version, "\n".join(lines))
            case _:
                return None
    return pins


def by_name(listing: list[dict[str, Json]]) -> Definitions:
    return {definition["name"]: definition for definition in listing}


def _is_listing(tools: Json) -> bool:
    are_definitions = isinstance(tools, list) and all(map(_is_definition, tools))
    return are_definitions and len(by_name(tools)) == len(tools)


def _is_definition(tool: Json) -> bool:
    match tool:
        case {"name": str(), "inputSchema": dict()}:
            text, notes = tool.get("description"), tool.get("annotations")
            return isinstance(text, str | None) and isinstance(notes, dict | None)
    return False


def hints(definition: Json, hint: str) -> bool:
    """Whether a server claims something of a tool, such as `readOnlyHint`. It proves nothing."""
    return (definition.get("annotations") or {}).get(hint) is True
