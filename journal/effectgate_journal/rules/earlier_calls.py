"""Which earlier call counts for a grant's `after`.

The gateway applies this rule when it looks for such a call. The transaction that acts on the
decision applies it again, so a compensation that any replica admitted in between is obeyed.
"""

from collections.abc import Callable
from typing import NamedTuple

from effectgate_journal.model.operation import Moment, Operation, Skew
from effectgate_journal.model.states import State


class Reliance(NamedTuple):
    """An earlier call that a decision may rest on."""

    operation_id: str
    within_ms: int
    undoes: str | None
    """The operation that the call being decided compensates, if any."""


def age_ms(verified_ms: int, then: Skew, now: Moment) -> int:
    """The longest that it can have been. A clock that is set back makes no call younger."""
    return max(now.ms - now.skew.earliest(verified_ms, then), 0)


def counts(
    op: Operation,
    within_ms: int,
    now: Moment,
    find: Callable[[str], Operation | None],
    undoes: str | None = None,
) -> bool:
    """Whether it is verified, recent and not compensated.

    A compensation disqualifies it from the moment of admission, unless it ends with no effect. It
    still counts for that compensation itself, or a refund `after` a charge could never be approved.
    """
    if op.state is not State.OUTCOME_VERIFIED or op.settled_ms is None or op.compensated_by:
        return False
    if age_ms(op.settled_ms, op.skew, now) > within_ms:
        return False
    if op.id == undoes or not (op.compensation or op.undone_by):
        return True
    compensation = find(op.compensation) if op.compensation and not op.undone_by else None
    return compensation is not None and compensation.ended_with_nothing
