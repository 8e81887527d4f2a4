"""Decides the outcome of a tool call that brought no result.

The MCP library raises one kind of exception both for an error that the server sent and for one
that it made up, as it does for an answer that it cannot parse. Only the first shows that the call
is over. So over HTTP, an error counts as the server's only if it is found in the bytes that came.
Over stdio, or the shared stream of HTTP+SSE, every error is the server's, apart from a closed
connection.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from mcp import MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError, SessionNotFoundError

from effectgate_adapters.answers import excerpt
from effectgate_adapters.contract import Json, Outcome, Reply
from effectgate_adapters.kinds.http.reply import REFUSALS, TRY_AGAIN, ends_the_request
from effectgate_adapters.kinds.mcp.call import CallTrace
from effectgate_adapters.kinds.mcp.diagnosis import described, too_large
from effectgate_adapters.kinds.mcp.link import Link
from effectgate_adapters.kinds.mcp.results import error_result

_REFUSALS = REFUSALS - {400, 404}
"""Without 400 and 404, which a server also uses for an error raised inside a tool."""

_NO_SESSION = re.compile(
    rb"session (?:not found|expired|terminated|id)|(?:invalid|unknown) session"
)

_GAVE_UP = {
    types.CONNECTION_CLOSED: re.compile(r"connection closed", re.I),
    types.REQUEST_TIMEOUT: re.compile(r"timed out|timeout", re.I),
}
"""How the official libraries say that no answer came. A proxy passes that on as its own error."""

_CANNOT_ASK = "no back-channel for server-initiated requests"
"""How the official Python library fails a tool that asks in the older protocols' way."""
_CANNOT_RETURN = "Handler returned an invalid result"
"""How it fails a tool that asks in the newest protocol's way, among other invalid results."""
_USE_OLDER = (
    "This tool can ask for input only under an older protocol than its session's. The gateway's "
    "owner can set `protocol: older` under the target's `mcp`, and run `effectgate lock`"
)
_USE_NEWEST = (
    "This tool may need a newer protocol than its session's in order to ask for input. The "
    "gateway's owner can set `protocol: newest` under the target's `mcp`"
)


def may_be_a_lost_session(trace: CallTrace) -> bool:
    """The protocol asks for a 404, but many servers answer 400, and some 410."""
    return trace.in_session and trace.status in (400, 404, 410)


def was_about_the_session(error: Exception, call: CallTrace, probe: CallTrace) -> bool:
    """If so, the answer did not come from the tool. `probe` came next, in the same session."""
    if call.status == probe.status and _without_id(call) == _without_id(probe):
        return True
    if not isinstance(error, SessionNotFoundError):
        return False
    # With several replicas, one may know a session and another not. But a tool can raise a 404 too.
    message = _as_it_came(error, call)
    if message is not None and isinstance(message.get("id"), int):
        says_so = error.code != types.METHOD_NOT_FOUND and "session" in error.message.lower()
        return says_so and probe.status == 404
    body = b"".join(call.body).strip().lower()
    return probe.status == 404 or not body or _NO_SESSION.search(body) is not None


def session_lost(link: Link) -> Reply:
    link.end("the server forgot the session")
    return Reply(Outcome.REJECTED, "the server forgot the session", retryable=True)


def read_failure(error: Exception, link: Link, trace: CallTrace, is_modern: bool) -> Reply:
    """For a call that may have left. Also ends the link, if the next call needs a new one."""
    status = trace.status or 200
    if status in (400, 404):
        # It may have restarted as another version, or be saying that the session is gone.
        link.end(f"HTTP {status}")

    if status == 200 and (why := trace.too_large or too_large(error)):
        return Reply(Outcome.UNKNOWN, why)
    said = _servers_own(error, trace)
    if said is not None and (why := _turned_away(error, trace, is_modern)):
        link.end(why)
        return Reply(Outcome.REJECTED, why, record=said.record, retryable=True)
    if status in _REFUSALS:
        return Reply(
            Outcome.REJECTED,
            f"HTTP {status}",
            record=(said or _http_error(trace)).record,
            retryable=status in TRY_AGAIN,
            retry_after_s=trace.retry_after_s,
        )
    if said is not None:
        detail = (f"HTTP {status}, " if status != 200 else "") + described(error)
        if cure := _other_generation(str(error), link, is_modern):
            detail += f". {cure}"
            # The client of a read is shown only the content.
            content = [*said.record["content"], {"type": "text", "text": detail}]
            said = replace(said, record={**said.record, "content": content})
        from_the_origin = status in (200, 500) or ends_the_request(status)
        if from_the_origin and not _gave_up(error):
            return replace(said, detail=detail, is_error=True)
        return Reply(Outcome.UNKNOWN, detail, record=said.record)
    if status != 200:
        record = _http_error(trace).record
        return Reply(
            Outcome.UNKNOWN, f"HTTP {status}", record=record, is_error=ends_the_request(status)
        )
    if isinstance(error, ConnectionClosedError):
        return Reply(Outcome.UNKNOWN, f"no reply: {link.ended or described(error)}")
    if isinstance(error, MCPError):
        return Reply(Outcome.UNKNOWN, "no reply: the answer was not valid MCP")
    return Reply(Outcome.UNKNOWN, f"no reply: {described(error)}")


