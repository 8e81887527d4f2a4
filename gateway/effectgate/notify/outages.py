"""Tells a receiver of an outage as a whole, in place of each handoff that it causes.

A receiver is told when a service's outage begins and when it ends. Failing sends and failing checks
that overlap are one outage. Each message has counts that are read as it is delivered, so it covers
every handoff that was recorded before it. In case the end never comes, a handoff that is left out
also sets a reminder.
"""

import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

from effectgate.config.schema.notify import Receiver
from effectgate.identity.principal import EVERY_TENANT
from effectgate.runtime.runtime import Runtime
from effectgate_journal.commands.outbox import Pending
from effectgate_journal.commands.status import TakeSurvey
from effectgate_journal.model import events
from effectgate_journal.model.states import State

Phase: TypeAlias = Literal["began", "continues", "ended"]

_HOLD_BACK_MS = 4000
"""How long a handoff waits to see whether the failure that caused it is the start of an outage."""
_REMINDER_MS = 3_600_000
_MOST_EVENTS_SEARCHED = 50_000

_UNSURE = (State.OUTCOME_UNKNOWN, State.APPLIED_UNVERIFIED)
_REMEDIES = {
    "outcome_unknown": (
        "check the target, then run `effectgate resolve {} --finding FINDING --evidence TEXT`"
    ),
    "retries_exhausted": "run `effectgate resume {}`",
    "partially_applied": "run `effectgate resume {}`",
    "unverified": "run `effectgate revalidate {}`",
}


@dataclass(frozen=True, slots=True)
class Report:
    """How a service stands now, within one receiver's tenant."""

    service: str
    phase: Phase
    ongoing: bool
    queued: int
    unknown: int
    checking: int
    """Those that the gateway is still looking up or probing, even if it has handed them off."""
    still_looking: int
    """The handoffs among those."""
    handoffs: Counter[str]
    """The other handoffs that nobody has accepted, by their reasons."""

    @property
    def is_worth_sending(self) -> bool:
        """A reminder is not, if the message at the outage's end has said all that there is."""
        is_owed = self.still_looking or (self.ongoing and self.handoffs)
        return self.phase != "continues" or bool(is_owed)

    @property
    def data(self) -> dict[str, object]:
        names = ("phase", "ongoing", "queued", "unknown", "checking")
        return {name: getattr(self, name) for name in names} | {"handed_off": self.handoffs.total()}


def is_left_out(receiver: Receiver, event: events.Event) -> bool:
    """Whether the event is part of an outage that has been announced to this receiver."""
    match event:
        case events.HandedOff():
            return event.outage == "known" and "outage" in receiver.events
        case events.OutageBegan(already_for=scope) | events.OutageEnded(still_for=scope):
            return _affects(scope, receiver)
    return False


def is_held_back(receiver: Receiver, event: events.Event) -> bool:
    is_possible = isinstance(event, events.HandedOff) and event.outage == "possible"
    return is_possible and "outage" in receiver.events


async def as_pending(
    runtime: Runtime, receiver: Receiver, wanted: list[events.StoredEvent]
) -> tuple[Pending, ...]:
    """What is to be delivered for these events, and when."""
    ids = {e.operation_id for e in wanted if e.operation_id and is_left_out(receiver, e.event)}
    services = await runtime.journal.read.services_of(ids) if ids else {}
    pending = []
    for each in wanted:
        if is_held_back(receiver, each.event):
            pending.append(Pending(each.seq, each.at_ms, due_ms=each.at_ms + _HOLD_BACK_MS))
        elif not is_left_out(receiver, each.event):
            pending.append(Pending(each.seq, each.at_ms))
        elif isinstance(each.event, events.OutageBegan):
            pending.append(reminder(each, each.event.service))
        elif service := services.get(each.operation_id or ""):
            pending.append(reminder(each, service))
    return tuple(pending)


def reminder(stored: events.StoredEvent, service: str) -> Pending:
    due_ms = stored.at_ms + _REMINDER_MS
    return Pending(stored.seq, due_ms, due_ms=due_ms, reminds_of=service)


