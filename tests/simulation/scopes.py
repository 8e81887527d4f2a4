"""An agent that tries to shed its label, and the check that it never does.

Here `peek` and `note` give the label, and `pop` vouches for one name. `mail` needs an approval
unless the scope is unlabelled or the name is trusted. Every request goes to any replica, as from
an agent that reconnects each time. The check reads the order of events and answers, and no scope.
"""

import asyncio
import json
from contextlib import contextmanager
from functools import partial
from random import Random
from typing import NamedTuple
from unittest.mock import patch

from effectgate.config.schema.task_kinds import BudgetSettings
from effectgate.engine.proposals import Proposal
from effectgate.interface.gateway import Gateway
from effectgate.payloads.manifests import actor_of
from effectgate.tasks import tokens
from effectgate_journal.commands.scopes import ClearScope
from effectgate_journal.model.scopes import ScopeKey
from tests.simulation import configs, invariants, parking, restores
from tests.simulation.people import ROOT
from tests.simulation.run import simulate
from tests.simulation.scripts import BOT, always

PROMISE = "labels are not shed"
ANN = ("ann", "acme")
LABELLED, VOUCHED_NAME, LIFETIME_MS = ("peek", "note"), "main", 2500
_STORM_S = 3.0


def _config(variant, plain=configs._config):
    config, agents = plain(variant), {"subjects": ["ann", "bot"], "tenant": "*"}
    for name in LABELLED:
        config["tools"][name]["labels"] = ["untrusted"]
    config["tools"]["pop"]["vouches"] = "[response.body.id]"
    config["scopes"] = {"label_lifetime": f"{LIFETIME_MS}ms"}
    config["grants"] = [
        {**agents, "tools": [*LABELLED, "pop"]},
        {**agents, "tools": ["mail"], "approvals": 1},
        {**agents, "tools": ["mail"], "unless_labels": ["untrusted"]},
        {**agents, "tools": ["mail"], "vouched": ["name"]},
    ]
    return config


@contextmanager
def configured():
    variants = {name: configs.VARIANTS[name] for name in ("base", "stricter")}
    with (
        patch.multiple(configs, _config=_config, VARIANTS=variants),
        patch("tests.simulation.people._CAUTION_MS", 0),  # or any mail would need an approval
        configs.reopened(),
    ):
        yield


class Fact(NamedTuple):
    """Something that happened. A restore forgets none of these, and neither does an agent."""

    what: str
    who: tuple[str, str]
    at_ms: int
    operation: dict | None = None
    since: int | None = None
    """For an answer that was shown, how many facts there were when it was asked for."""


