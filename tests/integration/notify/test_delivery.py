"""Notifications, counted at the receiver."""

import asyncio
import json
import threading
from collections import Counter

import anyio
import pytest

from effectgate.interface import controls
from effectgate.lab.messages import Reply
from effectgate.notify import messages
from effectgate.notify.notifier import Notifier
from effectgate.serving.gateway import running_gateway
from effectgate_journal.commands.outbox import MOST_PENDING
from tests.acceptance.console import scenes
from tests.acceptance.console.visitor import Visitor
from tests.integration.telemetry.scraping import scrape
from tests.support.callers import at_once
from tests.support.configs import merged, principal, refund, token_of
from tests.support.waiting import PATIENCE_S, eventually


def reason_of(payload):
    return payload["data"]["event"]["data"]["halt"]["reason"]


def test_each_receiver_is_told_what_it_asked_for(gateways, target, inbox):
    link = {"gateway_url": "https://gateway.example/"}
    notify = {
        "all": inbox.receiver(**link),
        "globex": inbox.receiver("/globex", tenant="globex"),
        "chat": inbox.receiver("/chat", format="slack", events=["halt"], **link),
    }
    gateway = gateways(scenes.config(notify=notify))
    gateway.agent.propose("refund", refund(9))
    waiting = scenes.awaiting_approval(gateway, return_id="an-argument")
    stuck = scenes.unknown(gateway, target)
    inbox.wait_for(2)  # it is held back, in case an outage is beginning
    wrong = scenes.refuted(gateway, target)
    task = gateway.agent.request("POST", "/v1/tasks", json={"budget": {"tokens": 1}}).json()
    gateway.agent.request("POST", f"/v1/tasks/{task['id']}/usage", json={"tokens": 2})
    gateway.fleet_operator.halt("<!channel> & <https://x.example|click> *now* @here")

    told = inbox.wait_for(6)

    pages = "https://gateway.example/console"
    assert [(each["type"], each["data"]["url"]) for each in told] == [
        ("approval_needed", f"{pages}/operations/{waiting['id']}"),
        ("handoff", f"{pages}/operations/{stuck['id']}"),
        ("validation_failed", f"{pages}/operations/{wrong['id']}"),
        ("handoff", f"{pages}/operations/{wrong['id']}"),
        ("handoff", f"{pages}/tasks/{task['id']}"),
        ("halt", pages),
    ]
    assert told[1]["data"]["event"] in gateway.auditor.events(stuck)
    assert [each["type"] for each in inbox.wait_for(1, "/globex")] == ["halt"]
    [chat] = inbox.wait_for(1, "/chat")
    said = (
        "[test] Halted. fleet-operator halted everything: "
        "&lt;!channel&gt; &amp; &lt;https://x.example|click&gt; *now* @\u200bhere."
    )
    assert chat["text"] == f"{said} <{pages}|Open>"
    assert [each["text"] for each in chat["blocks"]] == [
        {"type": "plain_text", "text": said, "emoji": False},
        {"type": "mrkdwn", "text": f"<{pages}|Open>"},
    ]
    assert all(b"an-argument" not in each.body for each in inbox.requests)

    gateway.reload(merged(gateway.config, {"notify": {"late": inbox.receiver("/late")}}))
    gateway.operator.halt("after the reload")
    assert [reason_of(each) for each in inbox.wait_for(1, "/late")] == ["after the reload"]


def test_a_tenant_is_not_told_of_a_halt_on_another_tenants_subject(gateways, inbox):
    gateway = gateways(scenes.config(notify={"globex": inbox.receiver(tenant="globex")}))
    gateway.operator.halt("all of acme")
    for subject in ("agent", "globex-agent"):
        gateway.fleet_operator.halt(subject, subject=subject)

    halt = inbox.wait_for(1)[0]["data"]["event"]["data"]["halt"]
    assert halt["subject"] == "globex-agent"
    assert halt["reason"] == "an operator of the whole fleet set this halt"


