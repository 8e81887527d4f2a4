"""Every event that the journal can record. A `StoredEvent` adds its place and time.

A class's tag is the event's public type, and its fields are the event's data. Both are stored, so
their names never change.
"""

from typing import Literal, TypeAlias

from msgspec import field

from effectgate_journal.model import operation as values
from effectgate_journal.model import scopes, task_events
from effectgate_journal.model.groupings import Grouping
from effectgate_journal.model.halts import Halt
from effectgate_journal.model.limits import Limits
from effectgate_journal.model.numbers import ReplicaNumber
from effectgate_journal.model.operation import NO_SKEW, Json, Operation, Reason, Skew, Value
from effectgate_journal.model.quarantine import Quarantine
from effectgate_journal.model.signature import Signature

Relation: TypeAlias = Literal["repeat", "compensation"]
OutageOf: TypeAlias = Literal["sends", "checks"]
"""What fails: a service's calls, or only the lookups and probes that follow them."""

# Events that change an operation.


class Proposed(Value, frozen=True, tag="proposed"):
    operation: Operation


class Joined(Value, frozen=True, tag="joined"):
    subject: str
    from_task: str | None = None
    """The task of the token that made the same call, if that is not the operation's own task."""


class ProposerRenewed(Value, frozen=True, tag="proposer_renewed"):
    proposer: values.Actor


class Waiting(Value, frozen=True, tag="waiting"):
    wait: values.Wait
    approvals_required: int = 0
    pauses: bool = False
    """The step's deadline stands still during this wait."""
    demand: values.Demand | None = None


class TurnGiven(Value, frozen=True, tag="turn_given"):
    send_ms: int | None = None
    trial: bool = False


class PreRead(Value, frozen=True, tag="pre_read"):
    responses: dict[str, Json]
    encrypted: str | None = None
    probe_names: tuple[str, ...] | None = None
    """The probes that the operation needs, if the responses have changed that."""


class AttemptStarted(Value, frozen=True, tag="attempt_started"):
    step: str
    attempt: values.Attempt
    approvals_required: int = 0
    approvers: tuple[str, ...] = ()
    follows: tuple[str, ...] = ()


class AttemptFinished(Value, frozen=True, tag="attempt_finished"):
    step: str
    attempt_id: str
    outcome: values.Outcome
    detail: str
    record: Json = None
    result: Json = None
    answered: bool = False
    withheld: bool = False
    pause_ms: int = 0
    """How long the next send must wait: the backoff, or what the target asked for."""

    errored: bool = False
    masked: bool = False
    encrypted: str | None = None
    omitted: values.Omitted | None = None
    fault: values.Fault | None = None
    token_refused: bool = False


class InputRequested(Value, frozen=True, tag="input_requested"):
    question: values.Question


class InputAnswered(Value, frozen=True, tag="input_answered"):
    number: int
    by: str
    answers: tuple[values.Answer, ...]


class InputReleased(Value, frozen=True, tag="input_released"):
    """The operation may still go on, so the answers may be passed to the target."""

    number: int
    approvers: tuple[str, ...] = ()


class InputDropped(Value, frozen=True, tag="input_dropped"):
    """The question has ended, and the target gets no answer."""

    number: int
    reason: Reason
    by: str | None = None


class Excused(Value, frozen=True, tag="attempts_excused"):
    """These attempts failed in an outage, and no longer count against the step's."""

    attempt_ids: tuple[str, ...]


class LookedUp(Value, frozen=True, tag="looked_up"):
    step: str
    lookup: values.Lookup
    result: Json = None
    masked: bool = False
    encrypted: str | None = None
    checks_finding: bool = False
    """It began after an operator's finding was filed."""
    credit_ms: int = 0
    """The time since the previous lookup, if an outage kept this one from its target."""


class ReachedAgain(Value, frozen=True, tag="reached_again"):
    """The lookup or probes answer again, so the gateway takes back its handoff."""


class RuledOut(Value, frozen=True, tag="ruled_out"):
    """A lookup or a replaced journal has proved that the open step's attempts had no effect."""

    stop: values.Stop | None = None


class Closed(Value, frozen=True, tag="closed"):
    """The gateway ends it unverified, as its tool says to."""

    reason: Reason


