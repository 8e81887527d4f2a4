"""The states of an operation, and the one table of moves between them.

A state is never stored as the truth: `Operation.state` derives it from what is known. Every fact
is checked against this table as it is recorded, so an edge that is missing here cannot be taken.
"""

from collections.abc import Mapping
from enum import StrEnum


class State(StrEnum):
    AWAITING_APPROVAL = "awaiting_approval"
    DISPATCH_PENDING = "dispatch_pending"
    BLOCKED = "blocked"
    IN_FLIGHT = "in_flight"
    OUTCOME_UNKNOWN = "outcome_unknown"
    APPLIED_UNVERIFIED = "applied_unverified"
    VALIDATION_FAILED = "validation_failed"
    OUTCOME_VERIFIED = "outcome_verified"
    ANSWERED = "answered"
    CLOSED_UNVERIFIED = "closed_unverified"
    FAILED = "failed"
    DENIED = "denied"
    CANCELLED = "cancelled"


_WAITING = frozenset({State.AWAITING_APPROVAL, State.DISPATCH_PENDING, State.BLOCKED})
NOTHING_APPLIED = frozenset({State.FAILED, State.DENIED, State.CANCELLED})

# An operator may close a partly applied operation, or find that its last step was done by hand.
# A restore puts in doubt what was only waiting when the backup was made.
_FROM_WAITING = (
    _WAITING
    | NOTHING_APPLIED
    | {State.IN_FLIGHT, State.OUTCOME_UNKNOWN, State.APPLIED_UNVERIFIED, State.CLOSED_UNVERIFIED}
)
_STEP_APPLIED = frozenset(
    {State.DISPATCH_PENDING, State.BLOCKED, State.APPLIED_UNVERIFIED, State.CLOSED_UNVERIFIED}
)

TRANSITIONS: Mapping[State | None, frozenset[State]] = {
    None: frozenset({State.DISPATCH_PENDING, State.AWAITING_APPROVAL, State.DENIED}),
    State.AWAITING_APPROVAL: _FROM_WAITING - {State.AWAITING_APPROVAL},
    State.DISPATCH_PENDING: _FROM_WAITING - {State.DISPATCH_PENDING},
    State.BLOCKED: _FROM_WAITING - {State.BLOCKED},
    State.IN_FLIGHT: _STEP_APPLIED | NOTHING_APPLIED | {State.OUTCOME_UNKNOWN, State.ANSWERED},
    # Only an operator's finding, or a lookup's proof of absence, leads from doubt to `failed`.
    State.OUTCOME_UNKNOWN: _STEP_APPLIED | {State.IN_FLIGHT, State.FAILED},
    State.APPLIED_UNVERIFIED: frozenset(
        {State.OUTCOME_VERIFIED, State.VALIDATION_FAILED, State.CLOSED_UNVERIFIED}
    ),
    State.VALIDATION_FAILED: frozenset({State.OUTCOME_VERIFIED, State.CLOSED_UNVERIFIED}),
    # Only `revalidate` reopens what has ended.
    State.OUTCOME_VERIFIED: frozenset({State.VALIDATION_FAILED}),
    State.ANSWERED: frozenset(),
    State.CLOSED_UNVERIFIED: frozenset(),
    State.FAILED: frozenset(),
    State.DENIED: frozenset(),
    State.CANCELLED: frozenset(),
}

TERMINAL = NOTHING_APPLIED | {State.OUTCOME_VERIFIED, State.ANSWERED, State.CLOSED_UNVERIFIED}


def diagram() -> str:
    """The table as a Mermaid state diagram."""
    lines = ["stateDiagram-v2"]
    for source, targets in TRANSITIONS.items():
        lines += [f"    {source or '[*]'} --> {target}" for target in State if target in targets]
    return "\n".join(lines)
