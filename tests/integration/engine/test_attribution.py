"""A stdio server does not say which call a message is about, and a wrong guess must do no harm."""

import asyncio
import math
from dataclasses import replace

import pytest

from effectgate.config.schema.task_kinds import BudgetSettings
from effectgate.interface.gateway import Gateway, Proposal
from effectgate.tasks.lifecycle import scope_of_task
from effectgate_adapters.kinds.mcp import questions
from tests.integration.adapters.targets import PYTHON
from tests.integration.adapters.test_mcp_conversations import ASK, LOG, SERVER, STARTED, log
from tests.integration.engine.conftest import CLIENT, Listener
from tests.support.configs import base_config, resource_tool

pytestmark = pytest.mark.anyio

PIN, YES = "pin-83461-x", {"action": "accept", "content": {}}


def config():
    call = {"target": "server", "tool": "run", "arguments": {"steps": "${args.steps}"}}
    pay = {"call": call, "validation": "none", "redact": ["pin"]}
    tools = {"pay": pay, "hasty": {**pay, "timeout": "2s"}, "look": {"call": call, "kind": "read"}}
    probe = {"name": "any", "call": call, "expect": "!response.is_error"}
    kind = {"before": [{"name": "process", "call": call}], "validation": {"probes": [probe]}}
    made = base_config(tools={**tools, "put": resource_tool()}, task_kinds={"job": kind})
    made["targets"]["server"] = {
        "mcp": {"command": [*PYTHON, SERVER, "old"], "sessions": "per_caller"}
    }
    return made


class Call:
    @classmethod
    async def started(cls, replica, gateway, tool, *steps):
        """Returns once the server is working on it."""
        self, arguments = cls(), {"steps": [STARTED, *steps], "pin": PIN}
        self.gateway, self.listener = gateway, Listener()
        self.operation = (await gateway.propose(Proposal(tool, arguments, client=CLIENT))).operation
        waiting = gateway.wait_for_call(self.operation, math.inf, None, self.listener)
        self.waiting = asyncio.create_task(waiting)
        await replica.until(self.operation, lambda _: self.listener.messages)
        return self

    async def result(self):
        return self.gateway.shown(await self.waiting)["result"]

    @property
    def logs(self):
        return [params["data"] for method, params in self.listener.messages if method == LOG]


async def test_an_answer_through_another_call_does_not_get_past_a_halt_or_a_timeout(replicas):
    replica = await replicas(config())
    agent = replica.caller("agent")

    async def misdirected(tool):
        """The mutation logs and asks, and the later read is taken for the one that did."""
        ask = [*ASK[:2], {**ASK[2], "message": PIN}]
        steps = ["wait", tool], log(PIN), ask, ["release", f"{tool} heard"]
        pay = await Call.started(replica, agent, tool, *steps)
        steps = ["release", tool], ["wait", f"{tool} heard"]
        look = await Call.started(replica, agent, "look", *steps)
        asked = (await look.listener.questions.get()).requests["input"]["params"]["message"]
        assert [asked, *look.logs] == ["[redacted]"] * 2
        return pay, look

    pay, look = await misdirected("pay")
    await replica.caller("operator").halt(reason="a leak", tool="pay")
    assert await agent.answer_input(look.operation.id, 1, {"input": YES})
    assert "halted" in (await pay.result())["heard"][0]["message"]
    await look.waiting

    pay, look = await misdirected("hasty")
    assert (await pay.waiting).state == "outcome_unknown"
    await replica.until(look.operation, lambda op: op.ending)
    assert not await agent.answer_input(look.operation.id, 1, {"input": YES})


async def test_users_of_one_subject_get_none_of_each_others_messages(replicas, monkeypatch):
    monkeypatch.setattr(questions, "_HOLD_S", 0.05)
    replica = await replicas(config())
    agent = replica.caller("agent").caller
    alice, bob = (Gateway(replica.runtime, replace(agent, delegation=each)) for each in "ab")

    alone = await Call.started(replica, alice, "look", log("hers"))
    await alone.waiting
    steps = ["wait", "bob"], log("hers"), ASK, ["release", "heard"]
    hers = await Call.started(replica, alice, "look", *steps)
    his = await Call.started(replica, bob, "look", ["release", "bob"], ["wait", "heard"])
    await replica.until(his.operation, lambda op: op.ending or op.question)

    assert (alone.logs, his.logs, his.listener.questions.qsize()) == (["hers"], [], 0)
    assert "cannot tell" in (await hers.result())["heard"][0]["message"]
    await his.waiting


async def test_a_tasks_pre_read_meets_its_own_callers_process(replicas):
    replica = await replicas(config())
    agent, processes = replica.caller("agent"), []
    for each in agent, replica.caller("globex-agent"):
        processes.append((await (await Call.started(replica, each, "look")).result())["pid"])
    task, _ = await agent.open_task(kind="job", input={"steps": []}, budget=BudgetSettings())
    stored = await replica.runtime.journal.read.task(task["id"])
    before = scope_of_task(stored, replica.runtime.data_key)["before"]
    assert before["process"]["body"]["pid"] == processes[0] != processes[1]