async def began_just_after(runtime: Runtime, handoff: events.StoredEvent, service: str) -> bool:
    """Whether a handoff that was held back has turned out to be part of an outage."""
    found = await runtime.journal.read.outages_begun(
        handoff.seq, handoff.seq + _MOST_EVENTS_SEARCHED, handoff.at_ms + _HOLD_BACK_MS
    )
    return any(
        isinstance(each.event, events.OutageBegan)
        and each.event.service == service
        and each.tenant in (None, handoff.tenant)
        for each in found
    )


async def report(
    runtime: Runtime, receiver: Receiver, pending: Pending, event: events.Event
) -> Report | None:
    """None if the delivery is not about an outage."""
    if pending.reminds_of and "outage" in receiver.events:
        return await _report(runtime, receiver, pending.reminds_of, "continues")
    if isinstance(event, events.OutageBegan):
        return await _report(runtime, receiver, event.service, "began")
    if isinstance(event, events.OutageEnded):
        return await _report(runtime, receiver, event.service, "ended")
    return None


async def _report(runtime: Runtime, receiver: Receiver, service: str, phase: Phase) -> Report:
    tenant = None if receiver.tenant == EVERY_TENANT else receiver.tenant
    uses = [each for each in (await runtime.commit(TakeSurvey())).services if each.name == service]
    # These are read last, so that an operation that is handed off meanwhile is counted as such.
    needs = [each for each in await runtime.journal.read.needs(tenant) if each.service == service]
    with_people = {each.operation_id for each in needs if each.kind != "still_looking"}
    theirs = [e for use in uses for e in use.unsettled if tenant in (None, e.tenant)]
    return Report(
        service,
        phase,
        ongoing=any(_affects(use.traffic.outage_for, receiver) for use in uses),
        queued=sum(each.queued for each in theirs),
        unknown=sum(each.state is State.OUTCOME_UNKNOWN for each in theirs),
        checking=sum(each.state in _UNSURE and each.id not in with_people for each in theirs),
        still_looking=sum(each.kind == "still_looking" for each in needs),
        handoffs=Counter(each.code or "" for each in needs if each.kind == "handoff"),
    )


def _affects(scope: str | None, receiver: Receiver) -> bool:
    if receiver.tenant == EVERY_TENANT:
        return scope is not None
    return scope in (EVERY_TENANT, receiver.tenant)


def text(made: Report, stored: events.StoredEvent) -> str:
    counts = (
        f"Now {made.queued} queued, {made.unknown} with an unknown outcome, "
        f"{made.checking} still being checked, and {made.handoffs.total()} handed to a person."
    )
    return " ".join([*_news(made, stored), counts, *_advice(made)])


def _news(made: Report, stored: events.StoredEvent) -> Iterator[str]:
    if made.phase == "continues":
        yield f"Outage continues: service {made.service} still cannot be reached."
    elif isinstance(stored.event, events.OutageBegan):
        whose = f" for tenant {stored.tenant}" if stored.tenant else ""
        if stored.event.of == "sends":
            yield f"Outage: service {made.service} keeps failing{whose}."
            yield "Its calls wait in a queue, and go out by themselves when it recovers."
        else:
            yield f"Outage: the lookups or probes of service {made.service} cannot be reached."
            yield "The gateway keeps trying them."
        yield "Its handoffs are counted here and when it ends, and not announced one by one."
        yield from [] if made.ongoing else ["This message is late, and the outage has ended."]
    else:
        yield f"Outage over: service {made.service} is no longer held up."
        yield from ["Another outage has begun since."] if made.ongoing else []


def _advice(made: Report) -> Iterator[str]:
    if made.phase != "ended" and made.still_looking:
        yield "If the target is healthy, check the credentials and paths of its lookups and probes."
        if not made.handoffs:
            return
    if not made.handoffs:
        yield f"Nobody has to do anything{'' if made.phase == 'ended' else ' in the gateway yet'}."
        if made.checking and made.phase == "ended":
            yield "If the gateway cannot settle one that it is checking, it will hand that off."
        return
    service = f"--service {shlex.quote(made.service)}"
    yield "An operator has to deal with the handoffs."
    yield f"To list them: `effectgate ops {service} --handed-off`."
    for code, count in made.handoffs.most_common() if made.phase == "ended" else ():
        if remedy := _REMEDIES.get(code):
            picked = f"{service} --handed-off --reason-code {code}"
            yield f"For the {count} with {code}, {remedy.format(picked)}."