def as_answered(error: Exception) -> dict[str, Json] | None:
    """A JSON-RPC error in its wire form, unless it is one that the library is known to make up."""
    if type(error) is not MCPError or error.__cause__ or too_large(error):
        return None
    return {"code": error.code, "message": error.message, "data": error.data}


def _other_generation(message: str, link: Link, is_modern: bool) -> str | None:
    """What to do, if this error suggests that the tool needs the other protocol generation."""
    if is_modern:
        return _USE_OLDER if _CANNOT_ASK in message else None
    is_by_choice = link.newest_view is not None or link.settings.protocol == "older"
    is_about_asking = _CANNOT_ASK in message or _CANNOT_RETURN in message
    return _USE_NEWEST if is_by_choice and is_about_asking else None


def _turned_away(error: Exception, trace: CallTrace, is_modern: bool) -> str | None:
    """The two errors that the newer protocol reserves for a request that it will not dispatch.

    The older protocol left both codes to tools, and a library sends a tool's own error just as it
    would the refusal. So the error must also say what the code stands for.
    """
    if not isinstance(error, MCPError):
        return None
    is_reserved, words = is_modern or trace.status == 400, error.message.lower()
    if error.code == types.HEADER_MISMATCH:
        if is_reserved and trace.stage == "sent" and "header" in words:
            return "the server expects other headers (MCP error -32020)"
    elif error.code == types.UNSUPPORTED_PROTOCOL_VERSION and (
        (is_reserved and re.search("protocol|unsupported version", words))
        or (isinstance(error.data, dict) and {"supported", "requested"} <= error.data.keys())
    ):
        return "the server no longer speaks this protocol version (MCP error -32022)"
    return None


def _without_id(trace: CallTrace) -> Json:
    body = b"".join(trace.body)
    with suppress(ValueError, RecursionError, LookupError, TypeError):
        return json.loads(body)["error"]
    return body


def _servers_own(error: Exception, trace: CallTrace) -> Reply | None:
    """The error as a tool's error result, if the server sent it."""
    if not isinstance(error, MCPError):
        return None
    if isinstance(error, ConnectionClosedError | RequestTimeoutError):
        return None
    if trace.stage != "unseen" and not trace.answered_apart and _as_it_came(error, trace) is None:
        return None
    said = {"code": error.code, "message": error.message, "data": error.data}
    if error.data in (None, ""):
        return error_result(error.message, error=said)
    return error_result(error.message, json.dumps(error.data, ensure_ascii=False), error=said)


def _http_error(trace: CallTrace) -> Reply:
    return error_result(excerpt(b"".join(trace.body)).strip() or f"HTTP {trace.status}")


def _gave_up(error: Exception) -> bool:
    if not isinstance(error, MCPError) or error.code not in _GAVE_UP:
        return False
    return _GAVE_UP[error.code].search(error.message) is not None


def _as_it_came(error: MCPError, trace: CallTrace) -> dict[str, Json] | None:
    """The JSON-RPC message in the HTTP answer that holds this error."""
    for text in _messages(b"".join(trace.body)):
        with suppress(ValueError, RecursionError, LookupError, TypeError):
            message: dict[str, Json] = json.loads(text)
            if message["error"]["message"] == error.message:
                return message
    return None


def _messages(body: bytes) -> Iterator[bytes]:
    """A body read as one message, and then as server-sent events."""
    yield body
    data: list[bytes] = []
    for line in body.splitlines():
        if line.startswith(b"data:"):
            data.append(line.removeprefix(b"data:"))
        elif data and not line:
            yield b"\n".join(data)
            data = []