def test_a_call_that_waits_for_a_review_is_announced(gateways, inbox):
    gateway = gateways(scenes.config(notify={"pager": inbox.receiver()}))
    task = scenes.contested_task(gateway)
    proposal = gateway.agent.propose("refund", refund(1, 20_000), task_id=task["id"]).json()
    news = {"statement": "It was refunded by hand.", "material": True}
    gateway.operator.request("POST", f"/v1/tasks/{task['id']}/observations", json=news)
    gateway.approver.approve(proposal)
    gateway.agent.wait_for_state(proposal, "blocked")
    gateway.operator.halt()

    eventually(lambda: inbox.taken and inbox.taken[-1].json["type"] == "halt", "the halt's")

    assert [(each["type"], each["data"]["text"].split()[0]) for each in inbox.wait_for(1)] == [
        ("approval_needed", "Approval"),
        ("approval_needed", "Review"),
        ("halt", "Halted."),
    ]


def test_a_silent_receiver_holds_up_nothing_and_no_url_is_logged(gateways, target, inbox):
    over = threading.Event()
    inbox.answer = lambda request: (
        over.wait(PATIENCE_S) and None if request.path == "/silent" else Reply(500, request.target)
    )
    secret_place = "/services/planted-path?sig=planted-query"
    notify = {"silent": inbox.receiver("/silent"), "failing": inbox.receiver(secret_place)}
    gateway = gateways(scenes.config(notify=notify))
    gateway.operator.halt(tool="deploy")
    eventually(lambda: any(each.path == "/silent" for each in inbox.requests), "its first try")

    assert gateway.agent.propose("refund", refund()).json()["verified"]
    gateway.wait_for_log("notifying failing of event")

    assert scrape(gateway)["notifications_total", "failed", "silent"] == 0  # it is still waiting
    over.set()
    gateway.wait_for_log("notifying silent of event")
    assert {each.target for each in inbox.requests} == {"/silent", secret_place}
    assert "planted" not in gateway.log


def in_this_process(folder, inbox):
    principals = [principal("operator", roles=["operator"])]
    config = {"principals": principals, "notify": {"pager": inbox.receiver()}}
    (folder / "effectgate.yaml").write_text(json.dumps(config))
    return running_gateway(folder / "effectgate.yaml")


@pytest.mark.anyio
async def test_a_delivery_worker_ends_at_whichever_moment_it_is_stopped(tmp_path, inbox):
    """Python 3.11's `wait_for` loses a cancellation that arrives together with its result."""
    async with in_this_process(tmp_path, inbox) as gateway:
        database, reads = gateway.runtime.journal.database, asyncio.Queue()
        read = database._read

        async def noted(work):
            found = await read(work)
            reads.put_nowait(work)
            return found

        database._read = noted
        for turns in range(4):
            notifier, reads = Notifier(gateway.runtime), asyncio.Queue()
            notifier.follow(gateway.runtime.setup.config)
            await reads.get()
            for _ in range(turns):
                await asyncio.sleep(0)
            closing = asyncio.create_task(notifier.__aexit__())
            assert (await asyncio.wait([closing], timeout=PATIENCE_S))[0], turns


@pytest.mark.anyio
async def test_one_that_cannot_be_composed_holds_up_no_other(tmp_path, inbox, monkeypatch):
    compose = messages.compose

    def faulty(config, receiver, stored, operation):
        if stored.event.halt.reason == "poison":
            raise ValueError
        return compose(config, receiver, stored, operation)

    monkeypatch.setattr(messages, "compose", faulty)
    async with in_this_process(tmp_path, inbox) as gateway:
        operator = await gateway.runtime.setup.config.directory.authenticate(token_of("operator"))
        for reason in ("poison", "fine"):
            await controls.halt(gateway.runtime, operator, reason)

        told = await anyio.to_thread.run_sync(inbox.wait_for, 1)

    assert list(map(reason_of, told)) == ["fine"]


def test_a_kill_between_commit_and_notification_loses_nothing(gateways, inbox):
    gateway = gateways(scenes.config(notify={"pager": inbox.receiver()}))
    killed = threading.Event()
    inbox.answer = lambda request: killed.wait(PATIENCE_S) and None
    gateway.operator.halt("on its way")
    eventually(lambda: inbox.requests, "the first try")
    gateway.operator.halt("never tried")

    gateway.kill()
    killed.set()
    assert (len(inbox.requests), inbox.taken) == (1, [])
    inbox.answer = lambda request: Reply(204)
    gateway.start()

    assert [reason_of(each) for each in inbox.wait_for(2)] == ["on its way", "never tried"]
    first, again, other = (each.headers["webhook-id"] for each in inbox.requests)
    assert first == again != other


