"""`/metrics`: this process's counters, and gauges read from the journal at each scrape.

It answers while the journal is down, so a monitor can tell a lost journal from a lost gateway.
"""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily

from effectgate.durations import format_duration
from effectgate.engine import access
from effectgate.identity import Principal
from effectgate.identity.principal import EVERY_TENANT
from effectgate.runtime.runtime import Runtime
from effectgate.telemetry.instruments import REGISTRY
from effectgate.views import service_documents
from effectgate_journal import reads
from effectgate_journal.commands import outbox
from effectgate_journal.commands.status import ServiceUse, TakeSurvey
from effectgate_journal.errors import JournalUnavailable, Refused
from effectgate_journal.model.halts import Halt

_OF_VALUES = ("service", "measure", "per", "by")
_GAUGES = {
    "journal_up": ("1 if this replica could write to the journal during this scrape.",),
    "reload_failed": ("1 while an older configuration is in force than the one on disk.",),
    "replicas": ("Gateways that hold a lease.",),
    "quarantined": ("1 while the journal is in quarantine.",),
    "halts": ("Halts in force.",),
    "unsettled_operations": ("Operations that have not ended.", "service", "state"),
    "slots_used": ("Slots that are held.", "service"),
    "slots_limit": ("The service's max_concurrent.", "service"),
    "queued_operations": ("Operations in the service's queue.", "service"),
    "queued_by_reason": ("The same, by what holds them now.", "service", "reason"),
    "breaker_state": ("1 for the state that the circuit breaker is in.", "service", "state"),
    "breaker_open_seconds": ("How long the circuit breaker has been open.", "service"),
    "pace_per_second": ("The most sends that the service's pace allows.", "service"),
    "halted_automatically": ("1 while a halt that halt_after set is in force.", "service"),
    "window_used": ("What counts against a sliding window.", "service", "measure", "per"),
    "window_limit": ("The most that a sliding window allows.", "service", "measure", "per"),
    "value_window_limit": ("The most that a limit with `by` allows for each value.", *_OF_VALUES),
    "value_window_inexact": ("1 while its status has a warning about earlier calls.", *_OF_VALUES),
    "needs_person": ("Operations that wait for a person.", "service", "need"),
    "needs_person_oldest_seconds": ("How long the oldest has waited.", "service", "need"),
    "notifications_oldest_seconds": ("The age of the oldest that is undelivered.", "receiver"),
}

_Sample = tuple[str, tuple[str, ...], float]


async def scrape(runtime: Runtime, caller: Principal) -> bytes:
    access.require_role(caller, "auditor", "operator")
    if caller.tenant != EVERY_TENANT:
        raise Refused("forbidden", 'metrics span tenants, so this takes a principal of tenant "*"')
    samples: list[_Sample] = [("reload_failed", (), runtime.reload_failed)]
    try:
        samples += [*await _of_the_fleet(runtime), ("journal_up", (), 1)]
    except JournalUnavailable:
        samples.append(("journal_up", (), 0))
    return await asyncio.to_thread(generate_latest, _Scrape(samples))


@dataclass(frozen=True, slots=True)
class _Scrape:
    samples: list[_Sample]

    def collect(self) -> Iterable[Metric]:
        gauges = {
            name: GaugeMetricFamily(f"effectgate_{name}", meaning, labels=labels)
            for name, (meaning, *labels) in _GAUGES.items()
        }
        for name, values, amount in self.samples:
            gauges[name].add_metric(values, amount)
        return [*REGISTRY.collect(), *gauges.values()]


async def _of_the_fleet(runtime: Runtime) -> list[_Sample]:
    survey = await runtime.commit(TakeSurvey())
    needs = await runtime.journal.read.needs(None)
    cursors = await runtime.journal.read.cursors()
    now_ms, config = runtime.now_ms(), runtime.setup.config
    in_use = [use for use in survey.services if use.name in config.services or use.unsettled]
    return [
        ("replicas", (), survey.replicas),
        ("quarantined", (), bool(await runtime.journal.read.quarantine_in_force())),
        ("halts", (), len(survey.halts)),
        *(sample for use in in_use for sample in _of_a_service(use, now_ms)),
        *(sample for use in in_use for sample in _of_outages(use, survey.halts, now_ms)),
        *_of_needs(needs, now_ms),
        *_of_receivers({name: cursors[name] for name in cursors if name in config.notify}, now_ms),
    ]


def _of_a_service(use: ServiceUse, now_ms: int) -> Iterator[_Sample]:
    for state, count in Counter(active.state.value for active in use.unsettled).items():
        yield "unsettled_operations", (use.name, state), count
    yield "slots_used", (use.name,), use.slots_used
    if use.limits.max_concurrent is not None:
        yield "slots_limit", (use.name,), use.limits.max_concurrent
    yield "queued_operations", (use.name,), sum(active.queued for active in use.unsettled)
    for window, used in zip(use.limits.windows, use.windows_used, strict=True):
        labels = (use.name, window.measure, format_duration(window.per_ms))
        if window.by:
            is_inexact = any(service_documents.inexact(use, window, now_ms))
            yield "value_window_limit", (*labels, window.by), window.limit
            yield "value_window_inexact", (*labels, window.by), is_inexact
        elif used is not None:
            yield "window_used", labels, used
            yield "window_limit", labels, window.limit


def _of_outages(use: ServiceUse, halts: Iterable[Halt], now_ms: int) -> Iterator[_Sample]:
    name, limits, opened = use.name, use.limits, use.traffic.breaker
    for reason, count in Counter(use.queue.values()).items():
        yield "queued_by_reason", (name, reason), count
    if limits.breaker:
        now = service_documents.breaker(limits.breaker, use.traffic, EVERY_TENANT)["state"]
        for state in ("closed", "open", "recovering"):
            yield "breaker_state", (name, state), state == now
        yield "breaker_open_seconds", (name,), (now_ms - opened.since_ms) / 1000 if opened else 0
    if limits.pace:
        yield "pace_per_second", (name,), limits.pace.count * 1000 / limits.pace.per_ms
    yield "halted_automatically", (name,), any(e.is_automatic and e.service == name for e in halts)


def _of_needs(needs: list[reads.Need], now_ms: int) -> Iterator[_Sample]:
    since_ms: dict[tuple[str, str], list[int]] = {}
    for need in needs:
        since_ms.setdefault((need.service, need.kind), []).append(need.since_ms)
    for labels, times_ms in since_ms.items():
        yield "needs_person", labels, len(times_ms)
        yield "needs_person_oldest_seconds", labels, (now_ms - min(times_ms)) / 1000


def _of_receivers(cursors: Mapping[str, outbox.Cursor], now_ms: int) -> Iterator[_Sample]:
    for name, cursor in cursors.items():
        oldest_ms = min([now_ms, *(each.at_ms for each in cursor.pending)])
        yield "notifications_oldest_seconds", (name,), (now_ms - oldest_ms) / 1000
