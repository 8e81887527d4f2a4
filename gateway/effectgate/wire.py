"""The JSON that the gateway answers with, shared by the server, the client and the command line.

The OpenAPI document is generated from these types and their docstrings. Times are RFC 3339 in UTC.
A later release may add keys, and values to a `code` or `type`; it removes and renames none.
"""

from typing import Any, Generic, Literal, NotRequired, TypeAlias, TypeVar

from typing_extensions import TypedDict

T = TypeVar("T")

State: TypeAlias = Literal[
    "awaiting_approval",
    "dispatch_pending",
    "blocked",
    "in_flight",
    "outcome_unknown",
    "applied_unverified",
    "validation_failed",
    "outcome_verified",
    "answered",
    "closed_unverified",
    "failed",
    "denied",
    "cancelled",
]


class _Documented(TypedDict):
    pass


# What `pydantic.with_config` does, without making a client import Pydantic.
_Documented.__pydantic_config__ = {"use_attribute_docstrings": True}  # type: ignore[attr-defined]


class Reason(_Documented):
    code: str
    message: str


class Manifest(_Documented):
    """Exactly what runs. Its digest is the SHA-256 of its RFC 8785 form, before any redaction."""

    tenant: str
    tool: str
    tool_revision: str
    """A digest of what the tool does and how that is checked."""
    arguments: dict[str, Any]
    resource: str | None
    other_resources: NotRequired[list[str]]
    """Present if the call holds more than one resource."""
    evidence_revision: int | None


class Attempt(_Documented):
    """One request to a target, committed to the journal before it was sent."""

    id: str
    step: str
    target: str
    outcome: Literal["applied", "not_sent", "rejected", "unknown"] | None
    """Null while it is in flight."""
    detail: str
    reply: Any
    """What the target said, if anything."""
    started_at: str
    finished_at: str | None


class Lookup(_Documented):
    """A read made to find out whether a step took effect."""

    finding: Literal["applied", "absent", "not_found", "inconclusive"]
    detail: str
    observed: Any
    at: str


class Step(_Documented):
    name: str
    status: Literal["pending", "in_flight", "unknown", "applied"]
    applied_by: Literal["reply", "lookup", "operator"] | None
    """Who reported that the step was applied."""
    last_lookup: Lookup | None


class Probe(_Documented):
    name: str
    verdict: Literal["pass", "fail", "inconclusive"]
    scope: str
    detail: str
    observed: Any
    at: str


class Approval(_Documented):
    approver: str
    decision: Literal["approve", "reject"]
    manifest_digest: str
    comment: str | None
    valid: bool
    """Unexpired and not withdrawn. The approver's authority is judged again at dispatch."""
    given_at: str
    expires_at: str
    withdrawn_at: str | None


class Handoff(_Documented):
    """The gateway has stopped, and an operator must decide. This is what they need to know."""

    reason: Reason
    at: str
    last_confirmed: str
    open_effects: list[str]
    held: list[str]
    missing: str
    keeps_looking: bool
    """The gateway still tries a lookup or probe that it could not reach, and takes the operation
    back if that answers. Accepting the handoff stops this."""
    next: list[str]
    """The commands that are permitted now."""
    accepted_by: str | None
    accepted_at: str | None


class Operation(_Documented):
    id: str
    state: State
    verified: bool
    """True only in `outcome_verified`, and until a compensation may have undone it."""
    terminal: bool
    replayed: bool
    """This request was recognised as an earlier one, and started nothing new."""
    summary: str
    """What is confirmed and what is not, in words that a model can repeat to its user."""
    reasons: list[Reason]
    tenant: str
    subject: str
    """Who proposed it."""
    tool: str
    service: str
    kind: Literal["mutation", "read"]
    manifest: Manifest
    manifest_digest: str
    result: Any
    """The last step's result, as the target reported it. A result is not a verification."""
    result_omitted: bool
    """A large answer to a read was not kept, so `result` is null here."""
    masked: bool
    """Part of the result or of a reply is shown as `[redacted]`, which is not its real value."""
    steps: list[Step]
    attempts: list[Attempt]
    probes: list[Probe]
    """The latest results, oldest first. The events hold all of them."""
    approvals_required: int
    approvals: list[Approval]
    handoff: Handoff | None
    holds: list[Literal["slot", "resource"]]
    cost: float | None
    """Null if it would reveal a redacted argument."""
    task_id: str | None
    repeat_of: str | None
    repeated_by: str | None
    compensates: str | None
    compensation: str | None
    """The latest operation that was admitted to undo this one."""
    compensated_by: str | None
    """That operation, once it is verified."""
    created_at: str
    updated_at: str
    settled_at: str | None


