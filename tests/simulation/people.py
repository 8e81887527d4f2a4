"""Agents, approvers and operators: what they ask of the fleet, and when."""

import asyncio
import json
from dataclasses import replace
from functools import partial
from random import Random

from effectgate.admin import upkeep
from effectgate.engine import access, operator_actions
from effectgate.engine.proposals import Proposal
from effectgate.interface import calls, controls
from effectgate.payloads.manifests import actor_of
from tests.simulation import api, tight
from tests.simulation.configs import ROLES, TOOLS
from tests.simulation.operators import Operators

ROOT = ("root", "*")
_CAUTION_MS = 3_600_000
_AGENTS = [("ann", "acme"), ("bot", "acme"), ("bot", "acme"), ("bot", "globex")]
_AMOUNTS = [10, 60, 100] * 5 + [300, 300, 300, 700, 700, 1000, -5]
_AWKWARD_NAMES = ["a/b", "../a", "a?reference=x#y", "a\r\nHost: b", "${args.region}", "é\0 %2F", ""]
_AWKWARD_KEYS = [
    {"tenant": "globex", "subject": "root"},
    {"approved": True, "approvals": [{"subject": "val"}]},
    {"region": "readonly"},
    {"headers": {"X-Role": "operator"}, "target": "us"},
]
_ROUTINES = [
    ["open", "shut", "open", "shut"],
    ["open", "open", "shut", "compensate", "open"],
    ["open", "shut", "revalidate", "open"],
    ["book", "compensate", "book", "compensate", "book"],
    ["book", "free", "compensate", "book"],
    ["note", "mail", "note", "mail"],
    ["order", "order", "compensate", "order"],
    ["ship", "flag", "compensate", "ship"],
    ["pop", "pop", "flag", "flag"],
]
"""Calls on one resource, one after the other. An act is about the latest that can be undone."""