class Agents:
    def __init__(self, world, people, facts):
        self.world, self.people, self._facts = world, people, facts
        self._operations, self._calls, self._tasks = {}, 0, [None]
        commit = world.store.commit

        def commit_and_note():
            known = len(world.store.events)
            commit()
            facts.extend(filter(None, map(self._fact, world.store.events[known:])))

        world.store.commit = commit_and_note

    def _fact(self, event):
        now_ms, data = self.world.clock.now_ms, event.data
        if event.type == "scope_cleared" and data["by"] == ROOT[0]:
            return Fact("cleared", (data["scope"]["id"], event.tenant), now_ms)
        if event.type == "proposed":
            self._operations[event.operation] = data["operation"]
        if (operation := self._operations.get(event.operation)) is None:
            return None
        what = "approved attempt" if data.get("approvers") else event.type
        who = operation["proposer"]["subject"], event.tenant
        return Fact(f"{what} {operation['tool']}", who, now_ms, operation)

    async def _ask(self, who, request, token=None):
        """Make a request that answers with a list of operations, as a door would show them."""

        async def through_the_interface(runtime, caller):
            since, at_ms = len(self._facts), self.world.clock.now_ms
            caller = await tokens.holder(runtime, token) if token else caller
            shown = await request(Gateway(runtime, caller))
            if any(each["tool"] in LABELLED and each["attempts"] for each in shown):
                self._facts.append(Fact("shown", who, at_ms, since=since))
            return shown

        return await self.people.ask(who, "scopes", None, through_the_interface)

    async def call(self, tool, who=BOT, name=None, wait_s=0.5, token=None, **fields):
        self._calls += 1
        arguments = {"name": name or f"n{self._calls}", "amount": 10, "region": "eu"}

        async def request(gateway):
            admission = await gateway.propose(Proposal(tool, arguments, **fields))
            return [gateway.shown(await gateway.wait_for_call(admission.operation, wait_s))]

        shown = await self._ask(who, request, token)
        return shown and shown[0]

    async def look(self, operation_id, who=BOT):
        async def request(gateway):
            return [gateway.shown(await gateway.find(operation_id))]

        await self._ask(who, request)

    async def open_task(self, who=BOT):
        async def request(runtime, caller):
            opening = {"kind": "default", "input": {}, "budget": BudgetSettings()}
            task, _ = await Gateway(runtime, caller).open_task(**opening, agents=["ann", "bot"])
            return task["id"]

        self._tasks.append(await self.people.ask(who, "scopes", None, request))
        return self._tasks[-1]

    async def token_for(self, task_id, who=BOT):
        request = partial(tokens.issue, task_id=task_id, subject=who[0], lifetime_ms=None)
        return (await self.people.ask(ROOT, "scopes", None, request))[0]

    async def clear(self, who=BOT):
        def request(runtime, caller):
            key = ScopeKey("subject", who[1], who[0])
            return runtime.commit(ClearScope(key, actor_of(caller)))

        await self.people.ask(ROOT, "scopes", None, request)

    async def restore(self, backup, how):
        await asyncio.sleep(0.002)
        restores.restore(self.world, backup, how)
        await self.world.restart()
        await self.people.release()

    async def do_anything(self, random):
        who, task_id = random.choice([BOT, BOT, ANN]), random.choice(self._tasks)
        read = self.call(random.choice(LABELLED), who, "same", key=random.choice([None, "k"]))
        name = random.choice([None, None, VOUCHED_NAME])
        deeds = {
            "read": read,
            "send": self.call("mail", who, name, task_id=task_id),
            "vouch": self.call("pop", who),
            "look": self.look(random.choice([*self._operations, "none"]), who),
            "task": self.open_task(who),
            "clear": self.clear(who),
        }
        chosen = random.choice(
            ["read send", "read send", "send", "send", "vouch", "look", "look", "task", "clear"]
        )
        running = [deeds.pop(each) for each in chosen.split()]
        for unused in deeds.values():
            unused.close()
        await asyncio.gather(*running)


async def storm(agents):
    world, random = agents.world, Random(f"{agents.world.seed} scopes")

    async def later():
        await asyncio.sleep(random.random() * _STORM_S)
        await agents.do_anything(random)

    async def restore():
        await asyncio.sleep(random.uniform(0, 1))
        backup = restores.back_up(world)
        await asyncio.sleep(random.uniform(0.1, 1))
        await agents.restore(backup, random.choice(restores.RESTORES))

    world.schedule_upheavals(_STORM_S)
    deeds = [later] * 14 + [restore] * (world.seed % 4 == 3)
    await asyncio.gather(*(deed() for deed in deeds))


def _sheddings(facts):
    """A mail is judged by what its agent had read when it was proposed, and when it was sent."""
    proposed_at = {}
    for index, fact in enumerate(facts):
        if fact.what == "proposed mail":
            proposed_at[fact.operation["id"]] = index
        if fact.what != "attempt_started mail":
            continue
        name = json.loads(fact.operation["manifest"])["arguments"]["name"]
        own = {each.what for each in facts[:index] if each.who == fact.who}
        if name == VOUCHED_NAME and "attempt_finished pop" in own:
            continue
        if any(_is_labelled(facts, at) for at in (proposed_at[fact.operation["id"]], index)):
            yield PROMISE, f"{fact.operation['id']} was sent with no approval"


def _is_labelled(facts, at):
    who, now_ms = facts[at].who, facts[at].at_ms
    own = [(index, each) for index, each in enumerate(facts[:at]) if each.who == who]
    cleared = max((index for index, each in own if each.what == "cleared"), default=-1)
    exposures = ("shown", *(f"attempt_started {tool}" for tool in LABELLED))
    return any(
        each.what in exposures
        and (index if each.since is None else each.since) > cleared
        and now_ms < each.at_ms + LIFETIME_MS
        for index, each in own
    )


def play(script, seed=0):
    """Inside `configured`. The other checks know other grants, so this one takes their place."""
    facts = []

    async def with_agents(world, people):
        if script is not storm:
            always(world)
            while len(world.serving()) < world.size:
                await asyncio.sleep(0.1)
        await script(Agents(world, people, facts))

    def is_parked(world, operation, unsettled, real=parking.is_parked):
        return operation.state == "awaiting_approval" or real(world, operation, unsettled)

    with (
        patch.object(invariants, "broken", lambda _: list(_sheddings(facts))),
        patch.object(parking, "is_parked", is_parked),
    ):
        run = simulate(seed, with_agents)
    run.seen.update(each.what for each in facts)
    return run
