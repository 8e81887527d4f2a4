"""A full disk stops mutations and loses nothing. A limit on file size stands in for one."""

import resource

from tests.acceptance.mcp.clients import call_message, post
from tests.acceptance.operations.replies import VERIFIED, gist
from tests.support.configs import refund
from tests.support.waiting import eventually

UNAVAILABLE = (503, "journal_unavailable")


def leave_room(gateway, room_bytes):
    """SQLite appends each commit to its write-ahead log, so that is where room runs out."""
    size = (gateway.folder / "effectgate.db-wal").stat().st_size
    limit = resource.RLIM_INFINITY if room_bytes is None else size + room_bytes
    resource.prlimit(gateway.pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))


def test_full_disk_stops_sends_and_the_gateway_recovers_when_there_is_room(capped, target):
    gateway = capped()
    agent, held = gateway.agent, target.hold_reply()
    flying = agent.propose("refund", refund(1), wait=0)
    target.wait_for_fault(held)
    leave_room(gateway, 0)
    held.release()

    assert gist(agent.propose("refund", refund(2), key="k")) == UNAVAILABLE
    over_mcp = post(agent, call_message("refund", b'{"charge":"c","return_id":"r","amount":1}'))
    assert "journal_unavailable" in over_mcp.text
    assert gist(gateway.operator.halt()) == UNAVAILABLE
    eventually(lambda: gateway.caller().request("GET", "/readyz").status_code == 503, "not ready")
    assert not agent.get(flying)["verified"]
    assert len(target.mutations) == 2

    leave_room(gateway, None)
    assert agent.wait_for_state(flying, "outcome_verified")["steps"][0]["applied_by"] == "reply"
    assert gist(agent.propose("refund", refund(2), key="k")) == VERIFIED
    assert len(target.mutations) == len(target.effects) == 3


def test_disk_that_fills_at_any_commit_and_then_a_crash_lose_and_repeat_nothing(capped, target):
    gateway = capped()
    numbers = range(1, 13)
    for number in numbers:
        leave_room(gateway, number * 9000)
        first = gateway.agent.propose("refund", refund(number), key=str(number), wait=0.2)
        assert first.status_code in (200, 202, 503)
        if number == numbers[3]:
            gateway.restart(kill=True)
        leave_room(gateway, None)
    for number in numbers:
        again = gateway.agent.propose("refund", refund(number), key=str(number))
        assert gist(again) == VERIFIED
    assert len(target.mutations) == len(target.effects) == len(numbers) + 1
    assert gateway.run("journal", "verify").returncode == 0
