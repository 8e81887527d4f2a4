"""Makes a first configuration for an MCP server. Ordinary use of it needs no operator.

What a server says of its tools is only its word, so none of it lets the gateway send a call twice
or report that nothing was applied. Each choice is marked for review:

- An error closes the call, and the agent is told that the effect may have happened. Held for an
  operator, "nothing is staged" would block the repository.
- A tool that is said to be read-only is a hinted read: answered afresh, but halted and counted.
- A tool that is said to be idempotent has no repeat window: `git_add` after another edit must run.
- A tool that names a path holds it as its resource, so that calls on one path keep their order.
"""

import glob
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from effectgate.config.compile.imports import why_unusable
from effectgate.config.expressions.templates import literal
from effectgate.config.plans.pinned_schemas import input_schema
from effectgate.config.source.lock_file import Definitions, hints, lock_path
from effectgate.scaffold.draft import CannotGenerate, Draft, slug
from effectgate.scaffold.generating import refuse_to_replace
from effectgate.scaffold.locking import ask_server
from effectgate.scaffold.placing import Place, places
from effectgate.scaffold.yaml_writing import Comment, review
from effectgate_adapters import Json, ToolsUnavailable, adapter_kind

_SERVER_NAME = re.compile(r"(?:^|/)(?:mcp[-_])?server[-_](\w+)|(\w+)[-_]mcp\b|\bmcp[-_](\w+)")
_PLACE = re.compile(r"(?:[a-z]+_)?path|repo|repository|file|source")


def mcp_draft(
    command: Sequence[str], passed: Sequence[str], config: Path, is_chosen: bool
) -> tuple[Draft, Path]:
    """The draft, and where it is safe to save it. Raises `CannotGenerate`.

    `passed` names the variables that the server needs. `is_chosen` is whether `config` was given.
    """
    for variable in passed:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", variable):
            raise CannotGenerate("--env takes only the name of a variable, and never its value")
        if variable not in os.environ:
            raise CannotGenerate(f"--env {variable}: the variable is not set")
    # Without HOME, git has no author, and npx and uvx lose their settings.
    given = {each: os.environ[each] for each in ("HOME", *passed) if each in os.environ}
    name = _name(command)
    place, pinned = _safe_place(places(config, is_chosen, name), command, given)
    faults = {tool: fault for tool, each in pinned.items() if (fault := why_unusable(tool, each))}
    tools = {tool: _tool(each) for tool, each in pinned.items() if tool not in faults}
    left_out = tuple(f"{tool[:80]}: {fault}" for tool, fault in faults.items())
    if not tools:
        raise CannotGenerate("; ".join(("the server offers no tool that can be used", *left_out)))
    started, notes = place.command(command), []
    if started != list(command):
        notes.append(
            f"The server runs in {place.working_folder}. The gateway's files are kept apart from "
            "it, so that an agent cannot read or rewrite them."
        )
    draft = Draft(
        name=name,
        targets={name: _target(started, list(given))},
        tool_sections={"tools_from": [_import(name, list(tools))], "tools": tools},
        pinned=pinned,
        variables=tuple(passed),
        left_out=left_out,
        notes=tuple(notes),
    )
    return draft, place.config


def _safe_place(
    choices: Sequence[Place], command: Sequence[str], env: Mapping[str, str]
) -> tuple[Place, Definitions]:
    """The first safe place, judged by the command and then by the tools that the server lists."""
    listed: dict[Path, Definitions] = {}
    fault = None
    for place in choices:
        if fault := place.fault(command, env):
            continue
        refuse_to_replace(place.config, lock_path(place.config))
        folder = place.working_folder
        if folder not in listed:
            folder.mkdir(parents=True, exist_ok=True)
            listed[folder] = _tools_of(command, env, folder)
        if not (fault := place.fault(command, env, listed[folder].values())):
            return place, listed[folder]
    raise CannotGenerate(fault)


def _tools_of(command: Sequence[str], env: Mapping[str, str], folder: Path) -> Definitions:
    settings = adapter_kind("mcp").settings.model_validate({"command": command, "env": env})
    try:
        return ask_server(adapter_kind("mcp"), settings, folder)
    except ToolsUnavailable as error:
        raise CannotGenerate(
            f"the server did not list its tools: {error}. It runs in {folder} and sees only PATH, "
            "HOME and the variables you name with --env"
        ) from None


def _name(command: Sequence[str]) -> str:
    for word in command:
        if found := _SERVER_NAME.search(Path(word).name):
            return slug(found[found.lastindex or 0], "server")
    return "server"


def _target(command: Sequence[str], variables: list[str]) -> dict[Any, Any]:
    return {
        "mcp": {
            "command": [literal(word) for word in command],
            review("besides PATH, the server sees only these. Put its credentials here."): None,
            "env": {variable: f"${{env.{variable}}}" for variable in variables},
        },
        review(
            "a tool's error closes the call, and the agent is told that it may have had its "
            "effect. With `hold`, it waits for an operator instead."
        ): None,
        "on_error": "close",
    }


def _import(name: str, tools: list[str]) -> dict[Any, Any]:
    return {
        "target": name,
        "service": name,
        review("remove what agents should not have, here and under `tools`."): None,
        "include": [glob.escape(tool) for tool in tools],
        "defaults": {
            review("a call that takes longer has an unknown outcome."): None,
            "timeout": "2m",
            review(
                "nothing is verified, so the server's answer is believed. Give the tools "
                "that matter `validation` with probes."
            ): None,
            "validation": "none",
        },
    }


def _tool(definition: Json) -> dict[Any, Any]:
    if hints(definition, "readOnlyHint"):
        advice = "the server says that this only reads. If you are sure, use `kind: read`."
        return {review(advice): None, "kind": "hinted_read"}
    tool: dict[Any, Any] = {}
    if not definition.get("annotations"):
        tool[review("the server says nothing of it. If it only reads, use `kind: read`.")] = None
    elif hints(definition, "destructiveHint"):
        tool[review("the server says that it can destroy data. Should it need approval?")] = None
    tool["kind"] = "mutation"
    if place := _place(input_schema(definition)):
        tool[review("this resource is a guess. Calls on one resource run one at a time.")] = None
        tool["resource"] = f"${{args.{place}}}"
    if hints(definition, "idempotentHint"):
        advice = "the server says that twice is harmless, so a finished call can run again."
        return {**tool, review(advice): None, "repeat_window": "0s"}
    note = "The same call again within this time is refused, unless it is repeated on purpose."
    return {**tool, Comment(note): None, "repeat_window": "5m"}


def _place(schema: Json) -> str | None:
    """The required argument that seems to name what the tool changes."""
    for name in schema.get("required", ()):
        match schema.get("properties", {}).get(name):
            case {"type": "string"} if _PLACE.fullmatch(name):
                return str(name)
    return None
