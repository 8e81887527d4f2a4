"""A client that does not read holds up nobody, and still gets its questions and its result."""

import asyncio
import json

import pytest

from effectgate.mcp.replies import Reply


@pytest.mark.anyio
async def test_a_slow_reader_loses_only_notifications_and_only_beyond_the_bound():
    reads, body = asyncio.Event(), bytearray()

    async def send(message):
        await reads.wait()
        body.extend(message.get("body", b""))

    async def is_signed_in():
        return True

    reply, taken = Reply(send, is_signed_in), []
    for number in range(100):
        if reply.tell({"number": number, "text": "x" * 2**16}):
            taken.append(number)
        await asyncio.sleep(0)
    assert reply.tell({"number": "question"}, is_vital=True)
    reads.set()
    await reply.finish({"number": "result"})
    got = [json.loads(each[5:]) for each in body.splitlines() if each.startswith(b"data:")]
    assert taken == list(range(16))
    assert [each["number"] for each in got] == [*taken, "question", "result"]
