"""Turns an operation into an MCP tool result: the target's answer, and an explanation.

Everything comes from the operation's REST view, so what is redacted there is redacted here.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import jsonschema_rs
from mcp import MCPError, types
from mcp.types import ContentBlock
from msgspec.json import encode
from pydantic import TypeAdapter, ValidationError

from effectgate import wire
from effectgate.config.expressions.confinement import TooCostly
from effectgate.config.plans.arguments import ArgumentSchema
from effectgate.interface.gateway import Gateway
from effectgate.mcp import resources
from effectgate.mcp.catalogue import REPEAT, STATUS, output_schema
from effectgate.payloads.masking import REDACTED, holds_mask
from effectgate.runtime.offload import offload
from effectgate.views import statuses
from effectgate.views.summary import MASK_NOTICE
from effectgate_journal.errors import Refused
from effectgate_journal.model.operation import Json, Operation
from effectgate_journal.rules.duplicates import RESOURCE_CHANGED, PossibleDuplicate

_OPERATION, _PROBLEM = "dev.effectgate/operation", "dev.effectgate/problem"
_OMITTED, _UNHEARD = "dev.effectgate/omitted", "dev.effectgate/unheard"
_FOR_THE_CLIENT = (types.URL_ELICITATION_REQUIRED, types.MISSING_REQUIRED_CLIENT_CAPABILITY)
"""The errors of a server that a client acts on by itself. A model is told of any other."""
_ARGUMENTS_SHOWN_CHARS = 200
_LARGEST_IN_META_BYTES = 64 * 2**10
_BLOCK: TypeAdapter[ContentBlock] = TypeAdapter(ContentBlock)
_BASE64 = re.compile(r"[A-Za-z0-9+/]++={0,2}")
_NO_STRUCTURE = (
    "The call itself succeeded, so do not make it again. This is marked as an error only because "
    "the gateway has no answer to it that fits the tool's output schema."
)


async def of_call(
    gateway: Gateway, op: Operation, by_own_name: bool, replayed: bool
) -> dict[str, Json]:
    """Build a call's result. Clients check the output schema only if it is called `by_own_name`.

    Raises `MCPError` if the server's answer was an error that is meant for the client.
    """
    shown = gateway.shown(op, replayed=replayed)
    status, reply = statuses.status_of(op), _mcp_reply(shown)
    match reply:
        case {"error": {"code": code, "message": str(message), **rest}} if (
            code in _FOR_THE_CLIENT and op.ending and status != 200
        ):
            raise MCPError(code, message, rest.get("data"))
    content = await resources.with_links(gateway, op.tool, _content(shown))
    explanation = _explanation(shown, op, status)
    structured = reply["structured_content"] if reply else None
    is_error = status != 200
    may_not_fit = is_error or not reply or holds_mask(structured)
    if by_own_name and may_not_fit and not await _fits(gateway, op, structured):
        explanation += "" if is_error else f" {_NO_STRUCTURE}"
        structured, is_error = None, True
    if is_error:
        if replayed or not (content and _is_answered_with_error(shown, op)):
            content = [_text(explanation), *_not_yet_said(content, shown, explanation)]
        # Some clients show a model only the structured content, where there is any.
        structured = structured if reply and reply["is_error"] and op.ending else None
    elif replayed or not (reply or (content and (op.kind == "read" or op.hinted_read))):
        content.append(_text(explanation))
    content += _mask_notice(gateway, shown, content, structured)
    meta = {**_servers_meta(reply), **_meta(_OPERATION, shown)}
    result = {"content": content, "isError": is_error, "_meta": meta}
    return result if structured is None else {**result, "structuredContent": structured}


async def of_status(gateway: Gateway, op: Operation) -> dict[str, Json]:
    """Build the status tool's result. It is never an error, so its text gives the outcome."""
    shown = gateway.shown(op)
    said = await resources.with_links(gateway, op.tool, _answer_blocks(shown))
    content = [_text(_explanation(shown, op, statuses.status_of(op))), *said]
    content += _mask_notice(gateway, shown, content)
    return {"content": content, "isError": False, "_meta": _meta(_OPERATION, shown)}


