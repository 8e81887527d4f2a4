"""What a target says in the middle of a call reaches its caller alone, and answers go back once."""

import asyncio
import json
import math
from dataclasses import replace

import pytest

from effectgate.actions import ACTIONS
from effectgate.config.schema.task_kinds import BudgetSettings
from effectgate.identity import caller_name
from effectgate.interface.gateway import ClientInfo, Gateway, Proposal
from effectgate.views.timeline import sentence
from effectgate_adapters.conversation import NoInput
from effectgate_journal import reads
from effectgate_journal.errors import Refused
from tests.integration.engine.conftest import CLIENT, Listener
from tests.support.configs import base_config, grant, resource_tool

pytestmark = pytest.mark.anyio

PIN, TYPED = "pin-83461-x", "typed-by-a-person"
YES = {"action": "accept", "content": {"name": TYPED}}
SAMPLE = {"method": "sampling/createMessage", "params": {"maxTokens": 5}}
LOG, PROGRESS = "notifications/message", "notifications/progress"


def elicit(message="Are you sure?", **more):
    return {"method": "elicitation/create", "params": {"message": message, **more}}


def put(name, client=CLIENT, tool="put"):
    return Proposal(tool, {"name": name, "value": PIN}, client=client)


def asking(requests, answers):
    async def script(conversation):
        answers.append(await conversation.ask(requests))

    return script


async def asked(replica, proposal):
    operation = (await replica.caller("agent").propose(proposal)).operation
    return await replica.until(operation, lambda op: op.question)


async def refusal(call):
    with pytest.raises(Refused) as raised:
        await call
    return raised.value.code


async def test_any_replica_takes_the_first_answer_of_the_proposer(replicas, target, postgres_url):
    tools = {"put": resource_tool(redact=["value"])}
    config = base_config(journal={"url": postgres_url}, tools=tools)
    owner, other = await replicas(config), await replicas(config)
    key, answers = target.env["PAYMENTS_KEY"], []
    owner.script = asking({"sure": elicit(f"Set {PIN} with {key}?"), "poem": SAMPLE}, answers)
    operation, agent = await asked(owner, put("a")), other.caller("agent")

    shown = agent.input_requests(operation)
    assert shown.requests == {"sure": elicit("Set [redacted] with [redacted]?"), "poem": SAMPLE}
    assert "waiting for input" in agent.shown(await agent.wait(operation, math.inf))["summary"]
    same_subject = Gateway(other.runtime, replace(agent.caller, delegation="another user"))
    for stranger, code in [
        (other.caller("agent-2"), "not_found"),
        (other.caller("globex-operator"), "not_found"),
        (other.caller("operator"), "forbidden"),
        (same_subject, "forbidden"),
    ]:
        assert stranger.input_requests(operation) is None
        assert await refusal(stranger.answer_input(operation.id, 1, {"sure": YES})) == code
    for bad, code in [
        ({"sure": 5}, "invalid_arguments"),
        ({"sure": {"action": "maybe"}}, "invalid_arguments"),
        ({"sure": {"action": "accept", "content": {"name": "[redacted]"}}}, "invalid_arguments"),
        ({"poem": {"text": "x" * 2**20}}, "too_large"),
    ]:
        assert await refusal(agent.answer_input(operation.id, 1, bad)) == code

    assert not await agent.answer_input(operation.id, 2, {"sure": YES})
    assert await agent.answer_input(operation.id, 1, {"sure": YES, "unasked": {}})
    assert list(agent.input_requests(await agent.find(operation.id)).requests) == ["poem"]
    assert not await owner.caller("agent").answer_input(operation.id, 1, {"sure": {}})
    assert not target.mutations
    assert await agent.answer_input(operation.id, 1, {"poem": {"model": "m"}})
    assert not await agent.answer_input(operation.id, 1, None)

    assert (await agent.wait(await agent.find(operation.id), math.inf)).succeeded
    assert (answers, len(target.effects)) == ([{"sure": YES, "poem": {"model": "m"}}], 1)
    events = (await other.caller("auditor").events_of(operation.id, None, 100))["items"]
    assert [sentence(each) for each in events if each["type"].startswith("input_")] == [
        "The target asked for input, as question 1: elicitation/create, sampling/createMessage.",
        "agent answered question 1: accept.",
        "agent answered question 1.",
        "The gateway allowed the answer to question 1 to go to the target.",
    ]
    assert "encrypted" not in json.dumps(events)
    stored = repr(list(reads.all_events(postgres_url)))
    assert [each for each in (PIN, TYPED, key, "Set ", "editor") if each in stored] == []