class Event(_Documented):
    seq: int
    """Its place in the journal. Events become visible in this order."""
    at: str
    type: str
    tenant: str | None
    operation_id: str | None
    state: State | None
    """The operation's state once this had happened."""
    data: dict[str, Any]
    hash: str


class Page(_Documented, Generic[T]):
    items: list[T]
    next_cursor: str | None
    """The `cursor` for the next page. Null after the last page, except in the event feed."""


class Decision(_Documented):
    allow: bool
    approvals_required: int
    reasons: list[Reason]
    policy_revision: str


class DryRun(_Documented):
    """What the policy would say. Duplicates and limits are judged only by a real proposal."""

    manifest: Manifest
    manifest_digest: str
    decision: Decision
    reasons: list[Reason]
    """The decision's reasons, and any halt that would refuse the call."""


class Seat(_Documented):
    """An unsettled operation, in brief."""

    id: str
    state: State
    tenant: str
    subject: str
    tool: str


class Previewed(Seat):
    """An operation that a bulk action would touch."""

    service: str
    resource: str | None
    reason_codes: list[str]
    handed_off: bool
    accepted_by: str | None
    attempt_id: str | None
    """The last attempt at its open step. A finding is about this attempt."""
    created_at: str
    fingerprint: str
    """Send this with the action, which leaves the operation alone if it has changed since."""


class Skipped(_Documented):
    """How many operations match the filter and are not listed, by cause."""

    not_applicable: int
    """The action does not apply to them in their state."""
    unrecoverable: int
    """Resuming cannot help, because they have no lookup and may not be resent."""
    accepted: int
    """Someone else has accepted their handoffs. Filter by `accepted_by` to list them."""
    stopped: int
    """Resuming would reverse a cancellation or rejection. Filter by `reason_code` to list them."""


class Preview(_Documented):
    items: list[Previewed]
    skipped: Skipped
    next_cursor: str | None
    """The `cursor` for the next page. Null after the last page."""


class BulkResult(_Documented):
    """What a bulk action did with one operation."""

    id: str
    result: Literal["done", "changed", "refused", "unknown", "not_tried"]
    """`changed`: it has changed since the preview, and was left alone. `unknown`: the action may
    have been recorded. `not_tried`: nothing was recorded. Those last two may be sent again."""
    state: State | None
    """With `done` or `changed`: its state at that moment, which need not be its outcome."""
    code: str | None
    """The code of the problem, if there was one."""
    detail: str | None


class BulkResults(_Documented):
    items: list[BulkResult]
    """One for each operation in the request, in the same order."""
    counts: dict[str, int]
    """How many have each result. A result that none has is left out."""


class Halt(_Documented):
    """A halt stops operations that match all of its tenant, service, tool and subject, if set."""

    id: str
    reason: str
    by: str
    tenant: str | None
    service: str | None
    tool: str | None
    subject: str | None
    at: str
    expires_at: str | None
    """When it lifts itself. Null if it stands until an operator lifts it."""


class NewHalt(Halt):
    in_flight: list[Seat]
    """Attempts committed before the halt. They may still reach their targets."""
    warnings: list[str]
    """Names in the halt that this gateway does not know. The halt still applies."""


class Window(_Documented):
    measure: Literal["count", "resources", "cost"]
    limit: float
    per: str
    used: float | None
    by: NotRequired[str]
    """Each value of this template has a window of its own, so `used` is null."""
    warnings: NotRequired[list[str]]
    """With `by`: why the windows do not hold exactly each value's calls, if they do not."""


class RetryBudget(_Documented):
    ratio: float
    minimum: int
    per: str
    used: int | None
    allowed: int | None


