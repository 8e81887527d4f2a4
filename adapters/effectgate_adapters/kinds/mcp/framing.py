"""Splits a stream that all calls share into messages, so that an oversized one fails only its call.

Only the two ends of an oversized message are kept. A JSON-RPC response has its `id` either before
or after its one large member, so the ends say which call it answers. That call gets an error in
its place, and the stream goes on.
"""

import json
import re
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress

from effectgate_adapters.answers import TooLarge

TOO_LARGE = -31_413
"""The code of that error. It is outside the range that JSON-RPC reserves."""

_MAX_SKIPPED_BYTES = 2**30
"""A message that never ends would hold up every later reply."""
_EDGE_BYTES = 1024
_LINE_END, _EVENT_END = re.compile(rb"\n"), re.compile(rb"\n\r?\n|\r\r")
_EVENT_SYNTAX = re.compile(rb"[\r\n](?:data:|(?:event|id|retry)?:[^\r\n]*)")
_MEMBER = rb'\s*"\w+"\s*:\s*(?:"[^"\\]*"|[\w.+-]+)\s*'
_BEFORE = re.compile(rb'\s*(\{(?:%b,)*\s*"(?:result|error)")' % _MEMBER)
_AFTER = re.compile(rb"(?:,%b)*\}\s*$" % _MEMBER)


async def messages(
    chunks: AsyncIterable[bytes], max_bytes: int, *, as_events: bool = False
) -> AsyncIterator[bytes]:
    """Each line, or each server-sent event. Raises `TooLarge` if a message does not end."""
    end = _EVENT_END if as_events else _LINE_END
    held, head, skipped_bytes = bytearray(), b"", 0
    async for chunk in chunks:
        start = max(len(held) - 2, 0)  # A separator can span two chunks.
        held += chunk
        while found := end.search(held, start):
            message = bytes(held[: found.end()])
            del held[: len(message)]
            if head or len(message) > max_bytes:
                error = _error_for(head or message[:_EDGE_BYTES], message[-_EDGE_BYTES:], max_bytes)
                message = b"data: %b\n\n" % error if error and as_events else error
            yield message
            head, start, skipped_bytes = b"", 0, 0
        if head or len(held) > max(max_bytes, _EDGE_BYTES):
            head = head or bytes(held[:_EDGE_BYTES])
            del held[:-_EDGE_BYTES]
            if (skipped_bytes := skipped_bytes + len(chunk)) > _MAX_SKIPPED_BYTES:
                raise TooLarge(max_bytes)
    if not head:
        yield bytes(held)


def _error_for(head: bytes, tail: bytes, max_bytes: int) -> bytes:
    """Empty unless the message is a response. A server numbers its own requests separately."""
    before = _BEFORE.match(_EVENT_SYNTAX.sub(b"", b"\n" + head))
    after = _AFTER.search(_EVENT_SYNTAX.sub(b"", tail))
    if before and after:
        with suppress(ValueError, KeyError):
            answered = json.loads(before[1] + b":null" + after[0])["id"]
            error = {"code": TOO_LARGE, "message": "too large", "data": max_bytes}
            return json.dumps({"jsonrpc": "2.0", "id": answered, "error": error}).encode()
    return b""
