"""A caller that is refused without end fills neither the journal nor the log, and halts get in."""

import http.client
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from time import monotonic

from effectgate.identity import Principal
from effectgate.runtime.refusal_quota import BURST, FLOOD, RefusalQuota
from tests.acceptance.limits.measuring import journal_bytes, memory_mib
from tests.acceptance.limits.sockets import Sockets, refusal
from tests.acceptance.mcp.clients import ACCEPT, call_message, post
from tests.acceptance.operations.replies import VERIFIED, gist
from tests.support.configs import base_config, refund, resource_tool, token_of
from tests.support.waiting import PATIENCE_S, eventually

DENIED = refund(1, 10**9)
GRANTS = base_config()["grants"]
SENDERS, ROUNDS = 8, 60


def rest(arguments, tool="refund"):
    return "/v1/operations", json.dumps({"tool": tool, "arguments": arguments})


REFUSED = [
    ("/v1/operations", "{"),
    rest({}, "unknown"),
    rest({}),
    rest(DENIED),
    rest(refund(7, amount=1)),
    ("/mcp", call_message("refund", json.dumps(DENIED).encode())),
]


def flood(gateway):
    statuses = Counter()
    headers = {**ACCEPT, "Authorization": f"Bearer {token_of('agent')}"}
    address = gateway.url.removeprefix("http://")
    with closing(http.client.HTTPConnection(address, timeout=PATIENCE_S)) as connection:
        for path, body in REFUSED * ROUNDS:
            connection.request("POST", path, body, headers)
            reply = connection.getresponse()
            reply.read()
            statuses[reply.status] += 1
    return statuses


def events(gateway):
    found, cursor = [], 0
    while (page := gateway.auditor.read("/v1/events", cursor=cursor, limit=500))["items"]:
        found += page["items"]
        cursor = page["next_cursor"]
    return found


def test_flood_of_refusals_is_journaled_up_to_a_quota_and_then_counted(capped, target):
    gateway = capped()
    assert gist(gateway.agent.propose("refund", refund(7))) == VERIFIED
    post(gateway.operator, b"{}")  # loads the MCP library
    before, started_s, halts = memory_mib(gateway), monotonic(), 0
    with ThreadPoolExecutor(SENDERS) as pool:
        floods = [pool.submit(flood, gateway) for _ in range(SENDERS)]

        def halt_until_it_ends():
            nonlocal halts
            halt = gateway.operator.halt(tool="other")
            assert halt.status_code == 201
            assert gateway.operator.unhalt(halt).status_code == 200
            halts += 1
            return all(each.done() for each in floods)

        eventually(halt_until_it_ends, "the flood to end", 100)
    statuses = sum((each.result() for each in floods), Counter())
    assert statuses == dict.fromkeys((400, 404, 422, 403, 409, 200), SENDERS * ROUNDS)
    assert halts > 1
    assert memory_mib(gateway) - before < 64

    sent = [statuses.total()]

    def journaled_again():
        sent[0] += 1
        return "refusal_id" in gateway.agent.propose("unknown", {}).json()

    eventually(journaled_again, "the quota to earn a refusal")
    refusals = [each["data"] for each in events(gateway) if each["type"] == "refused"]
    kept = len(refusals) + len(gateway.agent.operations(state="denied", limit=500))
    assert BURST <= kept <= BURST + SENDERS + monotonic() - started_s
    assert kept + sum(each.get("skipped", 0) for each in refusals) == sent[0]
    assert "refusal_id" in gateway.caller("agent-2").propose("unknown", {}).json()
    assert gist(gateway.agent.propose("refund", refund(8))) == VERIFIED
    assert len(target.effects) == 3


def test_flood_at_a_full_service_is_shed_and_nobody_else_is(gateways, target):
    full = {"payments-api": {"max_concurrent": 1, "max_queued": 0}}
    gateway, held = gateways(base_config(services=full)), target.hold_reply()
    agent, other = gateway.agent, gateway.caller("agent-2")
    first = agent.propose("refund", refund(1), wait=0).json()
    target.wait_for_fault(held)

    def is_shed():
        assert agent.propose("refund", refund(2)).json()["code"] == "queue_full"
        return agent.propose("refund", refund(1), wait=0).status_code == 429

    for _ in range(FLOOD // 2):
        assert not is_shed()
    eventually(is_shed, "the flood to be shed")
    assert "Send the same request again" in agent.propose("refund", refund(1)).json()["detail"]
    assert other.propose("refund", refund(1), wait=0).json()["id"] == first["id"]

    held.release()
    agent.wait_for_state(first, "outcome_verified")
    assert agent.propose("refund", refund(1)).json()["id"] == first["id"]
    assert gist(agent.propose("refund", refund(2))) == VERIFIED
    assert len(target.effects) == 2


def test_large_refusals_and_strangers_leave_little_on_disk(capped):
    gateway = capped(base_config(tools={"put": resource_tool()}, grants=GRANTS))
    long = "x" * 1_000_000
    before = journal_bytes(gateway)
    for _ in range(20):
        assert gateway.caller("agent-2").propose("refund", {}, **{long: 1}).status_code == 400
        assert gateway.caller("agent-2").propose("refund", {long: 1}).status_code == 422
        assert gateway.agent.propose("put", {"name": "a", "value": long}).status_code == 403
    assert journal_bytes(gateway) - before < 32 * 2**20

    before = len(events(gateway)), gateway.log
    with Sockets(gateway) as sockets:
        for _ in range(100):
            assert gateway.caller(token="a-guess").propose("refund", refund()).status_code == 401
            assert refusal(sockets.open(b"not HTTP"))[0] == 400
    assert (len(events(gateway)), gateway.log) == before


def test_quota_is_earned_back_and_never_saved_beyond_a_burst():
    quota, caller = RefusalQuota(), Principal("agent", "acme", frozenset({"agent"}))

    def spent_at(now_ms):
        count = 0
        while quota.has_quota(caller, now_ms):
            quota.charge(caller, now_ms)
            count += 1
        return count

    assert [spent_at(each) for each in (0, 0, 5000, 10**9)] == [BURST, 0, 5, BURST]
