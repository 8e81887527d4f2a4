"""Keeping track of a service's failures: its breaker, the outages announced, and `halt_after`."""

from msgspec.structs import replace

from effectgate_journal.model import events
from effectgate_journal.model.halts import GATEWAY, Halt
from effectgate_journal.model.operation import Fault, Operation
from effectgate_journal.model.traffic import Traffic
from effectgate_journal.rules import breaker, bursts
from effectgate_journal.storage.transaction import Transaction


def note_failure(tx: Transaction, op: Operation, fault: Fault) -> Operation:
    """Returns the operation, whose failed attempts are excused if this is an outage."""
    limits = tx.limits(op.service).breaker if op.kind == "mutation" else None
    if limits is None:
        return op
    before = tx.traffic(op.service)
    after = breaker.after_failure(before, limits, op, fault, tx.now_ms)
    tx.set_traffic(op.service, after)
    if before.burst_held_ms is not None:  # the calls of other tenants may go on
        tx.stirred_services.add(op.service)
    if after.breaker is None:
        return op
    if before.breaker is None or before.tenant != after.tenant:
        tx.announce(events.OutageBegan(op.service, "sends", before.outage_for), after.tenant)
    for operation_id in (op.id,) if before.breaker else after.failed:
        failed = tx.operation(operation_id) if operation_id in tx.cache.unsettled else None
        if failed and failed.open_step and (ids := breaker.attempts_to_excuse(failed.open_step)):
            tx.record(failed, events.Excused(ids))
    return tx.operation(op.id)


def note_answer(tx: Transaction, op: Operation) -> None:
    """The target did the work or refused it, so it is there."""
    if op.kind == "read":
        return
    if (traffic := tx.traffic(op.service)).failures:
        _set_closed(tx, op.service, breaker.after_answer(traffic, op, tx.now_ms))
    if traffic.burst_held_ms is not None:
        let_burst_out(tx, op.service)
        tx.stirred_services.add(op.service)


def let_burst_out(tx: Transaction, service: str) -> None:
    if (traffic := tx.traffic(service)).burst_held_ms is not None:
        tx.set_traffic(service, bursts.let_out(traffic, tx.now_ms))


def note_reached(tx: Transaction, op: Operation) -> None:
    """A lookup answers again. If no queued call can be the trial, that must do."""
    traffic = tx.traffic(op.service)
    if traffic.holds(op.tenant) and not breaker.choose_trial(tx, op.service, has_spare_retry=True):
        _set_closed(tx, op.service, breaker.closed(traffic, tx.now_ms))


def _set_closed(tx: Transaction, service: str, after: Traffic) -> None:
    before = tx.traffic(service)
    tx.set_traffic(service, after)
    if before.breaker and not after.breaker:
        lasted_ms = tx.now_ms - before.breaker.since_ms
        tx.announce(
            events.OutageEnded(service, "sends", lasted_ms, after.outage_for), before.tenant
        )
        tx.stirred_services.add(service)


def hand_off(tx: Transaction, op: Operation, event: events.HandedOff) -> Operation:
    """Record a handoff, and say whether an outage's announcement already stands for it."""
    traffic, limits = tx.traffic(op.service), tx.limits(op.service).breaker
    if event.outage is None or limits is None:
        return tx.record(op, event)
    if not event.unreachable and _takes_the_last_slot(tx, op):
        stopped = f"With it, handoffs took every slot of service {op.service} and stopped its queue"
        reason = replace(event.reason, message=f"{event.reason.message}. {stopped}")
        return tx.record(op, replace(event, reason=reason, outage=None))
    is_known = traffic.holds(op.tenant)
    if event.unreachable and not is_known:
        is_known = traffic.unchecked_since_ms is not None
        if not is_known and tx.cache.holds[op.service].still_looking + 1 >= limits.failures:
            tx.set_traffic(op.service, replace(traffic, unchecked_since_ms=tx.now_ms))
            tx.announce(events.OutageBegan(op.service, "checks", traffic.outage_for))
            is_known = True
    return tx.record(op, replace(event, outage="known") if is_known else event)


def _takes_the_last_slot(tx: Transaction, op: Operation) -> bool:
    """Then the outage cannot end without a person, who must be told."""
    if not (op.holds_slot and tx.cache.holds[op.service].full(tx.limits(op.service))):
        return False
    holders = (e for e in tx.cache.unsettled.values() if e.holds_slot and e.service == op.service)
    others = (each for each in holders if each.id != op.id)
    return all(not each.keeps_looking and tx.operation(each.id).handoff for each in others)


def end_if_over(tx: Transaction, service: str) -> None:
    if service not in tx.cache.traffic:
        return
    if tx.traffic(service).breaker and tx.limits(service).breaker is None:
        _set_closed(tx, service, breaker.closed(tx.traffic(service), tx.now_ms))
    traffic = tx.traffic(service)
    if traffic.unchecked_since_ms is not None and not tx.cache.holds[service].still_looking:
        after = replace(traffic, unchecked_since_ms=None)
        tx.set_traffic(service, after)
        lasted_ms = tx.now_ms - traffic.unchecked_since_ms
        tx.announce(events.OutageEnded(service, "checks", lasted_ms, after.outage_for))


def note_refuted(tx: Transaction, op: Operation) -> None:
    """Count a failed validation, and halt the service once `halt_after` is reached."""
    if (most := tx.limits(op.service).halt_after) is None:
        return
    traffic = tx.traffic(op.service)
    recent = (*(each for each in traffic.refuted_ms if each > tx.now_ms - most.per_ms), tx.now_ms)
    is_reached = len(recent) >= most.count
    tx.set_traffic(op.service, replace(traffic, refuted_ms=() if is_reached else recent))
    halts = tx.cache.halts.values()
    if is_reached and not any(e.is_automatic and e.service == op.service for e in halts):
        failed = f"{most.count} operation{'s' * (most.count != 1)} failed validation"
        reason = f"{failed} within {most.per_ms / 1000:g}s, which is the service's `halt_after`"
        halt = Halt(f"halt_{tx.cache.hash[:32]}", reason, GATEWAY, service=op.service)
        tx.set_halt(replace(halt, at_ms=tx.now_ms, by_fleet=True))