def of_unheard(gateway: Gateway, operations: list[Operation]) -> dict[str, Json]:
    """List the calls whose answers the caller has not had, with enough to tell them apart."""
    lines = [f"For the result of one of these calls, call {STATUS} with its operation_id."]
    for each in map(gateway.shown, operations):
        arguments = encode(each["manifest"]["arguments"]).decode()
        if len(arguments) > _ARGUMENTS_SHOWN_CHARS:
            arguments = f"{arguments[:_ARGUMENTS_SHOWN_CHARS]}..."
        lines.append(f"{each['id']}: {each['tool']} {arguments}. {each['summary']}")
    told = "\n".join(lines) if operations else "No call of yours is unfinished or unanswered."
    meta = {_UNHEARD: [each.id for each in operations]}
    return {"content": [_text(told)], "isError": False, "_meta": meta}


async def of_duplicate(
    gateway: Gateway, refusal: PossibleDuplicate, to_repeat: str
) -> dict[str, Json]:
    """Build a duplicate's refusal. It omits structured content, which could hide the text."""
    earlier = refusal.earlier
    shown = gateway.shown(earlier)
    # An answer such as "Switched to branch" would read as the present state.
    said = [] if refusal.resource_changed else _answer_blocks(shown)
    said = await resources.with_links(gateway, earlier.tool, said)
    sentences = [
        f"possible_duplicate: this call was not sent, because it is the same as {earlier.id}.",
        f"The earlier call's summary: {shown['summary']}",
        *([f"{RESOURCE_CHANGED}."] if refusal.resource_changed else []),
        *([] if earlier.ending else [f"To follow it, call {STATUS}."]),
        f"Only if it is meant to happen again, call {REPEAT} with operation_id {to_repeat}.",
        *(["What follows is the earlier call's answer, and may be out of date."] if said else []),
    ]
    content = [_text(" ".join(sentences)), *said]
    content += _mask_notice(gateway, shown, content)
    problem = {**statuses.problem(refusal), "summary": shown["summary"], "result": shown["result"]}
    return {"content": content, "isError": True, "_meta": _meta(_PROBLEM, problem)}


def of_refusal(refusal: Refused) -> dict[str, Json]:
    told = f"{refusal.code}: {str(refusal).rstrip('.')}."
    if refusal.operation_id and refusal.code != "key_expired":
        told += f" To see what became of {refusal.operation_id}, call {STATUS}."
    if wait_s := statuses.retry_after_s(refusal):
        told += f" The same call can be tried again in {wait_s}s."
    meta = {_PROBLEM: statuses.problem(refusal)}
    return {"content": [_text(told)], "isError": True, "_meta": meta}


def _meta(name: str, document: Json) -> Json:
    """Return `_meta` for an operation or a problem, with its large values replaced by null.

    They repeat the call's arguments or the result's content, and clients limit a message's size.
    """
    omitted: list[str] = []

    def without_large(parent: Json, key: str, prefix: str = "") -> Json:
        if len(encode(parent[key])) <= _LARGEST_IN_META_BYTES:
            return parent
        omitted.append(f"{prefix}/{key}")
        return {**parent, key: None}

    document = {**without_large(document, "result")}
    if name == _OPERATION:
        document["manifest"] = without_large(document["manifest"], "arguments", "/manifest")
        document["attempts"] = [
            without_large(each, "reply", f"/attempts/{index}")
            for index, each in enumerate(document["attempts"])
        ]
    return {name: document, _OMITTED: omitted} if omitted else {name: document}


def _servers_meta(reply: Json) -> dict[str, Json]:
    """Return the server's own `_meta`, without any key that would pass for the gateway's."""
    meta = reply.get("meta") if reply else None
    return {
        key: value
        for key, value in (meta.items() if isinstance(meta, dict) else ())
        if not key.startswith("dev.effectgate/") and key != types.SERVER_INFO_META_KEY
    }


def _not_yet_said(content: list[Json], shown: wire.Operation, explanation: str) -> list[Json]:
    """Leave out a block in which the adapter repeats the detail that the explanation gives."""
    detail = shown["attempts"][-1]["detail"] if shown["attempts"] else None
    if not detail or detail not in explanation:
        return content
    return [each for each in content if each != _text(detail)]


def _is_answered_with_error(shown: wire.Operation, op: Operation) -> bool:
    """Whether it is a read that failed in its server's own words, to which there is none to add."""
    reply = _mcp_reply(shown)
    is_over = op.hinted_read and shown["state"] == "closed_unverified"
    return bool(is_over and reply and reply["is_error"])


