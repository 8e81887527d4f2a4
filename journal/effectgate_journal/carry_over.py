"""What a restore takes over from the journal that it replaces.

The backup has forgotten what came after it, and the replaced journal may still know. Its halts,
labels and keys and whatever was stopped are carried over, so that a restore undoes none of them.
All of that only holds work back, so it is taken even from a journal that does not verify. How an
operation ended is taken only from one that verifies and that continues the backup.
"""

from msgspec.structs import replace
from sqlalchemy import Connection, select

from effectgate_journal.commands import fleet, handoffs
from effectgate_journal.model import dedup_keys, events, scopes, task_events
from effectgate_journal.model.operation import Operation, Stop
from effectgate_journal.model.states import State
from effectgate_journal.rules import post_restore
from effectgate_journal.storage import queries, schema
from effectgate_journal.storage.records import PAGE, streamed
from effectgate_journal.storage.scopes import every_stored
from effectgate_journal.storage.transaction import Transaction

_BY = "journal restore"


def end_what_applied_nothing(tx: Transaction, replaced: Connection) -> None:
    """End the operations that ended without effect. The quarantine would make them unknown."""
    for active in list(tx.cache.unsettled.values()):
        later = queries.operation(active.id, replaced)
        if active.read or later is None or later.ending is None or not later.ended_with_nothing:
            continue
        operation = fleet.take_over(tx, tx.operation(active.id), None)
        if not operation.ending:
            operation = _carry_rejections(tx, operation, later)
            by = later.stop.by if later.stop else None
            stop = Stop(later.ending.state, later.ending.reasons, by=by)
            operation = tx.record(operation, events.Stopped(stop, _BY))
        if not operation.ending and operation.open_index == 0:
            tx.record(operation, events.RuledOut())


def carry_compensations(tx: Transaction, replaced: Connection, after_seq: int) -> None:
    """Carry over compensations, or an effect that was undone could be undone again."""
    columns = schema.events.c
    undone = (columns.seq > after_seq) & columns.type.in_(["undoing", "compensated"])
    query = select(columns.operation_id).where(undone).order_by(columns.seq)
    for operation_id in dict.fromkeys(replaced.scalars(query)):
        operation, later = tx.find(operation_id), queries.operation(operation_id, replaced)
        by = later and (later.compensated_by or later.undone_by)
        # A compensation that the backup has has an unknown outcome now, and its lookup decides.
        if not (operation and later and by) or operation.compensated_by or tx.find(by):
            continue
        operation = tx.record(operation, events.Succeeded(by, "compensation"))
        operation = tx.record(operation, events.Undoing(by))
        if later.compensated_by:
            tx.record(operation, events.Compensated(by))


def carry_refutations(tx: Transaction, replaced: Connection, after_seq: int) -> None:
    """Reopen the operations whose probes failed later, or they would count as verified again."""
    columns = schema.events.c
    reopened = (columns.seq > after_seq) & (columns.type == "reopened")
    for row in replaced.execute(select(schema.events).where(reopened).order_by(columns.seq)):
        event, operation = queries.event_of(row).event, tx.find(row.operation_id)
        later = queries.operation(row.operation_id, replaced)
        if not (isinstance(event, events.Reopened) and operation and later):
            continue
        if operation.state is State.OUTCOME_VERIFIED and later.state is not State.OUTCOME_VERIFIED:
            operation = fleet.take_over(tx, tx.record(operation, event), None)
            handoffs.keep_accepted(tx, operation, later)


def carry_halts(tx: Transaction, replaced: Connection) -> None:
    for halt in queries.halts(replaced):
        if halt.id not in tx.cache.halts:
            tx.set_halt(halt)


def carry_stops(tx: Transaction, replaced: Connection) -> None:
    """Carry over stops. It runs after the quarantine, so that a stop ends no unknown outcome."""
    for active in list(tx.cache.unsettled.values()):
        operation, later = tx.operation(active.id), queries.operation(active.id, replaced)
        if later is None or operation.ending:
            continue
        if operation.open_step and (stop := _stop_of(later)) and stop != operation.stop:
            operation = _carry_rejections(tx, operation, later)
            operation = tx.record(operation, events.Stopped(stop, _BY))
        if not operation.ending:
            handoffs.keep_accepted(tx, operation, later)


def carry_ended_tasks(tx: Transaction, replaced: Connection) -> None:
    tasks = schema.tasks.c
    ended = select(tasks.id).where(tasks.state.in_(["cancelled", "exhausted"]))
    for task_id in replaced.scalars(ended.order_by(tasks.number)):
        task, later = tx.find_task(task_id), queries.task(task_id, replaced)
        if task is None or later is None or task.cancelled:
            continue
        if later.cancelled:
            tx.record_of_task(task_events.Cancelled(task_id, _BY, later.cancelled))
        elif later.handoff and not task.handoff:
            tx.record_of_task(task_events.Exhausted(task_id, later.handoff.reason))


def carry_ended_tokens(tx: Transaction, replaced: Connection) -> None:
    """A task that was accepted since the backup is open again, but its tokens stay ended."""
    for task_id in tx.tasks_with_tokens():
        later = queries.task(task_id, replaced)
        kept = later.tokens if later and later.state != "accepted" else ()
        lasting = (each for each in tx.task(task_id).tokens if each.lasts_until(tx.now))
        if any(each not in kept for each in lasting):
            tx.record_of_task(task_events.TokensEnded(task_id))


