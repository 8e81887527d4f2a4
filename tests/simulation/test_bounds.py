"""What waits outside a service's queue is bounded too, however it came to wait."""

import asyncio

import pytest

from effectgate.engine.proposals import Proposal
from effectgate.runtime.drift import DriftWatch
from effectgate_adapters import ToolsUnavailable
from effectgate_journal.rules import admission
from tests.simulation.scripts import BOT, call, play


@pytest.mark.parametrize(("tool", "amount"), [("mail", 300), ("peek", 300), ("mail", 10)])
def test_calls_that_cannot_go_yet_are_refused_past_the_bound(tool, amount, monkeypatch):
    async def server_is_down(*_):
        raise ToolsUnavailable("its server is down")

    monkeypatch.setattr(admission, "MOST_WAITING", 2)

    async def script(world, people):
        await call(world, people, "peek", 10)
        with monkeypatch.context() as patch:
            if amount == 10:  # it needs no approval, but cannot be compared with its lock
                patch.setattr(DriftWatch, "fault", server_is_down)
            for name in "abc":
                arguments = {"name": name, "amount": amount, "region": "eu"}
                await people.propose(BOT, Proposal(tool, arguments))
        assert [each.refusal for each in world.calls[-3:]] == [None, None, "queue_full"]
        await asyncio.sleep(3)  # for those that were blocked to ask again

    play(script)
