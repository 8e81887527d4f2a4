"""The target: its own ledger of effects, and a record of every request that was meant for it.

It misbehaves in every way but one. It keeps what the configuration declares of it: it remembers a
key for the stated time, and nothing lands or shows up later than `absent_after`.
"""

import asyncio
import json
from dataclasses import dataclass
from urllib.parse import unquote

from effectgate_adapters import Outcome, Reply
from effectgate_adapters.http.reply import read_reply
from effectgate_adapters.http.request import HttpRequest
from tests.simulation.configs import ABSENT_AFTER_MS, DEDUPLICATION_MS, TOOLS

_LATEST_S = ABSENT_AFTER_MS / 1000 * 0.45
"""For a commit past its deadline, and again for a read to show it."""
_REFUSALS = {"throttled": 429, "rejected": 400}


@dataclass
class Request:
    gateway: str
    variant: str
    seq: int
    """The journal's last event when it was handed to the adapter."""
    at_ms: int
    target: str
    account: str
    http: HttpRequest
    operation: str
    tool: str
    step: str
    harmless: bool = False
    """The gateway was given proof that it did nothing."""
    answered: bool = False
    acknowledged: bool = False
    stalled: bool = False
    """Its process froze after the last lease check, which nothing can guard against."""


@dataclass
class Effect:
    request: Request
    amount: int
    lands_s: float
    shows_s: float


@dataclass
class Reading:
    purpose: str
    operation: str
    step: str
    account: str
    seq: int
    at_ms: int
    amounts: list[int]


class Target:
    def __init__(self, clock, chance):
        self._clock, self._chance = clock, chance
        self.requests, self.effects, self.readings = [], [], []
        self._keys = {}

    def effects_of(self, operation, step):
        """Those still to land too."""
        wanted = (operation, step)
        return [e for e in self.effects if (e.request.operation, e.request.step) == wanted]

    def receive(self, request, timeout_s):
        """The reply, and how long it takes."""
        strikes, after_s = self._chance.strikes, self._chance.latency_s()
        if strikes("connection refused"):
            return Reply(Outcome.NOT_SENT, "connection refused"), after_s
        if strikes("request lost"):
            return None, timeout_s
        for fault, status in _REFUSALS.items():
            if strikes(fault):
                return _http(status, {"error": fault}), after_s
        if strikes("error before the commit"):
            return _http(500, {}), after_s
        if request.tool == "peek" or strikes("false success"):
            return _http(200, {"id": "none"}), after_s
        effect = self._apply(request, timeout_s)
        if effect.lands_s > self._clock.now_s:
            return (None, timeout_s) if effect.request is request else (_http(409, {}), after_s)
        if strikes("reply lost"):
            return Reply(Outcome.UNKNOWN, "connection reset"), after_s
        if strikes("reply garbled"):
            return read_reply("POST", 200, [(b"content-type", b"application/json")], b"{"), after_s
        status = 502 if strikes("error after the commit") else 200
        return _http(status, {"id": request.step}), self._chance.delay_s("reply late", 0.6)

    def _apply(self, request, timeout_s):
        chance, now_s = self._chance, self._clock.now_s
        key = dict(request.http.headers)["Idempotency-Key"]
        if TOOLS[request.tool].steps[request.step] == "within":
            until_s, first = self._keys.get(key, (0, None))
            if now_s < until_s:
                return first
        late = chance.strikes("late commit")
        lands_s = now_s + late * chance.random.uniform(0, timeout_s + _LATEST_S)
        lag_s = chance.strikes("lagging reads") * chance.random.uniform(0, _LATEST_S)
        amount = json.loads(request.http.body)["arguments"]["amount"]
        effect = Effect(request, amount + chance.strikes("wrong effect"), lands_s, lands_s + lag_s)
        self.effects.append(effect)
        self._keys[key] = (now_s + DEDUPLICATION_MS / 1000, effect)
        return effect

    def read(self, http, account, seq):
        chance = self._chance
        if chance.strikes("read fails"):
            return chance.random.choice([None, _http(503, {"data": []}), _http(200, {})]), 0.01
        _, purpose, step = http.path.split("/")
        operation = unquote(dict(http.query)["reference"])
        effects = self.effects_of(operation, step)
        amounts = [each.amount for each in effects if each.shows_s <= self._clock.now_s]
        at_ms = self._clock.now_ms
        self.readings.append(Reading(purpose, operation, step, account, seq, at_ms, amounts))
        return _http(200, {"data": [{"amount": each} for each in amounts]}), chance.latency_s()


def _http(status, body):
    headers = [(b"content-type", b"application/json")]
    return read_reply("POST", status, headers, json.dumps(body).encode())


class Wire:
    """A replica's adapter for one declared target."""

    def __init__(self, gateway, declared):
        self._gateway, self._world, self._declared = gateway, gateway.world, declared

    async def send(self, http, *, timeout_s):
        gateway, world, declared = self._gateway, self._world, self._declared
        if http.method == "GET":
            answer = world.target.read(http, declared.account, world.store.tip)
            return await self._await(*answer, timeout_s)
        operation = unquote(dict(http.query)["reference"])
        tool, step = http.path.split("/")[2:4]
        when = (gateway.name, gateway.variant, world.store.tip, world.clock.now_ms)
        request = Request(*when, declared.name, declared.account, http, operation, tool, step)
        world.target.requests.append(request)
        if world.chance.strikes("stall before the socket") and gateway.stall():
            request.stalled = True
            await asyncio.sleep(0)
        reply = await self._await(*world.target.receive(request, timeout_s), timeout_s)
        status = reply.response and reply.response["status"]
        request.harmless = reply.detail == "connection refused" or status in _REFUSALS.values()
        request.answered = request.harmless or status not in (None, 502)
        request.acknowledged = status == 200
        return reply

    async def _await(self, reply, after_s, timeout_s):
        await self._gateway.boundary()
        if reply is None or after_s >= timeout_s:
            reply, after_s = Reply(Outcome.UNKNOWN, "timed out"), timeout_s
        await asyncio.sleep(after_s)
        await self._gateway.boundary()
        return reply

    def secrets(self):
        return frozenset()

    async def close(self):
        pass
