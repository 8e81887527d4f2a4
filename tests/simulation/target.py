"""The target: its own ledger of effects, and a record of every request that was meant for it.

It misbehaves in every way but one. It keeps what the configuration declares of it: it remembers a
key for the stated time, and nothing lands or shows up later than `absent_after`. Where a step
declares no `absent_after`, an effect may land after the timeout, and is then marked as overdue.
"""

import asyncio
import json
from dataclasses import dataclass, replace
from functools import cached_property
from urllib.parse import unquote

from effectgate_adapters import Outcome, Reply
from effectgate_adapters.kinds.http.reply import read_reply
from effectgate_adapters.kinds.http.request import HttpRequest
from tests.simulation import configs, questions
from tests.simulation.configs import TOOLS
from tests.simulation.tokens import Tokens

_LATEST_MS = int(configs.ABSENT_AFTER_MS * 0.45)
"""For a commit past its deadline, and again for a read to show it."""
_REFUSALS = {"throttled": 429, "rejected": 400}
_ERRORS = {"error before the commit": 500, "conflict before the commit": 409}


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
    lands_by_ms: int
    """When it can no longer take effect, going by what its step declares."""
    harmless: bool = False
    """The gateway was given proof that it did nothing."""
    answered: bool = False
    acknowledged: bool = False
    errored: bool = False
    """The target itself answered with an error, so it does no more."""
    stalled: bool = False
    """Its process froze after the last lease check, which nothing can guard against."""
    failure: str | None = None
    """`down` or `failing`, if the target failed it."""
    detail: str = ""
    exchange: questions.Exchange | None = None

    @cached_property
    def body(self):
        return json.loads(self.http.body)

    @property
    def resource(self):
        return self.body["tenant"], self.body["arguments"]["name"]


@dataclass
class Effect:
    request: Request
    amount: int
    lands_ms: int
    shows_ms: int
    by_hand: bool = False

    @property
    def is_overdue(self):
        return self.lands_ms > self.request.lands_by_ms


@dataclass
class Reading:
    purpose: str
    operation: str
    step: str
    account: str
    seq: int
    at_ms: int
    amounts: list[int] | None
    """None if the read failed."""
    arrived_ms: int | None = None
    """When the gateway had the answer, if it ever did."""
    failure: str | None = None


class Target:
    def __init__(self, clock, chance, outages):
        self._clock, self._chance, self.outages = clock, chance, list(outages)
        self.requests, self.effects, self.readings = [], [], []
        self._keys = {}
        self._lapsed = set()
        """The operations whose precondition has stopped holding."""

    def effects_of(self, operation, step):
        """Those still to land too."""
        wanted = (operation, step)
        return [e for e in self.effects if (e.request.operation, e.request.step) == wanted]

    def shown(self, effects):
        return [each for each in effects if each.shows_ms <= self._clock.now_ms]

    def do_by_hand(self, operation, step):
        """A later step of an operation whose first step has applied."""
        first, now_ms = self._last_request(operation), self._clock.now_ms
        request = replace(first, step=step, at_ms=now_ms, lands_by_ms=now_ms)
        amount = first.body["arguments"]["amount"]
        self.effects.append(Effect(request, amount, now_ms, now_ms, by_hand=True))

    def _last_request(self, operation):
        return next((e for e in reversed(self.requests) if e.operation == operation), None)

    def _outage(self, writer=None):
        outage = next((e for e in self.outages if e.hits(self._clock.now_s, writer)), None)
        if outage:
            self._chance.struck.update([f"outage: {outage.kind}", f"outage of {outage.scope}"])
        return outage

    def receive(self, request, timeout_s):
        """The reply, and how long it takes."""
        strikes, after_s = self._chance.strikes, self._chance.latency_s()
        if TOOLS[request.tool].has_pre_read and strikes("precondition lapses"):
            self._lapsed.add(request.operation)
        if outage := self._outage(request.body["tenant"]):
            return _reply_in(outage), after_s
        if strikes("connection refused"):
            return Reply(Outcome.NOT_SENT, "connection refused"), after_s
        if strikes("request lost"):
            return None, timeout_s
        for fault, status in (_REFUSALS | _ERRORS).items():
            if strikes(fault):
                return _http(status, {"error": fault}), after_s
        if request.tool == "peek" or strikes("false success"):
            return _http(200, {"id": "none"}), after_s
        is_busy = strikes("busy but at work")
        effect = self._apply(request, timeout_s, late=is_busy or strikes("late commit"))
        if effect.lands_ms > self._clock.now_ms:
            if effect.request is not request:
                return _http(409, {}), after_s
            return (_http(503, {}), after_s) if is_busy else (None, timeout_s)
        if strikes("reply lost"):
            return Reply(Outcome.UNKNOWN, "connection reset"), after_s
        if strikes("reply garbled"):
            return _reply(200, b"{"), after_s
        if strikes("conflict after the commit"):
            return _http(409, {}), after_s
        status = 502 if strikes("error after the commit") else 200
        return _http(status, {"id": request.step}), self._chance.delay_s("reply late", 0.6)

    def _apply(self, request, timeout_s, late):
        chance, now_ms = self._chance, self._clock.now_ms
        key = dict(request.http.headers)["Idempotency-Key"]
        if TOOLS[request.tool].steps[request.step] == "within":
            until_ms, first = self._keys.get(key, (0, None))
            if now_ms < until_ms:
                return first
        lands_ms = now_ms + late * int(chance.random.uniform(0, timeout_s * 1000 + _LATEST_MS))
        lag_ms = chance.strikes("lagging reads") * chance.random.randrange(_LATEST_MS)
        amount = request.body["arguments"]["amount"] + chance.strikes("wrong effect")
        effect = Effect(request, amount, lands_ms, lands_ms + lag_ms)
        self.effects.append(effect)
        self._keys[key] = (now_ms + configs.DEDUPLICATION_MS, effect)
        return effect

    def has_an_empty_page_for(self, http):
        """A paged lookup finds what there is only on its second page."""
        is_up = not any(each.hits(self._clock.now_s, None) for each in self.outages)
        return is_up and ("after", "start") in http.query

    def read(self, http, account, seq):
        """The record of it, the reply, and how long that takes."""
        chance = self._chance
        _, purpose, step = http.path.split("/")
        operation = unquote(dict(http.query)["reference"])
        reading = Reading(purpose, operation, step, account, seq, self._clock.now_ms, None)
        self.readings.append(reading)
        if outage := self._outage():
            return reading, _reply_in(outage), chance.latency_s()
        if chance.strikes("read fails"):
            failure = chance.random.choice([None, _http(503, {"data": []}), _http(200, {})])
            return reading, failure, 0.01
        reading.amounts = [each.amount for each in self._found(purpose, operation, step)]
        data = [{"amount": each} for each in reading.amounts]
        reply = _http(200, {"data": data, "allowed": operation not in self._lapsed})
        if purpose == "before" and operation in self._lapsed:
            reading.amounts = None
        return reading, reply, chance.delay_s("slow read", configs.TIMEOUT_MS / 1000)

    def _found(self, purpose, operation, step):
        request = self._last_request(operation)
        if purpose != "probe" or request is None or not (sets := TOOLS[request.tool].sets):
            return self.shown(self.effects_of(operation, step))
        writes = [
            each
            for each in self.shown(self.effects)
            if (TOOLS[each.request.tool].sets, each.request.resource) == (sets, request.resource)
        ]
        latest = sorted(writes, key=lambda each: each.lands_ms)[-1:]
        return [each for each in latest if each.request.tool == request.tool]


