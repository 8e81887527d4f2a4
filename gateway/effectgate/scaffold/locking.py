"""Pins each imported pack and each imported MCP server, for `effectgate lock`."""

import difflib
import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from effectgate.config import ConfigError, Problem, Target
from effectgate.config.compile.server_reads import read_name
from effectgate.config.loading import Imports, load_imports
from effectgate.config.pack_guarantees import pack_guarantees
from effectgate.config.plans.pinned_schemas import input_schema, is_valid_schema
from effectgate.config.source.credentials import is_distinctive, masked
from effectgate.config.source.lock_file import (
    Definitions,
    Lock,
    PinnedServer,
    lock_path,
    lock_text,
    read_lock,
)
from effectgate.config.source.packs import Pack
from effectgate.runtime.drift import changed_parts
from effectgate.runtime.server_pins import pin_of
from effectgate.scaffold.asking import Conditions, ask_server, find_conditions, keys_text
from effectgate_adapters import InvalidTarget, ToolsUnavailable

_MOST_DIFFERENCE_LINES = 200


@dataclass(frozen=True, slots=True)
class Change:
    target: str
    tool: str
    """The name of whatever has changed."""
    change: Literal["added", "removed", "changed"]
    parts: tuple[str, ...] = ()
    kind: Literal["tool", "pack", "instructions", "capability"] = "tool"
    difference: tuple[str, ...] = ()
    """For instructions, the lines of a unified diff."""


@dataclass(slots=True)
class Locked:
    changes: list[Change] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    """What the servers offer and the lock does not hold, and why."""
    is_stale: bool = False
    """Whether the file differed from what it should hold."""


def lock_tools(config_file: Path, env: Mapping[str, str] = os.environ) -> list[Change]:
    return lock_imports(config_file, env).changes


def lock_imports(
    config_file: Path, env: Mapping[str, str] = os.environ, *, only_check: bool = False
) -> Locked:
    """Pin everything or nothing. Raises `ConfigError`, `OSError`.

    Pins of targets that this file does not import stay: another file in its folder may use them.
    """
    imports = load_imports(config_file, env)
    if not (imports.targets or imports.packs):
        raise ConfigError([Problem(config_file, 1, "there is nothing to lock: add `tools_from`")])
    path = lock_path(config_file)
    pinned, locked = read_lock(path), Locked()
    targets, servers = dict(pinned.targets), dict(pinned.servers)
    for target in imports.targets:
        name = target.name
        try:
            tools, server, left_out = _ask(target, config_file.absolute().parent, imports, pinned)
        except (InvalidTarget, ToolsUnavailable) as error:
            said = masked(str(error), imports.secrets)
            cause = f"`{name}` did not list its tools, so nothing was locked: {said}"
            raise ConfigError([Problem(config_file, target.line, cause)]) from None
        before = pinned.targets.get(name, {})
        locked.changes += _tool_changes(name, before, tools, pinned.server(name), server)
        locked.changes += _server_changes(name, pinned.server(name), server)
        locked.left_out += left_out
        targets[name], servers[name] = _pins(before, tools), server
    for reference, pack in imports.packs.items():
        if (pin := pinned.packs.get(reference)) is None or pin.text != pack.text:
            _refuse_if_broken(pack)
            versions = " to ".join(each.version for each in (pin, pack) if each)
            change = Change("pack", reference, "changed" if pin else "added", (versions,), "pack")
            locked.changes.append(change)
    text = lock_text(targets, {**pinned.packs, **imports.packs}, servers)
    locked.is_stale = text != lock_text(pinned.targets, pinned.packs, pinned.servers)
    if locked.is_stale and not only_check:
        _replace(path.resolve(), text)
    return locked


def holding_secrets(tools: Definitions, secrets: Iterable[str]) -> dict[str, str]:
    """The tools whose definitions hold a credential, each with a sentence that is safe to show."""
    spelt = [json.dumps(each)[1:-1] for each in secrets if is_distinctive(each)]
    found = {}
    for tool, definition in tools.items() if spelt else ():
        text = json.dumps(definition)
        if any(each in text for each in spelt):
            shown = "a tool" if any(each in json.dumps(tool) for each in spelt) else tool[:80]
            found[tool] = f"{shown}: its definition holds a credential, which agents would see"
    return found


def read_names(target: str, capabilities: Collection[str]) -> list[str]:
    """The names under which a server's resources and prompts are imported and granted."""
    return [read_name(target, each) for each in ("resources", "prompts") if each in capabilities]


