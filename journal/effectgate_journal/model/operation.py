"""What is known about one operation.

What happened to each step and what the operation waits on are kept apart; its state and its holds
are derived from them. These values are stored as JSON, so a field never changes its name or
meaning, and a new one needs a default.
"""

from typing import Any, Literal, NamedTuple, TypeAlias

from msgspec import Struct, field

from effectgate_journal.model.numbers import OperationNumber, ReplicaNumber
from effectgate_journal.model.states import NOTHING_APPLIED, State

Json: TypeAlias = Any
Outcome: TypeAlias = Literal["applied", "not_sent", "rejected", "unknown"]
Fault: TypeAlias = Literal["down", "failing"]
"""How a target failed. A call's arguments could explain `failing`, but not `down`."""
Verdict: TypeAlias = Literal["pass", "fail", "inconclusive"]


class Value(Struct, frozen=True, omit_defaults=True):
    """A frozen value that the journal can store."""


class Reason(Value, frozen=True):
    code: str
    message: str
    observed: str | None = None
    """The policy's own words, where they may quote a pre-read. No agent is shown them."""


class Actor(Value, frozen=True):
    """A principal as it authenticated. Evidence of who acted, never of what they may do now."""

    subject: str
    tenant: str
    roles: tuple[str, ...] = ()
    issuer: str | None = None
    claims: dict[str, Json] = {}
    expires_ms: int | None = None
    delegation: str | None = None
    """A digest of its token's claims, apart from those that change when a token is renewed."""
    task_id: str | None = None
    """The task that its token is for, which is then its scope."""


class Skew(Value, frozen=True):
    """How far the journal's clock has jumped in all, each way.

    A time is stored with the skew of its moment, so that later jumps can be taken out of a wait.
    A jump forward may also be a pause in which time really passed, so there are two answers.
    """

    forward_ms: int = 0
    back_ms: int = 0

    def earliest(self, time_ms: int, then: "Skew") -> int:
        """What the clock reads, under this skew, when that time may have come."""
        return time_ms - (self.back_ms - then.back_ms)

    def latest(self, time_ms: int, then: "Skew") -> int:
        """What the clock reads, under this skew, when that time has surely come."""
        return self.earliest(time_ms, then) + self.forward_ms - then.forward_ms


NO_SKEW = Skew()


class Moment(NamedTuple):
    ms: int
    skew: Skew = NO_SKEW


class Attempt(Value, frozen=True):
    id: str
    target: str
    replica: ReplicaNumber
    started_ms: int
    deadline_ms: int
    outcome: Outcome | None = None
    finished_ms: int | None = None
    detail: str = ""
    record: Json = None
    answered: bool = False
    """A whole reply came from the target itself, so the request is no longer running there."""
    withheld: bool = False
    """The gateway itself held it back after committing it, which costs no retry."""

    errored: bool = False
    """The target answered with an error. That proves only that the request is over."""

    skew: Skew = NO_SKEW
    fault: Fault | None = None
    excused: bool = False
    """It failed in an outage, which costs no retry."""

    token_refused: bool = False
    """The target refused its token, and the step is tried with a new one, which costs no retry."""


class Lookup(Value, frozen=True):
    finding: Literal["applied", "absent", "not_found", "inconclusive"]
    began_ms: int
    ended_ms: int
    detail: str = ""
    observed: Json = None
    skew: Skew = NO_SKEW
    picked_result: bool = False
    """Its `result` chose what the caller gets. Otherwise the step's result is the whole answer."""
    unreachable: bool = False
    no_token: bool = False
    """It was never sent, because there was no token for it."""