class Probed(Value, frozen=True, tag="probed"):
    """One round: a result for each probe."""

    results: tuple[values.ProbeResult, ...]
    after_gap: bool = False
    """Nobody was looking for a while, so earlier passes do not count towards `hold_for`."""

    skew: Skew = NO_SKEW


class Verified(Value, frozen=True, tag="verified"):
    pass


class Refuted(Value, frozen=True, tag="validation_failed"):
    pass


class Rechecked(Value, frozen=True, tag="rechecked"):
    """One more round of probes, after it had ended."""

    by: str
    results: tuple[values.ProbeResult, ...]


class Reopened(Value, frozen=True, tag="reopened"):
    """What was verified no longer holds."""

    owner: ReplicaNumber
    reason: Reason


class Stopped(Value, frozen=True, tag="stopped"):
    stop: values.Stop
    by: str | None = None


class HandedOff(Value, frozen=True, tag="handed_off"):
    reason: Reason
    unreachable: bool = False
    outage: Literal["possible", "known"] | None = None
    """A failure of the target caused it. If `known`, that is part of an announced outage."""


class HandoffAccepted(Value, frozen=True, tag="handoff_accepted"):
    by: str
    reason: str | None = None


class ApprovalGiven(Value, frozen=True, tag="approval_given"):
    approval: values.Approval


class ApprovalWithdrawn(Value, frozen=True, tag="approval_withdrawn"):
    by: str


class ApprovalsVoided(Value, frozen=True, tag="approvals_voided"):
    """A rejection ends every approval that was given before it."""


class Reviewed(Value, frozen=True, tag="reviewed"):
    by: str
    evidence_revision: int
    comment: str | None = None


class Resumed(Value, frozen=True, tag="resumed"):
    by: str
    reason: str | None = None
    renews_sends: bool = False


class Revalidating(Value, frozen=True, tag="revalidating"):
    by: str
    reason: str | None = None


class Resolved(Value, frozen=True, tag="resolved"):
    by: str
    finding: Literal["applied", "not_applied", "close"]
    evidence: str
    result: Json = None
    forced: bool = False
    """The operator would not wait until the request could no longer land."""

    encrypted: str | None = None
    accepted_by: str | None = None
    """Who had accepted its handoff."""


class FindingFiled(Value, frozen=True, tag="finding_filed"):
    finding: values.Finding


class Succeeded(Value, frozen=True, tag="successor_admitted"):
    successor: str
    relation: Relation
    reason: str | None = None
    forced: bool = False


class Undoing(Value, frozen=True, tag="undoing"):
    """Its compensation may have taken effect. None: that has turned out not to be so."""

    by_operation: str | None


class Compensated(Value, frozen=True, tag="compensated"):
    by_operation: str


class Released(Value, frozen=True, tag="holds_released"):
    by_operation: str


class TakenOver(Value, frozen=True, tag="taken_over"):
    """Its owner is gone. With no new owner it waits for a replica that has its tool."""

    owner: ReplicaNumber | None
    has_token: bool = False
    """Its owner may still be there, but only the new one has its proposer's token."""


class JournalRestored(Value, frozen=True, tag="doubted"):
    """The journal was restored: each step left may have been sent, and approvals are void."""

    since_ms: int
    skew: Skew = NO_SKEW
    only_lost_key: bool = False


class AnswerOwed(Value, frozen=True, tag="answer_owed"):
    """Its proposer was told to wait, or is no longer listening."""


class AnswerGiven(Value, frozen=True, tag="answer_given"):
    """Its proposer has now been told how it ended."""


class SkewNoted(Value, frozen=True, tag="skew_noted"):
    """The clock jumped between its admission and its settling."""

    skew: Skew


class Grouped(Value, frozen=True, tag="grouped"):
    """It was unsettled when its service gained a limit with `by`, and now has a value for that."""

    by_values: dict[str, str]


Change: TypeAlias = (
    Joined
    | Grouped
    | ProposerRenewed
    | Waiting
    | TurnGiven
    | PreRead
    | AttemptStarted
    | AttemptFinished
    | LookedUp
    | Probed
    | Verified
    | Refuted
    | Stopped
    | HandedOff
    | HandoffAccepted
    | ApprovalGiven
    | ApprovalWithdrawn
    | Reviewed
    | Resumed
    | Revalidating
    | Resolved
    | Succeeded
    | Compensated
    | Released
    | TakenOver
    | JournalRestored
    | RuledOut
    | Closed
    | Rechecked
    | Reopened
    | ApprovalsVoided
    | FindingFiled
    | Undoing
    | AnswerOwed
    | AnswerGiven
    | SkewNoted
    | Excused
    | ReachedAgain
    | InputRequested
    | InputAnswered
    | InputReleased
    | InputDropped
)

