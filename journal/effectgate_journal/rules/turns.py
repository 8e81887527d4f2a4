"""Taking turns after a restore, which makes holders of all that were unsettled, queued or not.

On a resource, the one that is known to have sent something goes first, and the rest by age.
"""

from effectgate_journal.model.holds import ActiveOperation, as_active, locks_of
from effectgate_journal.model.operation import Operation, Reason, Wait
from effectgate_journal.model.states import State
from effectgate_journal.storage.transaction import Transaction


def wait_for_a_turn(tx: Transaction, operation: Operation) -> Wait | None:
    if (operation.restored or operation.hold_group) and _comes_later(tx, operation):
        reason = Reason("resource_busy", "an earlier unsettled operation holds its resource")
        return Wait("predecessor", (reason,))
    if operation.restored and _has_no_slot(tx, operation):
        return Wait("predecessor", (Reason("slots_busy", "every slot that it may use is in use"),))
    return None


def _comes_later(tx: Transaction, operation: Operation) -> bool:
    resources = tx.cache.resources
    holders = [each for lock in locks_of(operation) for each in resources.holders(lock)]
    if all(each.group == operation.group for each in holders):
        return False
    first = min((as_active(operation), *holders), key=lambda active: _place(tx, active))
    return first.group != operation.group


def _place(tx: Transaction, active: ActiveOperation) -> tuple[bool, int]:
    attempts = tx.operation(active.id).steps[0].attempts
    # No replica made an attempt that only stands for a forgotten one.
    has_sent = any(each.replica and each.outcome != "not_sent" for each in attempts)
    return not has_sent, active.number


def _has_no_slot(tx: Transaction, operation: Operation) -> bool:
    service, unsettled = operation.service, tx.cache.unsettled.values()
    limits = tx.limits(service)
    flying = [
        each for each in unsettled if each.service == service and each.state is State.IN_FLIGHT
    ]
    counts = (
        (limits.max_concurrent, len(flying)),
        (limits.max_concurrent_per_tenant, sum(each.tenant == operation.tenant for each in flying)),
    )
    return any(most is not None and count >= most for most, count in counts)