class Step(Value, frozen=True):
    name: str
    resend: Literal["never", "always", "within"] = "never"
    resend_within_ms: int | None = None
    absent_after_ms: int | None = None
    timeout_ms: int = 0
    attempts: tuple[Attempt, ...] = ()
    applied_by: Literal["reply", "lookup", "operator"] | None = None
    result: Json = None
    encrypted_result: str | None = None
    """The result as it was, where `result` is masked and something may yet be built from it."""

    not_before_ms: int = 0
    lookups: int = 0
    """How many were made since the last attempt that may have arrived, or since a resume."""
    last_lookup: Lookup | None = None
    budget_from: int = 0
    """Attempts before this index belong to a retry budget that an operator has since renewed."""
    renewed_ms: int | None = None
    ruled_out: int = 0
    """An operator or a lookup found that the attempts before this index had no effect."""
    key_order: str | None = None
    """The order of its call's keys at admission, which every send keeps. None means sorted."""
    credit_ms: int = 0
    """The time that it has lost to outages, halts and queues, by which its deadline is later."""
    paused_since_ms: int | None = None
    """It is losing such time now."""
    looked_again: bool = False
    """It was handed off while its lookup could not be reached, and has been taken back since."""

    @property
    def in_flight(self) -> bool:
        return bool(self.attempts) and self.attempts[-1].outcome is None

    @property
    def unknown_attempts(self) -> list[Attempt]:
        """The attempts whose effect is unknown. A later rejection does not clear them."""
        if self.applied_by:
            return []
        return [each for each in self.attempts[self.ruled_out :] if each.outcome == "unknown"]

    @property
    def lookup_answered(self) -> bool:
        return self.last_lookup is not None and self.last_lookup.finding != "inconclusive"

    @property
    def tried(self) -> list[Attempt]:
        """The attempts since they were last renewed."""
        return [each for each in self.attempts[self.budget_from :] if not each.withheld]

    @property
    def attempts_used(self) -> int:
        """How many of those count against its tool's `retry.attempts`."""
        return sum(not (each.excused or each.token_refused) for each in self.tried)

    @property
    def began_ms(self) -> int:
        """The time from which its deadline is counted."""
        tried = self.tried
        return tried[0].started_ms if tried else self.renewed_ms or 0


class Approval(Value, frozen=True):
    approver: Actor
    manifest_digest: str
    decision: Literal["approve", "reject"]
    given_ms: int
    expires_ms: int
    comment: str | None = None
    withdrawn_ms: int | None = None
    skew: Skew = NO_SKEW


class ProbeResult(Value, frozen=True):
    name: str
    verdict: Verdict
    at_ms: int
    scope: str = "target"
    detail: str = ""
    observed: Json = None
    unreachable: bool = False


class Validation(Value, frozen=True):
    """One run of the probes, from its start until a verdict or a revalidation."""

    started_ms: int
    rounds: int = 0
    last_round_ms: int = 0
    passing_since_ms: int | None = None
    skew: Skew = NO_SKEW
    """As of its last round."""


class Wait(Value, frozen=True):
    """What the next send is waiting for. The wait ends by itself once its cause does."""

    on: Literal["approval", "queue", "predecessor", "lookup", "blocked"]
    reasons: tuple[Reason, ...]


class Demand(Value, frozen=True):
    """The approvals that the policy asked for once it had seen an operation's pre-reads."""

    approvals: int
    policy_revision: str
    reasons: tuple[Reason, ...]
    reason_digests: tuple[str, ...] = ()
    """Of the reasons that only the pre-reads gave. Their stored text may be masked."""


class Judged(Value, frozen=True):
    """Pre-reads that called for approvals. An approver judges them, and no send uses them."""

    demand: Demand
    responses: dict[str, Json]
    encrypted: str | None = None


class Stop(Value, frozen=True):
    """No more sends. If nothing can have been applied, the operation ends as `ends_as`."""

    ends_as: State
    reasons: tuple[Reason, ...]
    this_step_only: bool = False
    """It lapses if the open step turns out to have applied after all."""

    by: str | None = None
    """Who cancelled or rejected it, unless that was its own proposer."""


class Finding(Value, frozen=True):
    """An operator's report that the open step had no effect. It waits for one more lookup."""

    by: str
    evidence: str
    forced: bool = False
    checked: bool = False
    """A lookup that began after it was filed has ended."""


