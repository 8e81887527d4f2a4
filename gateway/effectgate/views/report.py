"""Computes the outcome report. Late, handed-off and exhausted work counts in every rate."""

from array import array
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import ceil
from typing import TypeVar

from effectgate import wire
from effectgate.engine import access
from effectgate.identity import Principal
from effectgate.runtime.runtime import Runtime
from effectgate.views import documents
from effectgate_journal import reads
from effectgate_journal.model.limits import MICROS, from_micros, micros
from effectgate_journal.model.operation import Operation
from effectgate_journal.model.states import State
from effectgate_journal.model.tasks import Task, Use
from effectgate_journal.reads import Page

T = TypeVar("T", Operation, Task)

_PAGE = 200
_UNREADABLE = ("malformed_request", "too_large")


@dataclass(frozen=True, slots=True)
class Period:
    since_ms: int
    until_ms: int


@dataclass(slots=True)
class _Tally:
    states: Counter[str] = field(default_factory=Counter)
    refused: Counter[str] = field(default_factory=Counter)
    handed_off: int = 0
    with_effect: int = 0
    evidenced: int = 0
    cost_micros: int = 0
    hides_cost: bool = False
    verdicts_ms: "array[int]" = field(default_factory=lambda: array("q"))
    working_ms: "array[int]" = field(default_factory=lambda: array("q"))

    def add(self, runtime: Runtime, op: Operation, course: reads.Course) -> None:
        if op.state is State.DENIED and op.owner is None:
            self.refused["denied"] += 1
        elif op.kind == "mutation" and not op.hinted_read:
            self.states[op.state.value] += 1
            self.handed_off += course.handed_off
            if course.verdict_ms is not None:
                self.verdicts_ms.append(course.verdict_ms - op.created_ms)
                self.working_ms.append(self.verdicts_ms[-1] - course.approval_wait_ms)
            if op.may_have_effect:
                self.with_effect += 1
                self.evidenced += _is_evidenced(op)
                self.cost_micros += micros(op.cost)
                self.hides_cost = self.hides_cost or documents.hides_cost(runtime.setup.config, op)


async def report(
    runtime: Runtime, caller: Principal, period: Period, tenant: str | None, service: str | None
) -> wire.Report:
    access.require_role(caller, "approver", "operator", "auditor")
    tenant = access.tenant_meant(caller, tenant)
    wanted, tally = reads.Filter(tenant, service=service), _Tally()
    async for page in _begun_in(runtime, period, partial(runtime.journal.read.operations, wanted)):
        numbers = [each.number for each in page]
        courses = await runtime.journal.read.courses(numbers)
        for each in page:
            tally.add(runtime, each, courses[each.number])
    tally.refused += await _refusals(runtime, period, tenant, service)
    tasks, used = await _tasks(runtime, period, tenant)
    verified, accepted = tally.states[State.OUTCOME_VERIFIED], tasks["accepted"]
    cost_per_verified = _per(tally.cost_micros, verified * MICROS)
    return {
        "since": documents.timestamp(period.since_ms),
        "until": documents.timestamp(period.until_ms),
        "tenant": tenant,
        "service": service,
        "operations": {
            "registered": tally.states.total(),
            "verified": verified,
            "rate": _per(verified, tally.states.total()),
            "handed_off": tally.handed_off,
            "by_state": dict(tally.states),
        },
        "tasks": {
            "registered": tasks.total(),
            "accepted": accepted,
            "rate": _per(accepted, tasks.total()),
            "by_state": dict(tasks),
        },
        "intake_failures": {"count": tally.refused.total(), "by_code": dict(tally.refused)},
        "unresolved_age": _spread(await _ages_ms(runtime, replace(wanted, unresolved=True))),
        "evidence": {
            "operations": tally.with_effect,
            "complete": tally.evidenced,
            "rate": _per(tally.evidenced, tally.with_effect),
        },
        "time_to_verdict": _spread(tally.verdicts_ms),
        "time_to_verdict_without_approval_waits": _spread(tally.working_ms),
        "cost": {
            "total": None if tally.hides_cost else from_micros(tally.cost_micros),
            "per_verified": None if tally.hides_cost else cost_per_verified,
            "tokens": used.tokens,
            "tokens_per_accepted_task": _per(used.tokens, accepted),
            "spend": from_micros(used.spend_micros),
            "spend_per_accepted_task": _per(used.spend_micros, accepted * MICROS),
        },
    }


async def _begun_in(
    runtime: Runtime, period: Period, newest: Callable[..., Awaitable[Page[T]]]
) -> AsyncIterator[list[T]]:
    before = None
    while page := (await newest(before, _PAGE)).items:
        yield [each for each in page if period.since_ms <= each.created_ms <= period.until_ms]
        if page[-1].created_ms < period.since_ms:
            return
        before = page[-1].number


async def _ages_ms(runtime: Runtime, wanted: reads.Filter) -> list[int]:
    now_ms = runtime.now_ms()
    pages = _begun_in(runtime, Period(0, now_ms), partial(runtime.journal.read.operations, wanted))
    return [now_ms - op.created_ms async for page in pages for op in page if op.kind == "mutation"]


async def _tasks(runtime: Runtime, period: Period, tenant: str | None) -> tuple[Counter[str], Use]:
    states, used = Counter[str](), Use()
    newest = partial(runtime.journal.read.tasks, {"tenant": tenant})
    async for page in _begun_in(runtime, period, newest):
        for each in page:
            states[each.state] += 1
            used = used.plus(each.used)
    return states, used


async def _refusals(
    runtime: Runtime, period: Period, tenant: str | None, service: str | None
) -> Counter[str]:
    codes, tools = Counter[str](), runtime.setup.config.tools
    below: int | None = 2**62
    while below is not None:
        found, below = await runtime.journal.read.refusals(
            tenant, period.since_ms, period.until_ms, below
        )
        for each in found:
            tool = tools.get(each.tool or "")
            # A refusal that names no tool was not of a call, unless the body was unreadable.
            is_call = each.tool is not None or each.reason.code in _UNREADABLE
            if is_call and (service is None or (tool and tool.plan.service == service)):
                codes[each.reason.code] += 1
    return codes


def _is_evidenced(op: Operation) -> bool:
    latest = op.probes[-len(op.probe_names) :]
    probed = bool(latest) and all(each.verdict != "inconclusive" for each in latest)
    return probed and all(step.applied_by in ("reply", "lookup") for step in op.steps)


def _per(amount: int, count: int) -> float | None:
    return amount / count if count else None


def _spread(durations_ms: Sequence[int]) -> wire.Spread:
    ordered = sorted(durations_ms)

    def at(share: float) -> float | None:
        return ordered[ceil(share * len(ordered)) - 1] / 1000 if ordered else None

    return {"count": len(ordered), "p50_s": at(0.5), "p95_s": at(0.95), "max_s": at(1)}
