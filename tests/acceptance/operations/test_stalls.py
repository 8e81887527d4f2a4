"""No replica, reply or backlog keeps a halt from being accepted, or loses an answer."""

import json
import resource
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from effectgate.lab.faults import Fault
from effectgate.lab.messages import Reply
from tests.acceptance.operations.flags import flag, put_directly
from tests.support.callers import at_once
from tests.support.configs import base_config, read_tool, refund, resource_tool, token_of
from tests.support.postgres import Cluster, PgBouncer
from tests.support.postgres_proxy import PostgresProxy
from tests.support.waiting import eventually

TOOLS = {"put": resource_tool(), "get": read_tool()}
BLIND = resource_tool(step={"reconcile": None}, validation="none")
POP = read_tool(
    kind="hinted_read",
    input_schema={"type": "object", "additionalProperties": True},
    call={"target": "payments", "method": "POST", "path": "/resources/a"},
)
MANY = {"payments-api": {"max_concurrent": 1000}}


@pytest.mark.parametrize("pooled", [False, True], ids=["direct", "pgbouncer"])
@pytest.mark.parametrize("while_it", ["writes", "reads"])
def test_a_replica_cut_off_in_a_transaction_loses_the_lock(
    gateways, target, postgres, postgres_url, pooled, while_it
):
    with ExitStack() as stack:
        server = stack.enter_context(PgBouncer(postgres)) if pooled else postgres
        proxy = stack.enter_context(PostgresProxy(server))
        lost, other = (
            gateways(base_config(journal={"url": url, "lease": "6s"}, tools={"put": BLIND}))
            for url in (proxy.url_for(postgres_url), server.url_for(postgres_url))
        )
        stack.callback(lost.kill)
        # Too large for the buffers on the way, so the server must wait for it to be read.
        target.answer(200, {"text": "a-large-reply " * 1_000_000}, commit=True)
        if while_it == "reads":
            assert other.agent.propose("put", flag("on"), key="k").status_code == 200
        proxy.stall_within("a-large-reply", from_server=while_it == "reads")
        with _send_and_leave_open(lost):
            proxy.wait_for_stall()

        assert other.operator.halt().status_code == 201
    assert len(target.effects) == 1