def has_every_label(tx: Transaction, replaced: Connection) -> bool:
    """Whether the replaced journal has lost no labels since the backup, in a restore of its own."""
    own, later = tx.cache.quarantine, queries.quarantine(replaced)
    return (later and later.labels_lost) in (None, own and own.labels_lost)


def carry_scopes(tx: Transaction, replaced: Connection) -> None:
    """Carry over labels, and the loss of trust in values. Values vouched since are not trusted."""
    skew, later_skew = tx.cache.skew, queries.skew(replaced)
    for later in every_stored(replaced):
        scope = tx.scope(later.key)
        if not set(scope.trusted).issubset(later.trusted):
            why = "it was cleared after the backup was made"
            kept = scope.labels, scope.cleared_loss
            scope = tx.record_of_scope(
                scopes.Cleared(scope.key, scope.version + 1, _BY, why, *kept)
            )
        labels = [
            replace(each, expires_ms=later_skew.latest(each.expires_ms, each.skew), skew=skew)
            if each.expires_ms
            else each
            for each in later.labels
        ]
        if event := scopes.carrying(scope, labels, skew):
            tx.record_of_scope(event)


def carry_keys(tx: Transaction, replaced: Connection) -> None:
    """Carry over dedup keys. It runs last, since an ending can free an effect key."""
    for page in streamed(replaced, select(schema.dedup_keys)).partitions(PAGE):
        held = tx.stored_keys([row.digest for row in page])
        carried: dict[str, str] = {}
        for digest, holder_id in page:
            if held.get(digest) != holder_id and not _must_stay(tx, digest, held.get(digest)):
                found = _keys_for(tx, replaced, digest, holder_id)
                if _would_hide_a_call(tx, digest, held.get(digest), found.get(digest)):
                    del found[digest]
                carried |= found
        tx.put_keys(carried)


def _must_stay(tx: Transaction, digest: str, holder_id: str | None) -> bool:
    """Whether the backup's own key is one that its holder or a tombstone keeps permanently."""
    if holder_id is None or holder_id.startswith(dedup_keys.FORGOTTEN):
        return False
    operation = tx.find(holder_id)
    return operation is None or digest in dedup_keys.permanent_keys(operation)


def _would_hide_a_call(
    tx: Transaction, digest: str, holder_id: str | None, carried_id: str | None
) -> bool:
    """Whether a forgotten call would take the place of an identical one that the backup has.

    The next identical call must be compared with that one. It finds the other by `forgotten_key`.
    """
    is_forgotten = carried_id and carried_id.startswith(dedup_keys.FORGOTTEN)
    known = tx.find(holder_id) if holder_id and is_forgotten else None
    return known is not None and digest == dedup_keys.identical_call(known)


def _keys_for(tx: Transaction, replaced: Connection, digest: str, holder_id: str) -> dict[str, str]:
    """What one of the replaced journal's dedup keys becomes in the restored one.

    A bare id whose operation is missing refuses every call, as a tombstone does. With
    `FORGOTTEN` before it, the same call may come again to look for its effect.
    """
    if task := queries.task(holder_id, replaced):
        # An open task may be opened again, and a report of usage may be made again.
        return {digest: holder_id} if digest == task.key_digest and task.state != "open" else {}
    operation = queries.operation(holder_id, replaced)
    is_identity = operation is not None and digest == dedup_keys.identity(operation)
    while is_identity and operation and (operation.ended_with_nothing or operation.compensated_by):
        if operation.earlier_identical is None or operation.effect_key is not None:
            return {}
        holder_id = operation.earlier_identical
        operation = queries.operation(holder_id, replaced)
    if known := tx.find(holder_id.removeprefix(dedup_keys.FORGOTTEN)):
        return {digest: known.id}
    if operation and digest in dedup_keys.objections(operation):
        return {}  # it could not be shown, and would hide an earlier one
    if operation is None or (not is_identity and _must_not_go_on(operation)):
        return {digest: holder_id}
    digests = [digest, post_restore.forgotten_key(digest)] if is_identity else [digest]
    return dict.fromkeys(digests, dedup_keys.FORGOTTEN + holder_id)


def _must_not_go_on(operation: Operation) -> bool:
    by_hand = operation.finished_by or operation.accepted_by
    return bool(operation.compensated_by or _stop_of(operation) or by_hand)


def _stop_of(operation: Operation) -> Stop | None:
    """What keeps its remaining steps from being sent for good."""
    if operation.stop and not operation.stop.this_step_only:
        return operation.stop
    if operation.ending and operation.open_step:
        state = operation.state if operation.ended_with_nothing else State.CANCELLED
        return Stop(state, operation.ending.reasons, by=_BY)
    return None


def _carry_rejections(tx: Transaction, operation: Operation, later: Operation) -> Operation:
    known = {(each.approver.subject, each.given_ms) for each in operation.approvals}
    for each in later.approvals:
        if each.decision == "reject" and (each.approver.subject, each.given_ms) not in known:
            operation = tx.record(operation, events.ApprovalGiven(each))
            operation = tx.record(operation, events.ApprovalsVoided())
    return operation
