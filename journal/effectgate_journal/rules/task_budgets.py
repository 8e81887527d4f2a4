"""What a task has to say about its operations, in the transactions that admit and send them.

A compensation is charged and never refused: running out must not prevent putting things right.
Undoing a compensation is new work, or a chain of them would have no end.
"""

from effectgate_journal.errors import Refused
from effectgate_journal.model import events, task_events
from effectgate_journal.model.operation import Operation, Reason, Stop, Wait
from effectgate_journal.model.states import State
from effectgate_journal.model.tasks import Task
from effectgate_journal.storage.transaction import Transaction

_LEAVES_UNDONE = ("limit_exceeded", "queue_full", "halted", "quarantined", "effect_conflict")
_MOST_REFUSED = 1000


def puts_right(tx: Transaction, operation: Operation) -> bool:
    original = tx.find(operation.compensates) if operation.compensates else None
    return original is not None and original.compensates is None


def check_admission(tx: Transaction, draft: Operation, task_id: str) -> None:
    task = tx.task(task_id)
    if puts_right(tx, draft):
        return
    if task.state in ("cancelled", "accepted"):
        raise Refused("wrong_state", f"task {task.id} is {task.state}, and takes no new work")
    if lack := task.lacks_for_operation(draft.cost, tx.now_ms):
        exhaust(tx, task, lack)
        raise Refused("budget_exhausted", f"{lack.message}. It has been handed to an operator")


def note_refusal(tx: Transaction, draft: Operation, refusal: Refused) -> None:
    """It leaves no operation, so the task must remember that this work was not done."""
    is_work = draft.kind == "mutation" and not (draft.hinted_read or draft.compensates)
    if not (draft.task_id and is_work and refusal.code in _LEAVES_UNDONE):
        return
    task = tx.task(draft.task_id)
    # Past the most, one entry that no later call can make good stands for the rest.
    digest = draft.call_digest if len(task.refused) < _MOST_REFUSED else ""
    if task.state == "open" and task.refused.keys().isdisjoint((digest, draft.call_digest)):
        tx.record_of_task(task_events.CallRefused(task.id, digest, draft.tool, refusal.code))


def stop_before_attempt(
    tx: Transaction, operation: Operation, task_id: str
) -> events.Stopped | None:
    task = tx.task(task_id)
    if puts_right(tx, operation):
        return None
    if task.cancelled:
        return events.Stopped(Stop(State.CANCELLED, (task.cancelled,)))
    if lack := task.lacks_for_attempt(tx.now_ms):
        exhaust(tx, task, lack)
        return events.Stopped(Stop(State.FAILED, (lack,), this_step_only=True))
    return None


def wait_for_review(task: Task, operation: Operation) -> Wait | None:
    seen = operation.evidence_revision
    if operation.kind == "read" or seen is None or seen >= task.evidence_revision:
        return None
    message = (
        f"the evidence of task {task.id} is at revision {task.evidence_revision}, and this was "
        f"judged at {seen}; an approver or operator must review it"
    )
    return Wait("blocked", (Reason("stale_evidence", message),))


def exhaust(tx: Transaction, task: Task, lack: Reason) -> Task:
    if task.state != "open":
        return task
    return tx.record_of_task(task_events.Exhausted(task.id, lack))