async def test_messages_reach_only_the_proposer_masked_and_in_order(replicas, target):
    replica = await replicas(base_config(tools={"put": resource_tool(redact=["value"])}))
    spoke, go_on = asyncio.Event(), asyncio.Event()

    async def script(conversation):
        conversation.notify(PROGRESS, {"progressToken": "ours", "progress": 1})
        conversation.notify(LOG, {"data": [PIN, target.env["PAYMENTS_KEY"]]})
        conversation.notify(LOG, {"data": "x" * 2**20})
        conversation.notify("notifications/tools/list_changed", {})
        spoke.set()
        await go_on.wait()
        conversation.notify(PROGRESS, {"progress": 2})

    replica.script, agent, theirs, operators = (
        script,
        replica.caller("agent"),
        Listener(),
        Listener(),
    )
    operation = (await agent.propose(put("a", client=None))).operation
    await spoke.wait()
    watching = replica.caller("operator").wait(operation, math.inf, None, operators)
    waiting = asyncio.gather(watching, agent.wait_for_call(operation, math.inf, None, theirs))
    await replica.until(operation, lambda _: theirs.messages)
    go_on.set()
    await waiting

    assert operators.messages == []
    assert theirs.messages == [
        (PROGRESS, {"progress": 1}),
        (LOG, {"data": ["[redacted]", "[redacted]"]}),
        (PROGRESS, {"progress": 2}),
    ]


async def test_question_goes_to_the_client_that_called_while_it_waits(replicas, target):
    replica, answers = await replicas(base_config(tools={"put": resource_tool()})), []

    async def script(conversation):
        both = (conversation.ask({"sure": elicit(each)}) for each in ("first", "second"))
        answers.extend(await asyncio.gather(*both))

    replica.script, agent = script, replica.caller("agent")
    operation, hung_up = await asked(replica, put("a")), asyncio.Event()
    own, second = Listener(), Listener(replace(CLIENT, label="terminal"), pauses=True)
    unable = Listener(ClientInfo("script", {"roots": {}}))
    first_wait = asyncio.create_task(agent.wait_for_call(operation, 0.01, hung_up.wait, own))
    assert (await own.questions.get()).requests == {"sure": elicit("first")}
    second_wait = asyncio.create_task(agent.wait(operation, math.inf, None, second))
    await agent.wait(operation, 0.05, None, unable)
    assert second.questions.empty() and unable.questions.empty()
    assert not first_wait.done(), "its time ran while its client had a question"

    hung_up.set()
    await asyncio.gather(first_wait, second_wait)
    assert second.questions.get_nowait().number == 1 and own.questions.empty()
    await agent.answer_input(operation.id, 1, {"sure": YES})
    operation = await agent.wait_for_call(await agent.find(operation.id), math.inf, None, second)
    assert second.questions.get_nowait().requests == {"sure": elicit("second")}
    await agent.answer_input(operation.id, 2, {"sure": {"action": "decline"}})

    assert (await agent.wait(await agent.find(operation.id), math.inf)).succeeded
    assert answers == [{"sure": YES}, {"sure": {"action": "decline"}}]
    assert len(target.effects) == 1