def test_another_replica_delivers_what_a_dead_one_had_claimed(gateways, inbox, postgres_url):
    journal = {"url": postgres_url, "lease": "2s"}
    config = scenes.config(journal=journal, notify={"pager": inbox.receiver()})
    doomed, killed = gateways(config), threading.Event()
    inbox.answer = lambda request: killed.wait(PATIENCE_S) and None
    doomed.operator.halt("on its way")
    eventually(lambda: inbox.requests, "the first try")
    survivor = gateways(config)
    survivor.operator.halt("behind it")

    doomed.kill()
    inbox.answer = lambda request: Reply(204)
    killed.set()

    assert sorted(map(reason_of, inbox.wait_for(2))) == ["behind it", "on its way"]


def test_one_that_is_always_refused_holds_up_no_other_and_is_given_up(gateways, inbox):
    inbox.answer = lambda request: Reply(400 if b"poison" in request.body else 200, "ok")
    gateway = gateways(scenes.config(notify={"pager": inbox.receiver(give_up_after="4s")}))
    gateway.operator.halt("poison")
    gateway.operator.halt("fine")

    gateway.wait_for_log("abandoned: HTTP 400")

    assert [reason_of(each) for each in inbox.wait_for(1)] == ["fine"]
    assert b"poison" in inbox.requests[-1].body
    eventually(lambda: scrape(gateway)["notifications_oldest_seconds", "pager"] == 0, "no backlog")
    assert scrape(gateway)["notifications_total", "abandoned", "pager"] == 1


def test_a_backlog_larger_than_the_outbox_waits_in_the_events(gateways, inbox):
    inbox.answer = lambda request: Reply(503)
    gateway = gateways(scenes.config(notify={"pager": inbox.receiver()}))
    reasons = [f"halt {number}" for number in range(MOST_PENDING + 5)]
    for reason in reasons:
        gateway.operator.halt(reason)
    eventually(lambda: len({each.body for each in inbox.requests}) == MOST_PENDING, "a full outbox")

    inbox.answer = lambda request: Reply(204)

    assert sorted(map(reason_of, inbox.wait_for(len(reasons)))) == sorted(reasons)


def test_a_journal_that_was_lost_with_its_cursors_still_announces_its_quarantine(gateways, inbox):
    gateway = gateways(scenes.config(notify={"pager": inbox.receiver()}))
    gateway.agent.propose("refund", refund())
    gateway.stop()
    for file in gateway.folder.glob("effectgate.db*"):
        file.unlink()

    gateway.start()

    assert [each["type"] for each in inbox.wait_for(1)] == ["quarantine"]
    assert scrape(gateway)["quarantined",] == 1
    assert "in quarantine" in Visitor(gateway, "operator").get("/console").text
    gateway.reload(merged(gateway.config, {"notify": {"late": inbox.receiver("/late")}}))
    assert [each["type"] for each in inbox.wait_for(1, "/late")] == ["quarantine"]


def test_replicas_skip_no_event_in_the_feed_and_notify_once(gateways, inbox, postgres_url):
    journal = {"url": postgres_url, "lease": "60s"}
    fleet = gateways.fleet(3, scenes.config(journal=journal, notify={"pager": inbox.receiver()}))
    followed, writers_done = [], threading.Event()

    def follow():
        cursor = "0"
        while True:
            last_round = writers_done.is_set()
            replica = fleet[len(followed) % 3]
            page = replica.fleet_operator.read("/v1/events", cursor=cursor, limit=7)
            followed.extend(page["items"])
            cursor = page["next_cursor"]
            if last_round and not page["items"]:
                return

    def write(number):
        replica = fleet[number % 3]
        assert replica.agent.propose("refund", refund(100 + number)).status_code == 200
        return scenes.awaiting_approval(replica, number)["id"]

    follower = threading.Thread(target=follow)
    follower.start()
    try:
        waiting = at_once(write, range(18))
    finally:
        writers_done.set()
        follower.join()

    at_rest = fleet[0].fleet_operator.read("/v1/events", limit=500)["items"]
    assert followed == at_rest
    assert [each["seq"] for each in followed] == list(range(1, len(followed) + 1))
    assert Counter(each["type"] for each in followed)["verified"] == 18
    inbox.wait_for(18)
    fleet[0].operator.halt("the last")
    told = inbox.wait_for(19)
    assert sorted(each["data"]["event"]["operation_id"] for each in told[:-1]) == sorted(waiting)
    assert reason_of(told[-1]) == "the last"