class Breaker(_Documented):
    """A circuit breaker. One that holds only another tenant's calls is shown as closed."""

    failures: int
    pause: str
    state: Literal["closed", "open", "recovering"]
    """While it is open, calls wait in the queue. While it is recovering, they leave gradually."""
    since: str | None
    """When it entered that state. Null while it is closed."""
    next_test_at: str | None
    """While it is open: the time from which a queued call may test the target."""
    tenant: str | None
    """Set if the state applies to this tenant alone."""


class Pace(_Documented):
    count: int
    per: str


class HaltAfter(_Documented):
    validation_failures: int
    per: str
    used: int | None


class Service(_Documented):
    """A service's limits. Usage covers all tenants, so only a caller of tenant "*" sees it."""

    name: str
    version: int
    max_concurrent: int | None
    max_concurrent_per_tenant: int | None
    max_queued: int
    slots_used: int | None
    limits: list[Window]
    retry_budgets: list[RetryBudget]
    breaker: Breaker | None
    """Null if it is turned off."""
    pace: Pace | None
    halt_after: HaltAfter | None
    queued: dict[str, int]
    """How many operations are in the queue, by the code of what holds them now. This and
    `still_looking` count only the operations that the caller may see."""
    still_looking: int
    """How many handoffs the gateway may yet take back, as their `keeps_looking` says."""
    differs_from_file: bool
    """The limits in force differ from those in this gateway's configuration."""
    holding: list[Seat]
    """The oldest 100 operations that hold a slot or a resource, among those the caller may see."""
    waiting: list[Seat]
    """Likewise for the operations that wait for one, with the next in line first."""


class LimitsApplied(_Documented):
    changed: list[str]
    """The services whose limits are now different."""


class Tool(_Documented):
    name: str
    description: str
    kind: Literal["mutation", "read"]
    service: str
    input_schema: dict[str, Any]
    verifiable: bool
    """It has probes, so it can end in `outcome_verified`."""


class Budget(_Documented):
    """A task's limits. Null means no limit."""

    operations: int | None
    attempts: int | None
    cost: float | None
    tokens: int | None
    spend: float | None
    deadline_at: str | None


class Used(_Documented):
    operations: int
    attempts: int
    cost: float | None
    """Null if it could reveal a redacted argument."""
    tokens: int
    spend: float


class Observation(_Documented):
    id: str
    source: str
    observed_at: str
    recorded_at: str
    by: str
    """Who reported it. The gateway does not check the source that they name."""
    statement: str
    supports: list[str]
    contradicts: list[str]
    derived_from: list[str]
    material: bool
    moved_revision: bool


class NewObservation(Observation):
    duplicate: bool
    """The observation was already recorded, so nothing changed."""
    evidence_revision: int


class Evidence(_Documented):
    """How many independent sources support and contradict one thing."""

    about: str
    supporting: int
    contradicting: int
    observations: list[str]


class Question(_Documented):
    name: str
    state: Literal["unresolved", "resolved"]
    answer: str | None
    by: str | None


class Claim(_Documented):
    """What the gateway found when it was told that a task is done."""

    verdict: Literal["supported", "unsupported"]
    supported: bool
    summary: str
    confirmed: list[str]
    unconfirmed: list[str]
    open_questions: list[str]
    """Questions that no person has answered yet. They do not count against a claim."""
    probes: list[Probe]
    statement: str | None
    by: str
    at: str
    evidence_revision: int


class TaskHandoff(_Documented):
    reason: Reason
    at: str


class TaskToken(_Documented):
    token: str
    """The gateway keeps only its hash, and cannot show it again."""
    task_id: str
    subject: str
    expires_at: str


class Scope(_Documented):
    """What the gateway remembers about a subject, or about the holders of a task's tokens."""

    kind: Literal["subject", "task"]
    id: str
    tenant: str
    version: int
    labels: list[str]
    labels_expire_at: dict[str, str | None]
    """For each label, its end, or null if it has none of its own."""
    trusted: list[str | int | float]
    """The values that tools have vouched for. The words of a task's text are not listed."""
    full: bool
    """A value was not trusted for lack of room."""
    updated_at: str | None