def _reply_in(outage):
    if outage.kind == "refused connections":
        return Reply(Outcome.NOT_SENT, "connection refused")
    if outage.kind == "hangs":
        return None
    return _http(500 if outage.kind == "500" else 503, {"error": outage.kind})


def _failure(reply):
    if reply.detail == "connection refused" or reply.http_status == 503:
        return "down"
    is_silent = reply.detail in ("timed out", "connection reset")
    return "failing" if is_silent or reply.http_status in (500, 502) else None


def _http(status, body):
    return _reply(status, json.dumps(body).encode())


def _reply(status, raw):
    headers = [(b"content-type", b"application/json")]
    return read_reply("POST", status, headers, raw, holds_credential=lambda _: False)


class Wire:
    """A replica's adapter for one declared target."""

    def __init__(self, gateway, declared):
        self._gateway, self._world, self._declared = gateway, gateway.world, declared
        self.tokens = Tokens(gateway, declared) if gateway.world.weather.needs_tokens else None

    async def send(self, http, *, timeout_s, token=None):
        assert (token is None) == (self.tokens is None), "a request has no token fetched for it"
        gateway, world, declared = self._gateway, self._world, self._declared
        if http.method == "GET" and world.target.has_an_empty_page_for(http):
            return await self._await(_http(200, {"data": [], "next": "more"}), 0.001, timeout_s)
        if http.method == "GET":
            reading, *answer = world.target.read(http, declared.account, world.store.tip)
            reply = await self._await(*answer, timeout_s)
            reading.arrived_ms = world.clock.now_ms if reply.response else None
            reading.failure = _failure(reply)
            return reply
        operation = unquote(dict(http.query)["reference"])
        tool, step = http.path.split("/")[2:4]
        when = (gateway.name, gateway.variant, world.store.tip, world.clock.now_ms)
        lands_by_ms = world.clock.now_ms + int(timeout_s * 1000) + TOOLS[tool].absent_after_ms(step)
        where = (declared.name, declared.account, http)
        request = Request(*when, *where, operation, tool, step, lands_by_ms)
        world.target.requests.append(request)
        if world.chance.strikes("stall before the socket") and gateway.stall():
            request.stalled = True
            await asyncio.sleep(0)
        asked_s = world.clock.now_s
        may_go_on = await questions.may_go_on(gateway, request)
        timeout_s = max(timeout_s - (world.clock.now_s - asked_s), 0)
        refusal = _http(_REFUSALS["rejected"], {"error": "no answer"}), 0.001
        answer = world.target.receive(request, timeout_s) if may_go_on else refusal
        reply = await self._await(*answer, timeout_s)
        status = reply.response and reply.response["status"]
        request.harmless = reply.detail == "connection refused" or status in _REFUSALS.values()
        if status == 503 and TOOLS[tool].has_retry_when:
            request.harmless = reply.response["body"] == {"error": "maintenance"}
        request.failure, request.detail = _failure(reply), reply.detail
        request.answered = request.harmless or status not in (None, 502, 503)
        request.acknowledged, request.errored = status == 200, status == 409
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
