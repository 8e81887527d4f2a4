"""Every adapter holds a large reply back while its target's others take too much memory."""

import asyncio
import sys

import pytest

from effectgate.runtime.reply_budget import ReplyBudget
from effectgate_adapters import Outcome
from tests.integration.adapters.targets import MCP_SERVER, PATIENT_S

pytestmark = pytest.mark.anyio

LARGE = 300_000


class Watched(ReplyBudget):
    def __init__(self):
        super().__init__()
        self.waited_for = asyncio.Event()

    async def until_some_is_freed(self):
        self.waited_for.set()
        await super().until_some_is_freed()


@pytest.fixture(params=["file", "stdio", "/new", "/sse"])
def fetch(request, target, tmp_path):
    if request.param == "file":
        files = target("file", root=".")

        def read(size):
            (tmp_path / str(size)).write_text("x" * size)
            return files.send(path=str(size))

        return read
    if request.param == "stdio":
        server = target("mcp", command=[sys.executable, MCP_SERVER, "stdio"])
    else:
        server = target("mcp", url=request.getfixturevalue("mcp_origin") + request.param)
    return lambda size: server.send(tool="large", arguments={"size": size})


async def test_a_large_reply_waits_for_memory_and_a_small_one_does_not(fetch):
    budget = Watched()

    async def within_the_budget(size):
        with budget.reservation():
            return await fetch(size)

    async with asyncio.timeout(PATIENT_S):
        with budget.reservation() as oldest:
            await oldest.grow(2**30)
            assert (await within_the_budget(10)).outcome is Outcome.APPLIED
            large = asyncio.create_task(within_the_budget(LARGE))
            waiting = asyncio.create_task(budget.waited_for.wait())
            await asyncio.wait([large, waiting], return_when=asyncio.FIRST_COMPLETED)
            assert not large.done()
        assert "x" * LARGE in (await large).response["text"]
    assert budget.used_bytes == 0


@pytest.mark.parametrize("fetch", ["file", "/new"], indirect=True)
async def test_a_timeout_stands_still_while_the_reply_is_made_to_wait(fetch):
    budget = Watched()

    async with asyncio.timeout(PATIENT_S):
        with budget.reservation() as oldest:
            await oldest.grow(2**30)
            with budget.reservation() as own:
                large = asyncio.create_task(fetch(LARGE))
                await budget.waited_for.wait()
                assert [each.when() for each in own.timeouts] == [None]
        assert (await large).outcome is Outcome.APPLIED
