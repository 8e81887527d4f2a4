"""Turns what an MCP server answered into a `Reply`."""

import json
from contextlib import suppress
from dataclasses import replace

from effectgate_adapters.answers import Unreadable, parse_json
from effectgate_adapters.contract import Json, Outcome, Reply
from effectgate_adapters.kinds.mcp.request import CALL_TOOL

_SERVER_INFO = "io.modelcontextprotocol/serverInfo"
"""The newer protocol puts it in every result. It is about the server, and not about the call."""
_INTERNAL_ERROR = -32603


def storable(raw: Json) -> Json:
    """A copy that the journal can store and CEL can read. Raises `Unreadable`."""
    return parse_json(json.dumps(raw).encode())


def read_result(method: str, raw: Json) -> Reply:
    """Read a result in its wire form, whose shape the MCP library has checked."""
    try:
        result = storable(raw)
    except Unreadable as error:
        return Reply(Outcome.UNKNOWN, f"the result was {error}")
    if result.get("resultType", "complete") != "complete":
        return Reply(Outcome.UNKNOWN, "the server asked for more input instead of finishing")
    if method == CALL_TOOL:
        return _tool_result(result)

    if method == "resources/read":
        content = result["contents"]
        texts = [each["text"] for each in content if isinstance(each.get("text"), str)]
        response = _response(content, texts)
    elif method == "prompts/get":
        content = [message["content"] for message in result["messages"]]
        response = _response(content, _texts(content), result["messages"])
    else:
        response = _response([], result["completion"]["values"], result["completion"])
    return Reply(Outcome.APPLIED, "the server answered", response, {"result": result})


def error_result(*texts: str, error: Json = None) -> Reply:
    """These words as a tool's error result. `error` is the JSON-RPC error that they came in."""
    whole = (text.encode(errors="replace").decode() for text in texts)  # no lone surrogates
    reply = _tool_result({"isError": True, "content": [{"type": "text", "text": t} for t in whole]})
    if error is not None:
        with suppress(Unreadable):
            reply.record["error"] = storable(error)
    return reply


def as_read(reply: Reply) -> Reply:
    """Give a failure the record of a read, which has no error result but only errors."""
    if reply.record is None or "result" in reply.record:
        return reply
    message = "\n".join(_texts(reply.record["content"]))
    error = reply.record.get("error", {"code": _INTERNAL_ERROR, "message": message, "data": None})
    return replace(reply, record={"error": error})


def _tool_result(result: Json) -> Reply:
    is_error = result.get("isError") not in (None, False)
    content, structured = result.get("content", []), result.get("structuredContent")
    record = {"is_error": is_error, "content": content, "structured_content": structured}
    if meta := {k: v for k, v in (result.get("_meta") or {}).items() if k != _SERVER_INFO}:
        record["meta"] = meta
    return Reply(
        Outcome.UNKNOWN if is_error else Outcome.APPLIED,
        "the tool reported an error" if is_error else "the tool answered",
        {**_response(content, _texts(content), structured), "is_error": is_error},
        record,
        is_error=is_error,
    )


def _texts(blocks: list[Json]) -> list[str]:
    return [block["text"] for block in blocks if block.get("type") == "text"]


def _response(content: list[Json], texts: list[str], body: Json = None) -> dict[str, Json]:
    text = "\n".join(texts)
    if body is None:
        try:
            body = parse_json(text.encode())
        except Unreadable:
            body = text or None
    return {"is_error": False, "text": text, "body": body, "content": content}