async def test_target_is_told_when_no_answer_will_come(replicas, target):
    tools = {"put": resource_tool(), "quick": resource_tool(step={"timeout": "2s"})}
    replica = await replicas(base_config(tools=tools))
    agent = replica.caller("agent")

    async def fate(operation):
        ended = await replica.until(operation, lambda op: op.ending)
        assert (ended.state, ended.question) in [("failed", None), ("cancelled", None)]
        return ended.steps[0].attempts[-1].detail

    for client, request, words in [
        (None, elicit(), "cannot answer"),
        (ClientInfo("", {"sampling": {}}), elicit(), "cannot answer"),
        (CLIENT, elicit(mode="url"), "cannot answer"),
        (CLIENT, {**SAMPLE, "params": {"tools": [{}]}}, "cannot answer"),
        (CLIENT, {"method": "tools/call"}, "cannot answer"),
        (CLIENT, elicit("x" * 2**20), "at most"),
    ]:
        replica.script = asking({"sure": request}, [])
        operation = (await agent.propose(put("a", client))).operation
        assert words in await fate(operation)
        assert (await agent.find(operation.id)).questions_asked == 0

    replica.script = asking({"sure": elicit()}, [])
    late = (await agent.propose(put("late", tool="quick"))).operation
    operation = await asked(replica, put("a"))
    await agent.cancel_if_unsent(operation.id, "its client cancelled")
    assert "did not answer" in await fate(operation)

    operation = await asked(replica, put("a"))
    await agent.perform(ACTIONS["cancel"], operation.id, {"reason": "no longer wanted"})
    assert await fate(operation) == "the gateway does not let this call go on (cancelled)"

    task, _ = await agent.open_task(kind="default", input={}, budget=BudgetSettings())
    operation = await asked(replica, replace(put("a"), task_id=task["id"]))
    await agent.cancel_task(task["id"], "no longer wanted")
    await agent.answer_input(operation.id, 1, {"sure": YES})
    assert "does not let this call go on" in await fate(operation)
    assert "timeout" in await fate(late)

    operation = await asked(replica, put("a"))
    await replica.running.drain()
    assert "shutting down" in await fate(operation)
    assert not target.mutations


async def test_question_that_the_target_takes_back_is_closed(replicas):
    replica = await replicas(base_config(tools={"put": resource_tool()}))
    asks, go_on = [], asyncio.Event()

    async def script(conversation):
        asks.append(asyncio.create_task(conversation.ask({"sure": elicit()})))
        asks.append(conversation)
        await go_on.wait()

    replica.script, agent = script, replica.caller("agent")
    operation = await asked(replica, put("a"))
    asks[0].cancel()
    assert (await replica.until(operation, lambda op: not op.question)).state == "in_flight"
    assert not await agent.answer_input(operation.id, 1, {"sure": YES})
    go_on.set()
    await replica.until(operation, lambda op: op.ending)
    with pytest.raises(NoInput):
        await asks[1].ask({"sure": elicit()})


async def test_every_request_of_an_operation_names_whom_it_serves(replicas, target):
    undo = {"tool": "put", "arguments": {"name": "${args.name}", "value": "as before"}}
    call = {"target": "payments-readonly", "method": "GET", "path": "/resources/${args.name}"}
    tools = {"put": resource_tool(compensate=undo, before=[{"name": "old", "call": call}])}
    grants = [grant("put", subjects=["agent", "operator"])]
    replica = await replicas(base_config(tools=tools, grants=grants))
    agent, operator = replica.caller("agent"), replica.caller("operator")
    target.drop_reply()

    made = await agent.wait((await agent.propose(put("a"))).operation, math.inf)
    await operator.perform(ACTIONS["revalidate"], made.id, {"reason": None})
    undoing = await operator.perform(
        ACTIONS["compensate"], made.id, {"reason": None, "force": True}
    )

    assert (await operator.wait(undoing.operation, math.inf)).succeeded
    assert made.steps[0].applied_by == "lookup"
    assert set(replica.callers) == {(caller_name("acme", "agent", None), m) for m in ("GET", "PUT")}
