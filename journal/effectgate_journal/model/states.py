"""The states of an operation. `Operation.state` derives its state from what has happened."""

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


NOTHING_APPLIED = frozenset({State.FAILED, State.DENIED, State.CANCELLED})
TERMINAL = NOTHING_APPLIED | {State.OUTCOME_VERIFIED, State.ANSWERED, State.CLOSED_UNVERIFIED}
