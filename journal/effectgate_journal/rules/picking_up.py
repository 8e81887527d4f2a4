"""May a read be answered with an earlier one, whose caller left before the answer came?

Without this, a client that gives up sooner than a read takes would start it anew each time and
never get a result. Reading again is always allowed, so any doubt makes the call a new one.
"""

from effectgate_journal.model.operation import Operation
from effectgate_journal.model.states import State
from effectgate_journal.rules.duplicates import Candidate, Same
from effectgate_journal.rules.view import JournalView

FRESH_MS = 60_000
APPROVED_FRESH_MS = 3_600_000
"""Its caller cannot know when the approval comes, and a new read would need another."""


def unheard_read(journal: JournalView, call: Candidate) -> Same | None:
    draft = call.draft
    earlier = journal.find(call.picks_up) if call.picks_up else None
    if earlier is None or not earlier.answer_owed or not is_same_read(earlier, draft):
        return None
    if journal.halt_on(draft) or draft.approvals_required > earlier.approvals_required:
        return None
    if draft.approvals_required and earlier.state is State.DENIED:
        return Same(earlier, "unheard_read")  # or its approver would be asked again at once
    is_usable = _has_a_fresh_answer(journal, earlier) if earlier.ending else not earlier.stop
    return Same(earlier, "unheard_read") if is_usable else None


def is_same_read(earlier: Operation, draft: Operation) -> bool:
    return _request(earlier) == _request(draft)


def _request(op: Operation) -> tuple[object, ...]:
    who = op.tenant, op.proposer.subject, op.proposer.delegation, op.proposer.task_id
    return *who, op.call_digest, op.revision, op.task_id


def _has_a_fresh_answer(journal: JournalView, earlier: Operation) -> bool:
    """An error from the target is an answer too. A timeout or a lost connection is not."""
    step = earlier.open_step or earlier.steps[-1]
    last = step.attempts[-1] if step.attempts else None
    if last is None or not (last.answered or last.outcome == "applied"):
        return False
    if earlier.omitted or earlier.state in (State.CANCELLED, State.DENIED):
        return False
    fresh_ms = APPROVED_FRESH_MS if earlier.approvals_required else FRESH_MS
    stale_ms = journal.cache.skew.earliest((last.finished_ms or 0) + fresh_ms, last.skew)
    return journal.now_ms < stale_ms