class Objection(Value, frozen=True):
    """What stood against an earlier call with the same aim, and has not been answered since."""

    kind: Literal["rejection", "evidence", "handoff"]
    operation_id: str
    subject: str
    """Who proposed that call."""

    message: str
    same_call: bool = False
    """A person decided about this very call or effect, and not only about its resource."""


class Omitted(Value, frozen=True):
    """Stands for a large answer to a read, which went to its caller and was not stored."""

    size_bytes: int
    sha256: str


class Client(Value, frozen=True):
    """The program that made a call, if it can answer requests for input."""

    label: str
    capabilities: dict[str, Json]
    is_old: bool = False
    """Whether it speaks a version of MCP from before 2026-07-28."""


class Answer(Value, frozen=True):
    index: int
    """Which of the question's requests it answers."""
    encrypted: str
    action: str | None = None
    """What the person chose, if the request was an elicitation. `error` if the client refused."""


class Question(Value, frozen=True):
    """The requests for input that a target has made together, in the middle of an attempt."""

    number: int
    attempt_id: str
    methods: tuple[str, ...]
    encrypted: str
    """Only this attempt needs it, so the journal does not come to depend on its data key."""
    answers: tuple[Answer, ...] = ()

    @property
    def unanswered(self) -> list[int]:
        answered = {each.index for each in self.answers}
        return [index for index in range(len(self.methods)) if index not in answered]


class Ending(Value, frozen=True):
    state: State
    reasons: tuple[Reason, ...] = ()


class Handoff(Value, frozen=True):
    reason: Reason
    at_ms: int
    accepted_by: str | None = None
    accepted_ms: int | None = None
    unreachable: bool = False
    """Its only cause is that a lookup or a probe could not be reached."""


