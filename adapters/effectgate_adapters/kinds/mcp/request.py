"""Turns a call's fields into an MCP request: a tool call, or the read of a resource or a prompt."""

import json
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from effectgate_adapters.contract import Fields, InvalidCall, Json
from effectgate_adapters.fields import is_pending, own_text, plain, plain_object, text

CALL_TOOL = "tools/call"


@dataclass(frozen=True, slots=True)
class ToolCall:
    tool: str
    arguments_json: str
    method: ClassVar[str] = CALL_TOOL

    def params(self) -> dict[str, Json]:
        return {"name": self.tool, "arguments": json.loads(self.arguments_json)}


@dataclass(frozen=True, slots=True)
class Read:
    """A request that changes nothing, by the protocol's own rules."""

    method: str
    params_json: str

    def params(self) -> dict[str, Json]:
        return dict(json.loads(self.params_json))


Request: TypeAlias = ToolCall | Read


def prepare(fields: Fields) -> Request:
    """Raises `InvalidCall`."""
    named = [key for key in ("tool", "resource", "prompt") if key in fields]
    if len(named) > 1:
        raise InvalidCall("give only one of tool, resource and prompt", (named[1],))
    arguments = plain_object(fields.get("arguments", {}), ("arguments",))
    if "resource" in fields:
        if "arguments" in fields:
            raise InvalidCall("goes with tool or prompt, not with resource", ("arguments",))
        method, params = "resources/read", {"uri": text(fields["resource"], ("resource",))}
        reference = {"type": "ref/resource", **params}
    elif "prompt" in fields:
        method, params = "prompts/get", {"name": text(fields["prompt"], ("prompt",))}
        reference = {"type": "ref/prompt", **params}
    elif "complete" in fields:
        raise InvalidCall("goes with resource or prompt", ("complete",))
    else:
        return ToolCall(own_text(fields.get("tool"), ("tool",)), json.dumps(arguments))

    if (completion := _completion(fields.get("complete"))) is not None:
        return Read("completion/complete", json.dumps({"ref": reference, **completion}))
    given = {"arguments": arguments} if "arguments" in fields else {}
    return Read(method, json.dumps({**params, **given}))


def _completion(value: Json) -> dict[str, Json] | None:
    if is_pending(value) or plain(value, ("complete",)) is None:
        return None
    given = plain_object(value, ("complete",))
    if "argument" not in given or given.keys() - {"argument", "context"}:
        raise InvalidCall("must have `argument`, and may have `context`", ("complete",))
    return {key: each for key, each in given.items() if each is not None}
