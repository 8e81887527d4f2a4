"""May a caller's answer go to the target that asked for it?

A target may ask for input in the middle of an attempt, and act once it has the answer. So passing
an answer on is like a send: `authority.authorize` runs again, and `ANSWER_CHECKS` run in the
transaction that records it. The attempt already has its slot and its turn, so no limit applies.
"""

from collections.abc import Callable

from effectgate_journal.model.operation import Reason, Stop, Wait
from effectgate_journal.model.states import State
from effectgate_journal.rules import attempt
from effectgate_journal.rules.attempt import Send, Verdict
from effectgate_journal.rules.view import JournalView


def is_not_stopped(journal: JournalView, send: Send) -> Verdict:
    return send.operation.stop


def task_goes_on(journal: JournalView, send: Send) -> Verdict:
    """The attempt has been charged already, so the task's count of attempts is not asked."""
    task = journal.task(send.operation.task_id) if send.operation.task_id else None
    if task and task.cancelled:
        return Stop(State.CANCELLED, (task.cancelled,))
    spent = task and task.spent(journal.now_ms)
    return Stop(State.FAILED, (spent,)) if spent else None


ANSWER_CHECKS: tuple[Callable[[JournalView, Send], Verdict], ...] = (
    is_not_stopped,
    attempt.is_not_superseded,
    task_goes_on,
    attempt.new_evidence_is_reviewed,
    attempt.journal_is_not_quarantined,
    attempt.has_its_approvals,
    attempt.is_not_halted,
)


def objection_to_answer(journal: JournalView, send: Send) -> Reason | None:
    """The target is waiting, so an answer that cannot go now is dropped, and never held."""
    verdicts = (check(journal, send) for check in ANSWER_CHECKS)
    return next((each.reasons[0] for each in verdicts if isinstance(each, Wait | Stop)), None)