def _explanation(shown: wire.Operation, op: Operation, status: int) -> str:
    """Return the summary and the next step. It names the id, since models seldom see `_meta`."""
    if _is_answered_with_error(shown, op):
        return f"{op.tool} answered with an error."  # the server's own words come next
    if shown["state"] == "awaiting_approval":
        advice = (
            f"Tell the user that a person must approve it: `effectgate approve {op.id}`. It then "
            f"runs by itself, and {STATUS} with operation_id {op.id} gives its result."
        )
    elif not op.ending:
        advice = (
            f"It is not a success so far. To follow it, call {STATUS} with operation_id {op.id}."
        )
    elif status != 200:
        advice = f"Do not report it as a success. Its operation_id is {op.id}."
    elif shown["replayed"] and op.only_reads and not op.key_digest:
        advice = f"Its operation_id is {op.id}. For a newer answer, make the same call again."
    elif shown["replayed"] and op.effect_key is None:
        advice = f"Only if a second effect is wanted, call {REPEAT} with operation_id {op.id}."
    else:
        advice = f"Its operation_id is {op.id}."
    return f"{shown['summary']} {advice}"


def _mask_notice(
    gateway: Gateway, shown: wire.Operation, content: list[Json], structured: Json = None
) -> list[Json]:
    """Return a warning that part of the result is masked, unless the summary already gives one."""
    if shown["masked"]:
        is_due = not any(shown["summary"] in each.get("text", "") for each in content)
    else:  # a reply can be masked where the result that was picked from it is not
        is_due = holds_mask((content, structured)) and gateway.masks_secrets()
    return [_text(MASK_NOTICE)] if is_due else []


def _answer_blocks(shown: wire.Operation) -> list[Json]:
    return _content(shown) or _result(shown)


def _last_reply(shown: wire.Operation) -> Json:
    """Return the reply that gave the result or, if there is no result yet, the latest reply."""
    if not shown["attempts"] or shown["steps"][-1]["applied_by"] in ("lookup", "operator"):
        return None
    return shown["attempts"][-1]["reply"]


def _mcp_reply(shown: wire.Operation) -> Json:
    match reply := _last_reply(shown):
        case {"is_error": _, "content": list(), "structured_content": _}:
            return reply
    return None


def _content(shown: wire.Operation) -> list[Json]:
    if reply := _mcp_reply(shown):
        return [_checked(each) for each in reply["content"]]
    if shown["steps"][-1]["applied_by"]:
        return _result(shown)
    match said := _last_reply(shown):
        case {"status": int(status), "text": body}:
            said = body and f"HTTP {status}: {body}"
    return list(map(_text, _texts(said)))


def _result(shown: wire.Operation) -> list[Json]:
    match shown["result"]:
        case {"content_type": str(named), "base64": str(data), **rest} if (
            not rest and _BASE64.fullmatch(data)  # masking may have spoilt it
        ):
            if (kind := named.partition("/")[0]) in ("image", "audio"):
                return [{"type": kind, "data": data, "mimeType": named}]
            uri = f"effectgate://operations/{shown['id']}/result"
            return [{"type": "resource", "resource": {"uri": uri, "mimeType": named, "blob": data}}]
    return list(map(_text, _texts(shown["result"])))


def _texts(said: Json) -> Iterator[str]:
    match said:
        case None | "":
            pass
        case str():
            yield said
        case {"exit_code": _, "stdout": str(stdout), "stderr": str(stderr)} if len(said) == 3:
            yield from filter(None, [stdout, stderr and f"stderr: {stderr}"])
        case _:
            yield encode(said).decode()


def _checked(block: Json) -> Json:
    """Return a content block, as text if redaction has made it invalid for the library."""
    with suppress(ValidationError):
        _BLOCK.validate_python(block, by_name=False)
        match block:
            case {"data": str(data)} | {"resource": {"blob": str(data)}} if REDACTED in data:
                pass
            case {"type": _}:
                return block
    return _text(encode(block).decode())


async def _fits(gateway: Gateway, op: Operation, structured: Json) -> bool:
    tool = gateway.config.tools.get(op.tool)
    schema = output_schema(tool) if tool else None
    if schema is None:
        return True
    try:
        fits = ArgumentSchema.of(schema, formats=False).fits
        return await offload(("output", op.tool), partial(fits, structured))
    except (TooCostly, ValueError, jsonschema_rs.ReferencingError):
        return False


def _text(text: str) -> Json:
    return {"type": "text", "text": text}
