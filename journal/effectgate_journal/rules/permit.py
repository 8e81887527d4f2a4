"""Stage 5: may the committed attempt leave now?

The process that allowed an attempt keeps a permit for it in memory, which is good for one send.
After a crash no permit is left, so any attempt without a recorded reply becomes `outcome_unknown`.
"""

from dataclasses import dataclass

from effectgate_journal.model.events import AttemptFinished
from effectgate_journal.model.lease import Lease
from effectgate_journal.model.operation import Attempt, Moment, Operation, Reason, Stop
from effectgate_journal.model.states import State

_WITHHELD_PAUSE_MS = 20
_OLDEST_DECISION_MS = 5000
"""A policy server can change its mind unannounced while a slow journal commits the attempt."""

ABANDONED = Stop(
    State.CANCELLED,
    (Reason("journal_unavailable", "its caller was told that the journal was unavailable"),),
)


@dataclass(slots=True, kw_only=True)
class Permit:
    decided_ms: int
    is_confirmed: bool = True
    """False once its commit has failed or timed out, even if the commit lands later."""
    is_abandoned: bool = False
    """Its caller got an error, and would not be recognised if it made the call again."""


def check_permit(
    op: Operation, permit: Permit | None, lease: Lease, now: Moment, has_reloaded: bool
) -> AttemptFinished | None:
    """How the attempt ends without a send, or None if it may be sent."""
    step = op.steps[op.open_index]
    attempt = step.attempts[-1]
    if permit is None:
        detail = "the gateway lost track of it before it recorded a reply"
        return AttemptFinished(step.name, attempt.id, "unknown", detail)
    if not permit.is_confirmed:
        cause = "its commit was not confirmed in time"
    elif attempt.replica != lease.replica or not lease.held(now):
        cause = "this gateway's lease ran out"
    elif now.skew.back_ms != attempt.skew.back_ms:  # the lease may only seem to be held
        cause = "the journal's clock went back"
    elif has_reloaded:
        cause = "the configuration changed"
    elif now.ms - permit.decided_ms > _OLDEST_DECISION_MS:
        cause = "the journal was so slow that the policy's decision expired"
    elif op.stop:
        cause = "it was stopped"
    elif time_left_ms(attempt, now) * 2 < attempt.deadline_ms - attempt.started_ms:
        detail = "half of its timeout had gone before it could be sent"
        return AttemptFinished(step.name, attempt.id, "not_sent", detail)
    else:
        return None
    detail = f"held back because {cause}"
    return AttemptFinished(
        step.name, attempt.id, "not_sent", detail, withheld=True, pause_ms=_WITHHELD_PAUSE_MS
    )


def time_left_ms(attempt: Attempt, now: Moment) -> int:
    return now.skew.earliest(attempt.deadline_ms, attempt.skew) - now.ms
