"""Moving each service's queue, as slots and resources come free and as time passes."""

from collections.abc import Iterator
from operator import attrgetter

from msgspec.structs import replace

from effectgate_journal.commands import outages
from effectgate_journal.commands.command import Command
from effectgate_journal.model import events
from effectgate_journal.model.halts import GATEWAY
from effectgate_journal.model.holds import ActiveOperation
from effectgate_journal.model.operation import Operation
from effectgate_journal.rules import breaker, bursts, pace
from effectgate_journal.storage.transaction import Transaction

_MOST_RETRIES_PER_TICK = 100


class Tick(Command[None]):
    """Do what has fallen due: lift expired halts, and move the queues that wait for time."""

    urgent = True

    def run(self, tx: Transaction) -> None:
        for halt in list(tx.cache.halts.values()):
            if (ends_ms := halt.ends_ms(tx.cache.skew)) is not None and ends_ms <= tx.now_ms:
                tx.lift_halt(halt, GATEWAY, expired=True)
        due = {service for service, due_ms in _queues_due(tx) if due_ms <= tx.now_ms}
        # Only here, or each freed slot would give the same spare retries away again.
        spare = {each: tx.spare_retries(each) for each in due}
        most = _MOST_RETRIES_PER_TICK
        _move(tx, due, {each: most if n is None else min(n, most) for each, n in spare.items()})


def next_tick_ms(tx: Transaction) -> float | None:
    ends = (halt.ends_ms(tx.cache.skew) for halt in tx.cache.halts.values())
    return min((*filter(None, ends), *(due_ms for _, due_ms in _queues_due(tx))), default=None)


def _queues_due(tx: Transaction) -> Iterator[tuple[str, float]]:
    for service, holds in tx.cache.holds.items():
        if not holds.queue:
            continue
        traffic = tx.traffic(service)
        if traffic.breaker:
            yield service, traffic.breaker.trial_due_ms
            if traffic.tenant is None:
                continue
        if traffic.burst_held_ms is not None:
            yield service, traffic.burst_held_ms + bursts.PATIENCE_MS
        if holds.needing_retry_budget or traffic.recovered_ms is not None:
            yield service, 0
        if tx.limits(service).pace:
            yield service, traffic.next_turn_ms - pace.HORIZON_MS


def give_turns(tx: Transaction) -> None:
    """Give what has come free to the longest waiting. It runs after each command."""
    while tx.stirred_services:
        services, tx.stirred_services = tx.stirred_services, set()
        _move(tx, services, {})


def _move(tx: Transaction, services: set[str], spare_retries: dict[str, int]) -> None:
    def is_ready(active: ActiveOperation) -> bool:
        holds, limits = tx.cache.holds[active.service], tx.limits(active.service)
        if active.needs_retry_budget and not spare_retries.get(active.service):
            return False
        return holds.has_room_for(active, limits)

    queued: list[ActiveOperation] = []
    for service in sorted(services):
        outages.end_if_over(tx, service)
        _end_ramp_if_over(tx, service)
        traffic, queue = tx.traffic(service), tx.cache.holds[service].queue.values()
        is_due = traffic.breaker and breaker.is_trial_due(tx, traffic.breaker)
        has_spare_retry = bool(spare_retries.get(service))
        if is_due and (trial := breaker.choose_trial(tx, service, has_spare_retry)):
            _give_trial(tx, trial)
        if bursts.is_held(traffic, tx.now_ms):
            continue
        outages.let_burst_out(tx, service)
        queued += (each for each in queue if not traffic.holds(each.tenant))
    for active in sorted(queued, key=attrgetter("number")):
        traffic, limits = tx.traffic(active.service), tx.limits(active.service)
        promised = pace.promise(traffic, limits, active.tenant, tx.now_ms)
        if promised and is_ready(active):
            is_timed = promised[0] is not traffic or active.needs_retry_budget
            tx.set_traffic(active.service, promised[0])
            tx.record(tx.operation(active.id), events.TurnGiven(promised[1] if is_timed else None))
            if active.needs_retry_budget:
                spare_retries[active.service] -= 1


def _give_trial(tx: Transaction, op: Operation) -> None:
    limits = tx.limits(op.service)
    if promised := pace.promise(tx.traffic(op.service), limits, op.tenant, tx.now_ms):
        traffic, send_ms = promised
        assert traffic.breaker
        chosen = replace(traffic.breaker, trial=op.id, trial_tenant=op.tenant)
        tx.set_traffic(op.service, replace(traffic, breaker=chosen))
        tx.record(op, events.TurnGiven(send_ms, trial=True))


def _end_ramp_if_over(tx: Transaction, service: str) -> None:
    traffic = tx.traffic(service)
    if traffic.recovered_ms is None:
        return
    if not tx.cache.holds[service].queue or tx.now_ms >= traffic.recovered_ms + pace.RAMP_MS:
        tx.set_traffic(service, replace(traffic, recovered_ms=None, recovered_tenant=None))
