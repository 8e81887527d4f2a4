"""An oversized message on a shared stream becomes an error for the call that it answers."""

import json
import tracemalloc

import pytest

from effectgate_adapters.kinds.mcp.framing import TOO_LARGE, messages

pytestmark = pytest.mark.anyio

LIMIT = 2000
BULK = {"text": '"a"\n,"id":9}' * 500, "id": 8}
SMALL = {"jsonrpc": "2.0", "id": 1, "result": {}}


def as_line(message):
    return json.dumps(message) + "\n"


def as_event(message):
    return f"event: message\r\nid: 3\r\ndata: {json.dumps(message)}\r\n\r\n"


def as_event_of_many_lines(message):
    lines = json.dumps(message, indent=1).splitlines()
    return "".join(f"data: {line}\n" for line in lines) + "\n"


@pytest.mark.parametrize("chunk_bytes", [1, 700, 10**6])
@pytest.mark.parametrize("framed", [as_line, as_event, as_event_of_many_lines])
@pytest.mark.parametrize(
    ("oversized", "failed"),
    [
        ({"jsonrpc": "2.0", "id": 7, "result": BULK}, [7]),
        ({"result": BULK, "jsonrpc": "2.0", "id": 7}, [7]),
        ({"jsonrpc": "2.0", "error": BULK, "id": "7"}, ["7"]),
        ({"jsonrpc": "2.0", "id": 7, "method": "roots/list", "params": BULK}, []),
        ({"jsonrpc": "2.0", "method": "notifications/message", "params": BULK}, []),
        ({"result": BULK}, []),
    ],
    ids=["id first", "id last", "error", "the server's request", "notification", "no id"],
)
async def test_only_the_answered_call_fails(oversized, failed, framed, chunk_bytes):
    stream = "".join(map(framed, [SMALL, oversized, SMALL])).encode()

    async def chunks():
        for start in range(0, len(stream), chunk_bytes):
            yield stream[start : start + chunk_bytes]

    split = messages(chunks(), LIMIT, as_events=framed is not as_line)
    first, *between, last = [each async for each in split if each]

    assert first == last == framed(SMALL).encode()
    errors = [json.loads(each.removeprefix(b"data:")) for each in between]
    assert [(e["id"], e["error"]["code"]) for e in errors] == [(each, TOO_LARGE) for each in failed]


async def test_a_message_is_skipped_in_bounded_memory():
    async def chunks():
        yield b'{"result":"'
        for _ in range(512):
            yield b"x" * 2**16
        yield b'","id":7}\n'

    tracemalloc.start()
    try:
        error, _ = [each async for each in messages(chunks(), LIMIT)]
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert json.loads(error)["id"] == 7
    assert peak_bytes < 2**21