def _ask(
    target: Target, folder: Path, imports: Imports, pinned: Lock
) -> tuple[Definitions, PinnedServer, list[str]]:
    """What to pin of a server, and what is left out. Raises `InvalidTarget`, `ToolsUnavailable`."""
    name, before = target.name, pinned.targets.get(target.name, {})
    listed = ask_server(target.kind, target.settings, folder)
    secrets = imports.secrets | listed.secrets
    server, fault = pin_of(listed.description, secrets)
    left_out = [f"the instructions of `{name}`: {fault}"] if fault else []
    tools = dict(listed.tools)
    for tool, why in holding_secrets(listed.tools, secrets).items():
        # An earlier pin stays, so that the configuration still loads. Drift withholds the tool.
        if tool not in before:
            del tools[tool]
        elif changed_parts(before[tool], tools[tool]):
            tools[tool] = before[tool]
        else:
            continue
        left_out.append(why)
    conditions = Conditions(pinned.server(name).needs)
    try:
        if name not in imports.packed:
            conditions = find_conditions(target.kind, target.settings, folder, listed)
    except ToolsUnavailable as error:
        left_out.append(unasked(name, masked(str(error), secrets)))
    left_out += [
        f"{masked(why, secrets)}. Set {keys_text(keys)} under `targets.{name}.mcp`, and lock again"
        for why, keys in conditions.advice()
    ]
    needs = {tool: needed for tool, needed in conditions.needs.items() if tool in tools}
    return tools, replace(server, needs=needs), left_out


def unasked(target: str, cause: str) -> str:
    """For a server that answered the gateway, but not a client with other capabilities."""
    return (
        f"any tools that `{target}` offers only to other kinds of client: it did not answer as "
        f"one of them asked: {cause}"
    )


def _refuse_if_broken(pack: Pack) -> None:
    """Once pinned, it would replace a copy that works and keep the gateway from starting."""
    try:
        pack_guarantees(pack)
    except ConfigError as error:
        if faults := [each for each in error.problems if each.path == pack.file.path.absolute()]:
            raise ConfigError(faults) from None


def _pins(pinned: Definitions, listed: Definitions) -> Definitions:
    """The new pins. A usable one with the same meaning is kept, so that no revision moves."""
    pins = dict(listed)
    for name in pinned.keys() & listed.keys():
        is_same = not changed_parts(pinned[name], listed[name])
        if is_same and is_valid_schema(input_schema(pinned[name])):
            pins[name] = pinned[name]
    return pins


def _tool_changes(
    target: str, pinned: Definitions, listed: Definitions, before: PinnedServer, now: PinnedServer
) -> Iterator[Change]:
    for name in sorted({*pinned, *listed}):
        needs = now.needs.get(name, frozenset())
        clients = f"for clients with {' and '.join(sorted(needs))}" if needs else "for all clients"
        if name not in pinned:
            yield Change(target, name, "added", (clients,) if needs else ())
        elif name not in listed:
            yield Change(target, name, "removed")
        else:
            parts = changed_parts(pinned[name], listed[name])
            if needs != before.needs.get(name, frozenset()):
                parts.append(f"now {clients}")
            if parts:
                yield Change(target, name, "changed", tuple(parts))


def _server_changes(target: str, before: PinnedServer, now: PinnedServer) -> Iterator[Change]:
    for name in sorted(before.capabilities ^ now.capabilities):
        is_new = name in now.capabilities
        yield Change(target, name, "added" if is_new else "removed", kind="capability")
    old, new = before.instructions, now.instructions
    if old != new:
        yield Change(
            target,
            "instructions",
            "changed" if old and new else "added" if new else "removed",
            kind="instructions",
            difference=_difference(old, new) if new else (),
        )


def _difference(old: str | None, new: str) -> tuple[str, ...]:
    before = old.split("\n") if old else []
    lines = list(difflib.unified_diff(before, new.split("\n"), n=1, lineterm=""))[2:]
    if (more := len(lines) - _MOST_DIFFERENCE_LINES) > 0:
        lines[_MOST_DIFFERENCE_LINES:] = [f"... and {more} more, which `lock` writes to the file"]
    return tuple(lines)


def _replace(path: Path, text: str) -> None:
    """Replaces the file in one step, since a running gateway reloads when it changes."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_bytes(text.encode())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
