"""A first configuration for an MCP server, on which an ordinary session needs no operator.

That takes three choices, each resting on the server's own word and so marked for review:

- An error counts as a rejection. Left as unknown, "nothing is staged" would stay unsettled, and
  the same call after its fix would only join it.
- A tool that is said to be idempotent has no repeat window: `git_add` after another edit must run.
- A tool that names a path holds it as its resource, so that A, B and A again are three calls,
  while A twice in a row is a replay.
"""

import glob
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from effectgate.config.lock_file import hints
from effectgate.config.section import is_name
from effectgate.config.templates import literal
from effectgate.config.tools import RESERVED_PREFIX
from effectgate.importing.draft import CannotGenerate, Draft, schema_fault, slug
from effectgate.importing.locking import ask_server
from effectgate.importing.yaml_writing import Comment, review
from effectgate_adapters import Json, ToolsUnavailable, adapter_kind

_SERVER_NAME = re.compile(r"(?:^|/)(?:mcp[-_])?server[-_](\w+)|(\w+)[-_]mcp\b|\bmcp[-_](\w+)")
_PLACE = re.compile(r"(?:[a-z]+_)?path|repo|repository|file|source")


def mcp_draft(
    command: Sequence[str], passed: Sequence[str], folder: Path, env: Mapping[str, str] = os.environ
) -> Draft:
    """`passed` names the variables that the server needs. Raises `CannotGenerate`."""
    for variable in passed:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", variable):
            raise CannotGenerate("--env takes only the name of a variable, and never its value")
        if variable not in env:
            raise CannotGenerate(f"--env {variable}: the variable is not set")
    # Without HOME, git has no author, and npx and uvx lose their settings.
    variables = dict.fromkeys([*(["HOME"] if "HOME" in env else []), *passed])
    try:
        given = {"command": command, "env": {variable: env[variable] for variable in variables}}
        pinned = ask_server(adapter_kind("mcp").settings.model_validate(given), folder)
    except ToolsUnavailable as error:
        raise CannotGenerate(
            f"the server did not list its tools: {error}. It runs in {folder} and sees only PATH, "
            "HOME and the variables you name with --env"
        ) from None
    faults = {tool: fault for tool, each in pinned.items() if (fault := _fault(tool, each))}
    tools = {tool: _tool(each) for tool, each in pinned.items() if tool not in faults}
    left_out = tuple(f"{tool[:80]}: {fault}" for tool, fault in faults.items())
    if not tools:
        raise CannotGenerate("; ".join(("the server offers no tool that can be used", *left_out)))
    name = _name(command)
    return Draft(
        name=name,
        targets={name: _target(command, list(variables))},
        tool_sections={"tools_from": [_import(name, list(tools))], "tools": tools},
        pinned=pinned,
        variables=tuple(passed),
        left_out=left_out,
    )


def _name(command: Sequence[str]) -> str:
    for word in command:
        if found := _SERVER_NAME.search(Path(word).name):
            return slug(found[found.lastindex or 0], "server")
    return "server"


def _fault(name: str, definition: Json) -> str | None:
    if not is_name(name) or name.startswith(RESERVED_PREFIX):
        return "its name cannot be used"
    return schema_fault(definition["inputSchema"])


def _target(command: Sequence[str], variables: list[str]) -> dict[Any, Any]:
    return {
        "mcp": {
            "command": [literal(word) for word in command],
            review("besides PATH, the server sees only these. Put its credentials here."): None,
            "env": {variable: f"${{env.{variable}}}" for variable in variables},
        },
        review(
            "this takes a tool's error as proof that it changed nothing, so the agent can fix "
            "its call and try again. If a tool can fail after doing part of its work, narrow "
            "this by response.text, or remove it: such an error then waits for an operator."
        ): None,
        "rejected_when": "response.is_error",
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
                "nothing is verified: the server's own answer closes a call. Give the tools "
                "that matter `validation` with probes."
            ): None,
            "validation": "none",
        },
    }


def _tool(definition: Json) -> dict[Any, Any]:
    if hints(definition, "readOnlyHint"):
        return {review("the server says that it changes nothing."): None, "kind": "read"}
    tool: dict[Any, Any] = {}
    if not definition.get("annotations"):
        tool[review("the server says nothing of it. If it only reads, use `kind: read`.")] = None
    elif hints(definition, "destructiveHint"):
        tool[review("the server says that it can destroy data. Should it need approval?")] = None
    tool["kind"] = "mutation"
    if place := _place(definition["inputSchema"]):
        tool[review("a guess. A call whose reply is lost holds it until it is resolved.")] = None
        tool["resource"] = f"${{args.{place}}}"
    if hints(definition, "idempotentHint"):
        tool[review("the server says that twice is harmless, so every call runs.")] = None
        tool["repeat_window"] = "0s"
    else:
        tool[Comment("The same call again within this time is a replay, and says so.")] = None
        tool["repeat_window"] = "5m"
    return tool


def _place(schema: Json) -> str | None:
    """The required argument that seems to name what the tool changes."""
    for name in schema.get("required", ()):
        match schema.get("properties", {}).get(name):
            case {"type": "string"} if _PLACE.fullmatch(name):
                return str(name)
    return None