def _send_and_leave_open(gateway, tool="put", key="k"):
    body = json.dumps({"tool": tool, "arguments": flag("on")}).encode()
    keyed = f"Idempotency-Key: {key}\r\n" if key else ""
    head = (
        f"POST /v1/operations HTTP/1.1\r\nHost: gateway\r\n{keyed}"
        f"Authorization: Bearer {token_of('agent')}\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    line = socket.create_connection(("127.0.0.1", int(gateway.url.rpartition(":")[2])))
    line.sendall(head.encode() + body)
    return line


def test_a_dead_replica_is_taken_over_after_the_clock_goes_back(gateways, target, clock):
    with Cluster(env=clock.env) as cluster, cluster.database() as url:
        dead, other = gateways.fleet(2, base_config(journal={"url": url, "lease": "2s"}))
        held = target.hold_reply()
        made = dead.agent.propose("refund", refund(), wait=0)
        target.wait_for_fault(held)
        dead.kill()
        clock.jump(-3600)
        other.operator.wait_for_state(made, "outcome_verified")
        other.stop()
    assert len(target.refunds) == 1


def test_large_replies_at_once_are_all_answered_whole(gateways, target, journal):
    gateway = gateways(base_config(journal={**journal, "lease": "10s"}, tools={"put": BLIND}))
    body = {"text": "x" * 5_000_000}
    target.answer(200, body, commit=True, times=10)

    replies = at_once(
        lambda n: gateway.agent.propose("put", flag("on", f"r{n}"), wait=100), range(10)
    )

    assert [each.json()["result"] == body for each in replies] == [True] * 10
    page = gateway.operator.read("/v1/operations")
    assert len(page["items"]) == 1 and page["next_cursor"]
    assert len(target.effects) == 10


def test_a_large_text_is_stored_as_it_is_whatever_it_holds(gateways, target, journal):
    gateway = gateways(base_config(journal=journal, tools={"put": BLIND}))
    text = "'); -- $$ $q$ %s %b \\' \0 😀\n" * 12_000 + "$"

    made = gateway.agent.propose("put", flag(text, "it's 100%s")).json()

    gateway.restart()
    assert gateway.agent.get(made)["manifest"]["arguments"] == flag(text, "it's 100%s")
    assert len(target.effects) == 1


def test_a_large_read_reaches_its_caller_and_not_the_journal(gateways, target):
    gateway = gateways(base_config(tools=TOOLS))
    agent, text = gateway.agent, "a-large-value " * 20_000
    put_directly(target, "a", {"value": text})

    read = agent.propose("get", {"name": "a"}).json()

    assert read["result"]["value"] == {"value": text} and not read["result_omitted"]
    assert agent.get(read)["result"] == read["result"]
    gateway.restart()
    assert b"a-large-value " * 1000 not in (gateway.folder / "effectgate.db").read_bytes()
    later = agent.get(read)
    assert (later["result"], later["result_omitted"]) == (None, True)
    assert "Make the call again" in later["summary"]


def test_a_large_read_that_nobody_waits_for_is_kept(gateways, target):
    gateway, value = gateways(base_config(tools=TOOLS)), {"value": "x" * 200_000}
    put_directly(target, "a", value)
    read = gateway.agent.propose("get", {"name": "a"}, wait=0)
    gateway.agent.wait_for_state(read, "answered")
    gateway.restart()
    assert gateway.agent.get(read)["result"]["value"] == value


def test_a_large_hinted_read_whose_caller_has_gone_is_kept(gateways, target):
    gateway, body = gateways(base_config(tools={"pop": POP})), {"text": "x" * 200_000}
    held = target.inject(Fault(hold="after", reply=Reply(200, body, {})))
    with _send_and_leave_open(gateway, "pop", key=None):
        target.wait_for_fault(held)
    [made] = gateway.agent.operations()
    held.release()
    gateway.agent.wait_for_state(made, "answered")
    gateway.restart()
    assert gateway.agent.get(made)["result"] == body
    assert len(target.effects) == 1


def test_a_large_hinted_read_is_never_said_to_have_changed_nothing(gateways, target):
    gateway, body = gateways(base_config(tools={"pop": POP})), {"text": "x" * 200_000}
    held = target.inject(Fault(hold="after", reply=Reply(200, body, {})))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(gateway.agent.propose, "pop", flag("on"), wait=3)
        target.wait_for_fault(held)
        unlimited = resource.prlimit(gateway.pid, resource.RLIMIT_FSIZE, (1, -1))
        held.release()
        told = waiting.result()
    resource.prlimit(gateway.pid, resource.RLIMIT_FSIZE, unlimited)

    assert told.status_code == 202, told.text
    gateway.agent.wait_for_state(told, "answered")
    gateway.restart()
    assert gateway.agent.get(told)["result"] == body
    assert len(target.effects) == 1


def test_a_large_hinted_read_reaches_its_caller_though_its_commit_is_in_doubt(
    gateways, target, postgres, postgres_url
):
    body = {"text": "x" * 200_000}
    held = target.inject(Fault(hold="after", reply=Reply(200, body, {})))
    with PostgresProxy(postgres) as proxy, ThreadPoolExecutor() as pool:
        journal = {"url": proxy.url_for(postgres_url), "lease": "1m"}
        gateway = gateways(base_config(journal=journal, tools={"pop": POP}))
        waiting = pool.submit(gateway.agent.propose, "pop", flag("on"), wait=3)
        target.wait_for_fault(held)
        proxy.cut_after_commit(containing="size_bytes")
        held.release()
        proxy.wait_for_cut()
        proxy.black_hole()
        assert waiting.result().json()["result"] == body
        gateway.kill()
    assert len(target.effects) == 1


def test_a_reply_that_does_not_fit_on_the_disk_stops_no_halt_and_is_not_lost(gateways, target):
    gateway, body = gateways(base_config(tools={"put": BLIND})), {"text": "x" * 4_000_000}
    unlimited = resource.prlimit(gateway.pid, resource.RLIMIT_FSIZE, (2**21, -1))
    target.answer(200, body, commit=True)
    made = gateway.agent.propose("put", flag("on"), wait=0)
    gateway.wait_for_log("the journal is unavailable: disk")

    assert gateway.operator.halt().status_code == 201
    resource.prlimit(gateway.pid, resource.RLIMIT_FSIZE, unlimited)
    assert gateway.agent.wait_for_state(made, "closed_unverified")["result"] == body


def test_a_backlog_larger_than_one_takeover_settles_once_its_target_is_back(gateways, target):
    patient = resource_tool(retry={"deadline": "1h"})
    services = {"payments-api": MANY["payments-api"] | {"breaker": "none"}}
    gateway = gateways(base_config(tools={"put": patient}, services=services))
    down = target.lookups_down()
    target.drop_reply(times=130)
    for number in range(130):
        gateway.agent.propose("put", flag("on", f"r{number}"), wait=0)
    target.wait_for_effects(130)

    gateway.restart(kill=True)
    assert gateway.operator.halt().status_code == 201
    down.release()

    eventually(lambda: not gateway.operator.operations(unresolved=True))
    assert len(target.mutations) == 130
