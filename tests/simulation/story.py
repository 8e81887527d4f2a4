"""What happened in a run, arranged for checking: raw events beside what the target really saw."""

import json
from collections import defaultdict
from dataclasses import dataclass, field

from effectgate_journal import history, queries
from tests.simulation.configs import TOOLS
from tests.simulation.database import Event
from tests.simulation.target import Effect, Request

NOTHING_APPLIED = ("failed", "denied", "cancelled")
ENDED = (*NOTHING_APPLIED, "outcome_verified", "answered", "closed_unverified")


@dataclass
class Life:
    """One operation."""

    id: str
    proposed: dict
    manifest: dict
    events: list[Event] = field(default_factory=list)
    requests: list[Request] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)

    def __post_init__(self):
        self.tenant, self.subject = self.proposed["tenant"], self.proposed["proposer"]["subject"]
        self.tool, self.arguments = self.manifest["tool"], self.manifest["arguments"]
        self.service = TOOLS[self.tool].service
        self.predecessor = self.proposed.get("repeat_of") or self.proposed.get("compensates")

    def of(self, *types, before=float("inf")):
        return [each for each in self.events if each.type in types and each.seq < before]

    @property
    def is_beyond_promise(self):
        """A process froze on the way to its socket."""
        return any(each.stalled for each in self.requests)

    @property
    def end(self):
        return next((each for each in self.events if each.state in ENDED), None)


class Story:
    def __init__(self, world):
        store, target = world.store, world.target
        self.events, self.torn = list(store.events), list(store.torn)
        self.events_at_the_end = store.events_after(0)
        self.requests, self.readings = list(target.requests), list(target.readings)
        self.asked, self.calls, self.shared = list(world.asked), list(world.calls), world.shared
        self.stored = {each.id: each for each in store.operations()}
        self._typed_events = [event for event, _ in queries.all_events(store.connection)]
        self.lives, self._by_type = {}, defaultdict(list)
        for event in self.events:
            self._by_type[event.type].append(event)
            if event.type == "proposed":
                proposed = event.data["operation"]
                life = Life(event.operation, proposed, json.loads(proposed["manifest"]))
                self.lives[life.id] = life
            if event.operation in self.lives:
                self.lives[event.operation].events.append(event)
        for life in self.lives.values():
            life.requests = [each for each in self.requests if each.operation == life.id]
            life.effects = [each for each in target.effects if each.request.operation == life.id]
        self._gateways = {each.seq: each.data["name"] for each in self.of("replica_joined")}

    def of(self, event_type):
        return self._by_type[event_type]

    def rebuilt(self, operation_id):
        return history.rebuild(e for e in self._typed_events if e.operation_id == operation_id)

    def attempt_behind(self, request):
        """The last attempt that the sender had committed for that step."""
        life = self.lives.get(request.operation)
        attempts = life.of("attempt_started", before=request.seq + 1) if life else []
        for event in reversed(attempts):
            sender = self._gateways[event.data["attempt"]["replica"]]
            if (sender, event.data["step"]) == (request.gateway, request.step):
                return event
        return None

    def sends(self):
        """Each request that had an attempt, with it and its operation."""
        for request in self.requests:
            if attempt := self.attempt_behind(request):
                yield self.lives[request.operation], attempt, request

    def lines(self):
        """Everything, in order of time."""
        told = [(e.at_ms, e.seq, " ".join(map(str, e[2:]))) for e in self.events]
        told += [(e.at_ms, e.seq + 0.5, repr(e)) for e in (*self.requests, *self.readings)]
        told += [
            (e.at_ms, 0, f"{e.who} asks {e.gateway}: {e.action} {_name(e.about)}: {_answer(e)}")
            for e in self.calls
        ]
        return [f"{at_ms % 1_000_000:6} {line}" for at_ms, _, line in sorted(told)]


def _name(about):
    return getattr(about, "id", about)


def _answer(call):
    return call.refusal or _name(getattr(call.answer, "operation", call.answer)) or "no answer"