class Task(_Documented):
    id: str
    state: Literal["open", "accepted", "exhausted", "cancelled"]
    accepted: bool
    """Its latest claim is supported, and its evidence has not changed since."""
    summary: str
    tenant: str
    subject: str
    """Who opened it."""
    agents: list[str] | None
    """Who may work on it. Null means any agent of its tenant."""
    kind: str
    objective: str | None
    input: dict[str, Any]
    budget: Budget
    used: Used
    evidence_revision: int
    observations: list[Observation]
    evidence: list[Evidence]
    questions: list[Question]
    claim: Claim | None
    """The latest claim."""
    handoff: TaskHandoff | None
    created_at: str
    updated_at: str


class Quarantine(_Documented):
    cause: str
    at: str
    forgotten_from: str | None
    """The time of the last event that survived. Null if none did."""
    forgotten_until: str
    released_by: str | None
    released_at: str | None
    evidence: str | None
    caution_until: str | None
    only_lost_key: bool
    """The data key was lost, but no event is known to be missing. Duplicates may go unnoticed."""


class Health(_Documented):
    status: Literal["ok", "stopping", "journal_unavailable"]
    reload_failed: bool


class Journal(_Documented):
    quarantined: bool
    quarantine: Quarantine | None
    """The latest quarantine, even if it has been released."""
    public_key: str | None
    """PEM. It checks this gateway's checkpoints and receipts."""


class Pruned(_Documented):
    before: str
    operations: int
    tasks: int
    events: int


class Receipt(_Documented):
    receipt: dict[str, Any]
    """The manifest, decisions, approvals, attempts with their executors, probes and events."""
    public_key: str
    """Base64. It identifies the signer, so compare it with a key that you already trust."""
    signature: str
    """Base64 Ed25519, over `effectgate receipt`, a newline, and the receipt in RFC 8785 form."""


class Completion(_Documented):
    registered: int
    """Every admitted mutation, whatever its outcome."""
    verified: int
    rate: float | None
    handed_off: int
    """Those that were handed to an operator at any time."""
    by_state: dict[str, int]


class TaskCompletion(_Documented):
    registered: int
    accepted: int
    rate: float | None
    by_state: dict[str, int]


class IntakeFailures(_Documented):
    """Requests that were denied or refused, and so never registered."""

    count: int
    by_code: dict[str, int]


class Spread(_Documented):
    """A distribution of durations in seconds. The figures are null if the count is zero."""

    count: int
    p50_s: float | None
    p95_s: float | None
    max_s: float | None


class EvidenceCompleteness(_Documented):
    operations: int
    """Those that had, or may have had, an effect."""
    complete: int
    """Each step is confirmed by a reply or lookup, and each probe has passed or failed."""
    rate: float | None


class Costs(_Documented):
    """Each figure per outcome is null when there is no such outcome."""

    total: float | None
    """The cost of all that may have had an effect. Null if it could reveal a redacted argument."""
    per_verified: float | None
    tokens: int
    tokens_per_accepted_task: float | None
    spend: float
    spend_per_accepted_task: float | None


class Report(_Documented):
    """Separate measures of the work that began in a period, as it stands now."""

    since: str
    until: str
    tenant: str | None
    service: str | None
    operations: Completion
    tasks: TaskCompletion
    intake_failures: IntakeFailures
    unresolved_age: Spread
    """The age of every mutation that is unsettled now, whenever it began."""
    evidence: EvidenceCompleteness
    time_to_verdict: Spread
    time_to_verdict_without_approval_waits: Spread
    cost: Costs


class Problem(_Documented):
    """A refusal, as RFC 9457 describes."""

    type: str
    title: str
    status: int
    code: str
    detail: str
    operation_id: NotRequired[str]
    """The operation that the request conflicts with or concerns."""
    refusal_id: NotRequired[str]
    """The id under which the journal recorded this refusal."""
    summary: NotRequired[str]
    """With `possible_duplicate`: the earlier operation's summary. `result` is its result."""
    result: NotRequired[Any]
    resource_changed: NotRequired[bool]
    """With `possible_duplicate`: true if a later call may have changed the same resource."""