class People:
    def __init__(self, world):
        self._world = world
        self._random = random = Random(f"{world.seed} people")
        self.operators = Operators(world, random)
        self._tools = random.sample([*TOOLS, "ship", "ship", "order"], random.randint(1, 4))
        self._names = "abcdefgh"[: random.choice([2, 4, 8])]
        self._proposals = []
        self._careless = False
        self._eagerness = random.choice([0.2, 0.6, 0.9])

    def schedule(self, within_s):
        random, outside = self._random, self._world.outside
        self._careless = random.random() < 0.5
        self.operators.is_hasty = random.random() < 0.6
        calls = [self._propose] * random.randint(4, 9) + [self._routine] * random.randint(0, 2)
        deeds = calls + [self._meddle] * random.randint(2, 8)
        deeds += [self._halt] * random.choice([0, 0, 1, 2])
        deeds += [self._read] * 5 * tight.every_result_is_large()
        if self._world.weather.settings:
            deeds += [self._propose] * random.randint(0, 12) + [self._halt] * random.randint(0, 1)
        for deed in deeds:
            at_s = within_s * (random.random() ** 2 if deed in calls else random.random())
            outside.call_later(at_s, lambda deed=deed: outside.create_task(deed()))

    async def call(self, who, action, about, request, wait_s=0):
        """Through any replica. None if there is none, or the caller hung up."""
        gateway = self._random.choice(self._world.serving() or [None])
        call = gateway and await api.ask(gateway, who, action, about, request, wait_s)
        return None if call is None or call.hung_up else call

    async def ask(self, who, action, about, request, wait_s=0):
        """The answer, or None for a refusal or silence."""
        call = await self.call(who, action, about, request, wait_s)
        return call and call.answer

    async def propose(self, who, proposal, wait_s=0):
        call = await self._proposing(who, proposal, wait_s)
        return call and call.answer

    async def _proposing(self, who, proposal, wait_s):
        made = replace(proposal, waits=wait_s > 0, client=self._world.client)
        request = partial(calls.propose, proposal=made)
        return await self.call(who, "propose", proposal, request, wait_s)

    async def _propose(self):
        random = self._random
        who, proposal = self._next_call()
        self._proposals.append((who, proposal))
        for _ in range(3):
            admission = await self.propose(who, proposal, wait_s=0.3 * (random.random() < 0.3))
            if admission:
                self._world.outside.create_task(self._follow(admission.operation.id))
            if random.random() < (0.85 if admission else 0.4):
                return
            await asyncio.sleep(random.random() * 0.5)

    async def _read(self):
        arguments = {"name": self._random.choice(self._names), "amount": 10, "region": "eu"}
        proposal = Proposal(self._random.choice(["peek", "pop"]), arguments)
        await self._see_through(self._random.choice(_AGENTS), proposal)

    async def _routine(self):
        """By one agent or two, who mostly have no keys."""
        random = self._random
        agents = random.choice([_AGENTS[1:2], _AGENTS[:2]])
        arguments = {"name": random.choice(self._names), "amount": 10, "region": "eu"}
        undoable = None
        for each in random.choice(_ROUTINES):
            if self._world.chance.calm:
                return
            if each in TOOLS:
                key = f"routine-{random.getrandbits(32)}" if random.random() < 0.2 else None
                proposal = Proposal(each, arguments, key)
                operation = await self._see_through(random.choice(agents), proposal)
                undoable = operation if operation and TOOLS[each].undone_by else undoable
            elif undoable:
                await self.act(self._entitled(each, undoable), each, undoable, wait_s=0.5)

    async def _see_through(self, who, proposal):
        """Ask again when told to wait or left unanswered, and repeat on purpose when told how."""
        random, operation = self._random, None
        for _ in range(3):
            call = await self._proposing(who, proposal, random.choice([0, 0.1, 0.5, 0.5]))
            if call and call.refusal == "possible_duplicate" and random.random() < 0.6:
                proposal = replace(proposal, repeat_of=call.operation_id)
                continue
            if call and call.answer:
                if operation is None and random.random() < 0.3:
                    self._world.outside.create_task(self._follow(call.operation_id))
                operation = call.answer.operation
            if call and (call.refusal or operation.ending or random.random() < 0.3):
                break
            await asyncio.sleep(random.choice([0.05, 0.05, 0.3, 1.8]))
        return operation

    async def _follow(self, operation_id):
        """Step in while the operation is on the move, which is when races are run."""
        while self._random.random() < self._eagerness and not self._world.chance.calm:
            await asyncio.sleep(self._random.random() ** 2 * 0.7)
            operation = self._world.store.operation(operation_id)
            if operation is None or operation.ending:
                return
            await self._step_in(operation)

    async def _meddle(self):
        operations = self._world.store.operations(unresolved=self._random.random() < 0.6 or None)
        if operations:
            await self._step_in(self._random.choice(operations))

    def _next_call(self):
        random = self._random
        key = random.choice([None, f"key-{random.randrange(12)}"])
        if self._proposals and random.random() < 0.25:
            who, earlier = random.choice(self._proposals)
            who = random.choice([who, who, random.choice(_AGENTS)])
            key = random.choice([key, earlier.key])
            return who, Proposal(earlier.tool, earlier.arguments, key)
        arguments = {
            "name": random.choice(_AWKWARD_NAMES if random.random() < 0.1 else self._names),
            "amount": random.choice(_AMOUNTS),
            "region": random.choice(["eu", "us"]),
            **(random.choice(_AWKWARD_KEYS) if random.random() < 0.15 else {}),
        }
        return random.choice(_AGENTS), Proposal(random.choice(self._tools), arguments, key)

    def _choices(self, operation):
        choices = ["cancel", "resume", "resume", "repeat", "view"]
        is_between_steps = operation.open_step and operation.open_index > 0
        if operation.wait and operation.wait.on == "approval":
            choices += ["approve"] * 15 + ["reject"]
        if operation.approvals:
            choices += ["withdraw"] * 5
        if operation.may_have_effect and not operation.ending:
            choices += ["repeat", "resume", "close" if operation.handoff else "view"]
            choices += ["resolve"] * 6 if operation.open_step else ["revalidate"]
            choices += ["reject"] * (4 if is_between_steps else 1)
        if operation.state == "outcome_verified":
            choices += ["revalidate"] * 2
        if TOOLS[operation.tool].undone_by:
            choices += ["compensate"] * (1 + 2 * operation.may_have_effect)
        if operation.handoff:
            choices += ["accept"] * (12 if is_between_steps else 1)
        return choices

    async def _step_in(self, operation):
        """Mostly the right person doing what the operation calls for; sometimes anyone."""
        random = self._random
        action = random.choice(self._choices(operation))
        who = self._entitled(action, operation)
        if random.random() < 0.15:
            who = random.choice(list(ROLES))
        answer = await self.act(who, action, operation)
        if action in ("resolve", "compensate") and not answer and random.random() < 0.5:
            await asyncio.sleep(random.random() * 0.9)  # it may have been too early
            operation = self._world.store.operation(operation.id) or operation
            answer = await self.act(who, action, operation)
        if action in ("repeat", "compensate") and answer and not answer.replayed:
            self._world.outside.create_task(self._follow(answer.operation.id))
            operation, action = answer.operation, "approve"
            await self.act(self._entitled(action, operation), action, operation)
        if action == "approve" and random.random() < 0.3:
            await asyncio.sleep(random.random() * 0.1)
            action = random.choice(["approve", "withdraw"])
            await self.act(self._entitled(action, operation), action, operation)
        if action == "reject" and answer and not answer.ending:
            await asyncio.sleep(random.random() * 0.3)
            await self.act(ROOT, "resume", self._world.store.operation(answer.id) or answer)
        if action == "accept" and answer:
            await self.finish_by_hand(answer)

    async def finish_by_hand(self, accepted):
        """The agent knows nothing of it, and tries to go on."""
        operation = self._world.store.operation(accepted.id)
        if operation and self.operators.finish_by_hand(operation):
            await self.act(_proposer(operation), "resume", operation)
            await asyncio.sleep(0.2)
            await self.act(ROOT, "resolve", operation)

    def _entitled(self, action, operation):
        random, tenant = self._random, operation.tenant
        if action in ("approve", "reject", "withdraw"):
            return random.choice([("val", tenant), ("vic", tenant)] * 2 + [("ann", "acme")])
        if action in ("resolve", "close", "accept"):
            return random.choice([ROOT, ("opal", tenant)])
        proposer = _proposer(operation)
        return proposer if action == "repeat" else random.choice([proposer, ("opal", tenant)])

    async def act(self, who, action, operation, wait_s=0):
        if action == "repeat":
            arguments = json.loads(operation.manifest)["arguments"]
            proposal = Proposal(operation.tool, arguments, repeat_of=operation.id)
            return await self.propose(who, proposal, wait_s)
        request = partial(self._request(action, operation), operation_id=operation.id)
        if action == "resolve":
            await self.operators.think()
        return await self.ask(who, action, operation, request, wait_s)

    def _request(self, action, operation):
        random = self._random
        careless = self._careless and not self._world.chance.calm and random.random() < 0.3
        if action in ("approve", "reject"):
            return partial(
                operator_actions.approve,
                manifest_digest=f"sha256:{'0' * 64}" if careless else operation.manifest_digest,
                decision=action,
                expires_in=random.choice([150, 1000, 60_000]) if self._careless else 60_000,
            )
        if action in ("resolve", "close"):
            return self.operators.finding(operation, close=action == "close")
        if action == "compensate":
            return partial(
                operator_actions.compensate, reason=None, force=careless and random.random() < 0.5
            )
        if action in ("view", "withdraw"):
            return access.find if action == "view" else operator_actions.withdraw_approval
        return partial(
            getattr(operator_actions, action.replace("accept", "accept_handoff")), reason=None
        )

    async def recover(self):
        """After a restore: an operator releases the journal, and agents make their calls again."""
        random, outside = self._random, self._world.outside
        await asyncio.sleep(random.uniform(0.3, 1.2))
        await self.release()
        calls = [e for e in self._world.past.calls if e.action == "propose"][-8:]
        for call in random.sample(calls, min(len(calls), 4)):
            key = random.choice([call.about.key] * 2 + [f"again-{call.id}"])
            outside.create_task(self._see_through(call.who, replace(call.about, key=key)))
            await asyncio.sleep(random.random() * 0.3)
            outside.create_task(self._meddle())
        await asyncio.sleep(0.5)

    async def release(self):
        def request(runtime, caller):
            return upkeep.release(
                runtime.journal,
                runtime.setup.credentials(),
                actor_of(caller),
                "the ledger",
                _CAUTION_MS,
            )

        for _ in range(50):
            call = await self.call(ROOT, "release", None, request)
            if call and call.refusal in (None, "wrong_state"):
                return
            await asyncio.sleep(0.2)

    async def _halt(self):
        random = self._random
        who = random.choice([ROOT, ROOT, ("opal", "acme"), ("opal", "globex")])
        scopes = [{}, {"service": "bank"}, {"tool": random.choice(self._tools)}]
        scope = random.choice([*scopes, {"subject": random.choice(["bot", "ann", "val"])}])
        expires = self._world.weather.settings and random.random() < 0.7
        halt = await self.halt(who, random.randint(100, 4000) if expires else None, **scope)
        if halt and random.random() < (0.2 if expires else 0.7):
            await asyncio.sleep(random.random())
            await self.lift(halt["id"])

    async def halt(self, who, lifetime_ms=None, **scope):
        request = partial(controls.halt, reason="drill", expires_in=lifetime_ms, **scope)
        return await self.ask(who, "halt", scope, request)

    async def lift(self, halt_id):
        await self.ask(ROOT, "unhalt", halt_id, partial(controls.unhalt, halt_id=halt_id))


def _proposer(operation):
    return operation.proposer.subject, operation.proposer.tenant
