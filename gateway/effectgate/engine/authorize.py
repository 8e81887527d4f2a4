"""Answering `rules.authority`'s questions about an operation from the configuration in force."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from effectgate.config import Prepared, Step
from effectgate.engine.decisions import ShadowInput, decide
from effectgate.engine.policy_input import policy_input
from effectgate.engine.pre_reads import with_pre_reads
from effectgate.engine.signing_in import REFUSED, UNAVAILABLE, USER_TOKEN_NEEDED
from effectgate.identity import Principal
from effectgate.identity.principal import EVERY_TENANT
from effectgate.payloads.manifests import principal_of
from effectgate.payloads.masking import REDACTED
from effectgate.payloads.redaction import carries_mask
from effectgate.runtime.drift import NoUser
from effectgate.runtime.setup import Setup
from effectgate_adapters import ToolsUnavailable
from effectgate_adapters.credentials import NotSignedIn
from effectgate_journal.model import events
from effectgate_journal.model.encryption import DataKey
from effectgate_journal.model.operation import Actor, Demand, Moment, Operation, Reason
from effectgate_journal.model.scopes import NO_LABELS, Labelling
from effectgate_journal.rules.attempt import Intent
from effectgate_journal.rules.authority import Allowed, NoAnswer
from effectgate_policies import Phase, PolicyUnavailable
from effectgate_policies.policy_input import EarlierFacts, ScopeFacts


@dataclass(slots=True)
class CurrentConfiguration:
    setup: Setup
    key: DataKey
    operation: Operation
    now: Moment
    notes: list[events.Note]
    """Each decision is added, to be journaled."""
    scope: ScopeFacts | None = field(default=None, kw_only=True)
    earlier: list[EarlierFacts] | None = field(default=None, kw_only=True)
    for_shadow: ShadowInput | None = field(default=None, kw_only=True)
    has_pre_reads: bool = field(default=False, kw_only=True)
    """Whether the operation has those that this send is built from."""

    @property
    def has_custom_policy(self) -> bool:
        return self.setup.policy.custom

    def tool_revision(self) -> str | None:
        tool = self.setup.config.tools.get(self.operation.tool)
        return tool.plan.revision if tool else None

    def principal(self, actor: Actor) -> Principal | None:
        principal = self.setup.config.directory.current(principal_of(actor))
        if principal is None or principal.subject != actor.subject:
            return None
        return principal if principal.tenant in (self.operation.tenant, EVERY_TENANT) else None

    async def drift(self) -> str | None:
        user = self.setup.users.find(self.operation.proposer.delegation)
        try:
            return await self.setup.drift.fault(self.operation.tool, user)
        except NoUser:
            raise NoAnswer(USER_TOKEN_NEEDED.code, USER_TOKEN_NEEDED.message) from None
        except NotSignedIn as error:
            raise NoAnswer(REFUSED if error.is_refused else UNAVAILABLE, str(error)) from None
        except ToolsUnavailable as error:
            message = f"the tool cannot be compared with its lock: {error}"
            raise NoAnswer("target_unavailable", message) from None

    async def decide(
        self, phase: Phase, principal: Principal, approvers: Sequence[Principal] = ()
    ) -> events.Decision:
        asked = policy_input(
            phase,
            principal,
            self.operation,
            self.now.ms,
            self.key,
            approvers,
            scope=self.scope,
            earlier=self.earlier,
        )
        with_pre_reads(asked, self.setup, self.operation, self.key, are_made=self.has_pre_reads)
        try:
            return await decide(self.setup, asked, self.notes, self.for_shadow)
        except PolicyUnavailable as error:
            raise NoAnswer("policy_unavailable", str(error)) from None

    async def reasons_without_pre_reads(self) -> tuple[Reason, ...]:
        """What the policy says of this send while pre-reads are pending. It is not journaled."""
        op = self.operation
        pending = replace(self, notes=[], has_pre_reads=False)
        phase: Phase = "read" if op.kind == "read" else "dispatch"
        proposer = self.principal(op.proposer)
        return (await pending.decide(phase, proposer)).reasons if proposer else ()

    def mask_in_arguments(self) -> str | None:
        is_masked = carries_mask(self.operation, self.operation.fetched) and self.setup.masks()
        return REDACTED if is_masked else None


@dataclass(slots=True)
class AtAdmission(CurrentConfiguration):
    """For the first attempt, it reuses what was found out about the proposal a moment ago."""

    caller: Principal
    proposal_decision: events.Decision

    def principal(self, actor: Actor) -> Principal:
        """The caller's token was checked as its request arrived."""
        return replace(self.caller, expires_ms=None) if self.caller.expires_ms else self.caller

    async def drift(self) -> None:
        """Admission has compared the tool with its lock."""

    async def decide(
        self, phase: Phase, principal: Principal, approvers: Sequence[Principal] = ()
    ) -> events.Decision:
        """The built-in policy decides a first `dispatch` exactly as it decided `propose`."""
        shadow = self.setup.shadow
        if phase == "dispatch" and (self.has_custom_policy or (shadow and shadow.custom)):
            return await CurrentConfiguration.decide(self, phase, principal)
        return self.proposal_decision


def intent_for(
    attempt_id: str,
    step: Step,
    request: Prepared | None,
    allowed: Allowed,
    labels: Labelling = NO_LABELS,
    demand: Demand | None = None,
) -> Intent:
    return Intent(
        attempt_id,
        request.target if request else None,
        step.timeout_ms,
        allowed.approvals_required,
        allowed.approvers,
        step.lookup_finds,
        step.names_its_operation,
        labels=labels,
        why_approval=allowed.why_approval,
        demand=demand,
    )