# Events that change no operation.


class Decision(Value, frozen=True):
    allow: bool
    approvals_required: int
    reasons: tuple[Reason, ...]
    policy_revision: str


class Decided(Value, frozen=True, tag="decided"):
    input: dict[str, Json]
    """What the policy was asked, less the manifest, which is stored once with the operation."""
    decision: Decision = field(name="ruling")
    tool_revision: str | None = None
    """With `resource`, where the manifest of a replay differed from the operation's."""
    resource: str | None = None
    trusted_arguments: tuple[int, ...] = ()
    """Which of the call's values its scope trusted. `input` holds none of the scope's values."""
    other_resources: tuple[str, ...] = ()
    """Those that went with `resource`."""


class ShadowDisagreed(Value, frozen=True, tag="shadow_disagreed"):
    phase: str
    live: Decision
    shadow: Decision


class Replayed(Value, frozen=True, tag="replayed"):
    by: str
    rule: str


class RequestRefused(Value, frozen=True, tag="refused"):
    id: str
    subject: str
    reason: Reason
    tool: str | None = None
    about: str | None = None
    skipped: int = 0
    """This subject's refusals since its last one here, which were too many to journal."""


class Halted(Value, frozen=True, tag="halted"):
    halt: Halt


class HaltLifted(Value, frozen=True, tag="halt_lifted"):
    halt_id: str
    by: str
    expired: bool = False


class OutageBegan(Value, frozen=True, tag="outage_began"):
    service: str
    of: OutageOf
    already_for: str | None = None
    """The service already had an outage for this tenant, or for all if it is "*"."""


class OutageEnded(Value, frozen=True, tag="outage_ended"):
    service: str
    of: OutageOf
    lasted_ms: int
    still_for: str | None = None
    """The service still has an outage of the other kind for this tenant, or for all."""


class LimitsSet(Value, frozen=True, tag="limits_set"):
    service: str
    version: int
    limits: Limits
    by: str | None = None


class GroupingsSet(Value, frozen=True, tag="groupings_set"):
    """A service's limits gained or lost a `by`, or the count of its earlier calls moved on."""

    service: str
    groupings: tuple[Grouping, ...]


class EffectKeyChanged(Value, frozen=True, tag="effect_key_changed"):
    tool: str
    old: str
    new: str | None


class ToolRenamed(Value, frozen=True, tag="tool_renamed"):
    """The two names share their effect keys from now on."""

    tool: str
    former: str


class ClockJumped(Value, frozen=True, tag="clock_jumped"):
    by_ms: int
    skew: Skew


class ReplicaJoined(Value, frozen=True, tag="replica_joined"):
    name: str


class ReplicaLeft(Value, frozen=True, tag="replica_left"):
    replica: ReplicaNumber
    lease_expired: bool = False


class Quarantined(Value, frozen=True, tag="quarantined"):
    quarantine: Quarantine


class QuarantineReleased(Value, frozen=True, tag="quarantine_released"):
    quarantine: Quarantine


class Pruned(Value, frozen=True, tag="pruned"):
    by: str
    before_ms: int
    events: int
    gaps_digest: str
    """Of every gap that the journal has now."""
    tombstones_digest: str = ""
    signature: Signature | None = field(default=None, name="seal")
    """Over both digests. A gateway signs whatever chain it finds, so a checkpoint would not do."""


Note: TypeAlias = (
    Decided
    | ShadowDisagreed
    | Replayed
    | RequestRefused
    | Halted
    | HaltLifted
    | OutageBegan
    | OutageEnded
    | LimitsSet
    | GroupingsSet
    | EffectKeyChanged
    | ToolRenamed
    | ClockJumped
    | ReplicaJoined
    | ReplicaLeft
    | Quarantined
    | QuarantineReleased
    | Pruned
)

Event: TypeAlias = (
    Proposed | Change | Note | task_events.Opened | task_events.Change | scopes.Change
)


class StoredEvent(Value, frozen=True):
    seq: int
    at_ms: int
    tenant: str | None
    operation_id: str | None
    state: str | None
    """The operation's state once this had happened."""
    event: Event
    hash: str