class Operation(Value, frozen=True):
    id: str
    tenant: str
    proposer: Actor
    tool: str
    service: str
    revision: str
    manifest: str
    """The canonical JSON itself: parsing and writing it again need not give the same bytes."""
    manifest_digest: str
    call_digest: str
    """Of the tool's name and the arguments alone, so that it outlasts a change to the tool."""
    steps: tuple[Step, ...]
    ordered_arguments: str | None = None
    """The arguments as JSON in the caller's order of keys, where that is not the canonical one."""

    encrypted_arguments: str | None = None
    """Where some are redacted, and the manifest has a keyed digest in their place."""

    encrypted_resource: str | None = None
    """With those, where `resource` is a keyed digest of the one that the policy judges."""

    encrypted_echoes: str | None = None
    """The redacted values of the operation that it undoes, which its target may quote."""

    probe_names: tuple[str, ...] = ()
    chooses_probes: bool = False
    """Its tool has probes that only some calls need."""
    kind: Literal["mutation", "read"] = "mutation"
    hinted_read: bool = False
    """A mutation that its server calls a read. Each call is new, and none stays unknown."""

    resource: str | None = None
    other_resources: tuple[str, ...] = ()
    """Those that it holds together with `resource`."""
    resource_scopes: tuple[str, ...] = ()
    """Where else its resource is held, besides its own service."""

    effect_key: str | None = None
    cost: int | float = 0
    hides_cost: bool = False
    by_values: dict[str, str] = {}
    """The digest of its value for each `by` of its service's limits, under the grouping's name."""

    release_slot_when_applied: bool = False
    undoable: bool = False
    redact: tuple[str, ...] = ()
    fetched: tuple[str, ...] = ()
    """The paths of a compensation's arguments that the gateway fetched, which no agent may see."""

    labels: tuple[str, ...] = ()
    """Those that its tool gives to whoever is shown its answer."""
    proposed_under: tuple[str, ...] = ()
    """Its scope's labels at admission. They may have shaped it, so it is always judged by them."""

    task_id: str | None = None
    task_kind: str | None = None
    evidence_revision: int | None = None
    """The latest of its task's that it was judged against: its manifest's, or a reviewer's."""
    repeat_of: str | None = None
    compensates: str | None = None
    forced: bool = False
    """An operator asked for this compensation whatever stood against it."""

    serves: str | None = None
    """For an operator's compensation, the subject whose work it undoes."""
    serves_task: str | None = None
    """For a compensation: the task whose token made the call that it undoes."""
    client: Client | None = None

    trace: str | None = None
    """The proposal's W3C `traceparent`. It links spans, and proves nothing."""

    number: OperationNumber = OperationNumber(0)
    """Its place in lists and queues. It is 0 until the operation is recorded."""
    version: int = 0
    owner: ReplicaNumber | None = None
    """The replica that drives it. Replica numbers are never reused, so this is a fencing token."""
    created_ms: int = 0
    updated_ms: int = 0
    settled_ms: int | None = None
    skew: Skew = NO_SKEW
    """As of its admission, and then as of its settling."""

    key_digest: str | None = field(default=None, name="key_claim")
    """The digest of the idempotency key that it was admitted under, from which its id derives."""
    earlier_identical: str | None = field(default=None, name="earlier_lookalike")
    hold_group: str | None = None
    """The operation whose slot and resource this one takes over."""
    joined_by: tuple[str, ...] = ()
    joined_from: tuple[str, ...] = ()
    """The latest other tasks whose tokens have made the same call, and so may see this one."""
    """Other subjects who proposed the same effect. They may see it and may not approve it."""

    answer_owed: bool = False
    """Its proposer was told to wait or hung up, and has not had the final answer since."""

    follows: tuple[str, ...] = ()
    """If it is undoable: the last to change its resource, whose work its undoing brings back."""

    objection: Objection | None = None
    rejected: bool = False
    """An approver has rejected it, so it sends nothing more without a new approval."""

    approvals_required: int = 0
    approvals: tuple[Approval, ...] = ()
    wait: Wait | None = None
    turn: bool = False
    """The slot and resource are set aside for it."""
    turn_ms: int | None = None
    """The time of sending that its service's queue has promised it."""
    on_trial: bool = False
    """Its next attempt is to test whether its service has recovered."""
    trials: int = 0
    """How often it has been chosen for that."""
    before: dict[str, Json] | None = None
    encrypted_before: str | None = None
    judged: Judged | None = None
    """It lasts until the pre-reads are made again."""
    reason_digests: tuple[str, ...] = ()
    """Those of the last `Demand` that its approvers were shown."""
    masked: bool = False
    """Something was taken out of what a target said to one of its steps."""

    question: Question | None = None
    """It is open until its answers are released or dropped, and never outlasts its attempt."""
    questions_asked: int = 0

    omitted: Omitted | None = None
    finding: Finding | None = None
    stop: Stop | None = None
    validation: Validation | None = None
    probes: tuple[ProbeResult, ...] = ()
    refuted: bool = False
    reopened: bool = False
    """It was verified, and its probes have failed since. Its limits have been charged already."""

    restored: bool = field(default=False, name="doubted")
    """The journal was restored while it was unsettled."""
    may_repeat_forgotten: bool = False
    """It came after a restore, and a send that the journal forgot may have made its effect."""
    after_lost_key: bool = False
    """That risk comes from the loss of the data key, and from no known restore."""

    handoff: Handoff | None = None
    finished_by: str | None = None
    """The operator whose accepted handoff was closed. They may have finished it by hand."""

    repeated_by: str | None = None
    compensation: str | None = None
    undone_by: str | None = None
    """The compensation that has, or may have, taken effect."""

    compensated_by: str | None = None
    released: bool = False
    """A successor took its holds over and has settled."""
    ending: Ending | None = None

    @property
    def open_index(self) -> int:
        """The first step that has not applied; the number of steps if all have."""
        for index, step in enumerate(self.steps):
            if not step.applied_by:
                return index
        return len(self.steps)

    @property
    def open_step(self) -> Step | None:
        for step in self.steps:
            if not step.applied_by:
                return step
        return None

    @property
    def state(self) -> State:
        if self.ending:
            return self.ending.state
        step = self.open_step
        if step is None:
            return State.VALIDATION_FAILED if self.refuted else State.APPLIED_UNVERIFIED
        if step.in_flight:
            return State.IN_FLIGHT
        if self.kind == "mutation" and step.unknown_attempts:
            return State.OUTCOME_UNKNOWN
        if self.stop or (self.wait and self.wait.on == "blocked"):
            return State.BLOCKED
        if self.wait and self.wait.on == "approval":
            return State.AWAITING_APPROVAL
        return State.DISPATCH_PENDING

    @property
    def may_have_effect(self) -> bool:
        if self.kind == "read":
            return False
        first = self.steps[0]
        return bool(first.applied_by or first.in_flight or first.unknown_attempts)

    @property
    def ended_with_nothing(self) -> bool:
        return self.ending is not None and self.ending.state in NOTHING_APPLIED

    @property
    def accepted_by(self) -> str | None:
        """The operator who has accepted its handoff, and may be doing the rest by hand."""
        return self.handoff.accepted_by if self.handoff else None

    @property
    def keeps_looking(self) -> bool:
        """Whether the gateway may yet take its handoff back, which it does not once accepted."""
        return self.handoff is not None and self.handoff.unreachable and not self.accepted_by

    @property
    def undone(self) -> bool:
        return bool(self.undone_by or self.compensated_by)

    @property
    def succeeded(self) -> bool:
        """Whether its caller may act as if the call had worked."""
        ending = self.ending
        if ending is None or self.undone:
            return False
        if ending.state is State.CLOSED_UNVERIFIED:
            return ending.reasons[0].code == "validation_none"
        return ending.state in (State.OUTCOME_VERIFIED, State.ANSWERED)

    @property
    def known_by_content(self) -> bool:
        """Whether a call with no key is matched to it by subject, tool and arguments alone."""
        is_plain = self.effect_key is None and self.compensates is None
        return is_plain and self.kind == "mutation" and not self.hinted_read

    @property
    def only_reads(self) -> bool:
        """Whether its owner or its server calls it a read."""
        return self.kind == "read" or self.hinted_read

    @property
    def resources(self) -> tuple[str, ...]:
        return () if self.resource is None else (self.resource, *self.other_resources)

    @property
    def holds_resource(self) -> bool:
        if self.ending or self.released or self.reopened or self.kind == "read":
            return False
        first = self.steps[0]
        if self.turn or first.applied_by:
            return True
        return any(each.outcome != "not_sent" for each in first.attempts)

    @property
    def holds_slot(self) -> bool:
        if self.release_slot_when_applied and self.open_step is None:
            return False
        return self.holds_resource

    @property
    def predecessor(self) -> str | None:
        return self.compensates or self.repeat_of

    @property
    def group(self) -> str:
        """It and those that take its holds over count as one holder, under this name."""
        return self.hold_group or self.id

    def is_running(self, attempt_id: str) -> bool:
        step = None if self.ending else self.open_step
        return step is not None and step.in_flight and step.attempts[-1].id == attempt_id

    def is_known_in(self, task_id: str | None) -> bool:
        """Whether it is within sight of a token for this task. None is any other token."""
        return task_id in (None, self.task_id) or task_id in self.joined_from

    def proposed_by(self, subject: str) -> bool:
        return subject == self.proposer.subject or subject in self.joined_by

    def is_news(self, demand: Demand | None) -> bool:
        """Whether it gives a reason that approvers were not shown, so their approvals end."""
        return demand is not None and not {*demand.reason_digests} <= {*self.reason_digests}

    def valid_approvals(self, now: Moment) -> list[Approval]:
        """For this digest, unexpired, not withdrawn, not a proposer's; each approver's latest."""
        latest = {each.approver.subject: each for each in self.approvals}
        return [
            each
            for subject, each in latest.items()
            if each.decision == "approve"
            and each.manifest_digest == self.manifest_digest
            and each.withdrawn_ms is None
            and now.ms < now.skew.earliest(each.expires_ms, each.skew)
            and not self.proposed_by(subject)
        ]
