"""Asking the policy for a decision, and preparing the record of it for the journal."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias, cast

from effectgate.engine.pre_reads import PastPreReads
from effectgate.payloads.manifests import naming, true_manifest
from effectgate.payloads.redaction import unreadable
from effectgate.payloads.scope_facts import with_values_again, without_values
from effectgate.runtime.setup import Setup
from effectgate.telemetry.spans import span
from effectgate_journal import reads
from effectgate_journal.errors import JournalError, Refused
from effectgate_journal.model import events
from effectgate_journal.model.encryption import DataKey
from effectgate_journal.model.operation import Operation, Reason
from effectgate_journal.model.scopes import ScopeKey
from effectgate_policies import Decision, Policy, PolicyInput, PolicyUnavailable
from effectgate_policies.policy_input import ManifestFacts

log = logging.getLogger(__name__)

ShadowInput: TypeAlias = Callable[[PolicyInput], Awaitable[PolicyInput]]
"""Makes the shadow policy's input from the live one."""

NO_ANSWER = "policy_unavailable"
"""The code of the one reason that is recorded for a shadow policy that made no decision."""

_SHADOW_TIMEOUT_S = 0.25
_WITHHELD = "the policy's reason is not shown here, because it may quote a pre-read"


async def decide(
    setup: Setup,
    policy_input: PolicyInput,
    notes: list[events.Note],
    for_shadow: ShadowInput | None,
) -> events.Decision:
    """Adds what is to be journaled to `notes`. Raises `PolicyUnavailable`."""
    about = policy_input["operation"]
    with span("decision", about["id"] if about else "", phase=policy_input["phase"]):
        live = await _ask(setup.policy, policy_input)
    asked = {name: value for name, value in policy_input.items() if name != "manifest"}
    if "before" in policy_input:  # the `pre_read` event has them
        asked["before"] = unreadable(policy_input["before"])
    trusted: tuple[int, ...] = ()
    if scope := policy_input.get("scope"):
        asked["scope"], trusted = without_values(scope, policy_input["manifest"]["arguments"])
    if earlier := policy_input.get("earlier"):  # those may be redacted, or another subject's
        asked["earlier"] = [{**each, "arguments": {}} for each in earlier]
    notes.append(events.Decided(asked, live, trusted_arguments=trusted))
    if setup.shadow:
        shadow = await _ask_shadow(setup.shadow, policy_input, for_shadow)
        differs = (shadow.allow, shadow.approvals_required) != (live.allow, live.approvals_required)
        if differs or is_no_answer(shadow):
            notes.append(events.ShadowDisagreed(policy_input["phase"], live, shadow))
    return live


@contextmanager
def policy_required() -> Iterator[None]:
    """Refuses the request if the policy cannot answer."""
    try:
        yield
    except PolicyUnavailable as error:
        raise Refused("policy_unavailable", str(error), retry_after_ms=1000) from None


async def _ask(policy: Policy, policy_input: PolicyInput) -> events.Decision:
    saw_pre_reads = policy.reads_before and "before" in policy_input
    return as_recorded(await policy.decide(policy_input), saw_pre_reads=saw_pre_reads)


def as_recorded(decision: Decision, *, saw_pre_reads: bool = False) -> events.Decision:
    reasons = tuple(
        Reason(each.code, _WITHHELD, observed=each.message)
        if saw_pre_reads and not each.quotes_no_pre_read
        else Reason(each.code, each.message)
        for each in decision.reasons
    )
    return events.Decision(decision.allow, decision.approvals_required, reasons, decision.revision)


def is_no_answer(shadow: events.Decision) -> bool:
    return [each.code for each in shadow.reasons] == [NO_ANSWER]


async def _ask_shadow(
    shadow: Policy, asked: PolicyInput, for_shadow: ShadowInput | None
) -> events.Decision:
    """Nothing that goes wrong here may reach the live decision."""
    try:
        async with asyncio.timeout(_SHADOW_TIMEOUT_S):
            return await _ask(shadow, await for_shadow(asked) if for_shadow else asked)
    except (PolicyUnavailable, JournalError, TimeoutError) as error:
        cause = str(error) or "the shadow policy was too slow"
    except Exception as error:  # its text may quote an argument
        cause = f"the shadow policy failed with {type(error).__name__}"
        log.warning("%s", cause)
    return events.Decision(False, 0, (Reason(NO_ANSWER, cause),), shadow.revision)


@dataclass(frozen=True, slots=True)
class Recorded:
    operation_id: str
    at_ms: int
    policy_input: PolicyInput
    allow: bool
    approvals_required: int
    operation: Operation


def recorded_decisions(
    journal_url: str,
    key: DataKey | None,
    tools_with_pre_reads: Container[str] = (),
    see: Callable[[events.StoredEvent, Operation | None], None] = lambda *_: None,
) -> Iterator[Recorded]:
    """Every decision in a journal, oldest first. Raises `JournalError`.

    `see` is given every event in order, up to the decision that is yielded.
    """
    pre_reads = PastPreReads(key)
    with reads.past_scopes(journal_url) as scope_at:
        for stored, operation in reads.all_events(journal_url):
            event = stored.event
            see(stored, operation)
            if operation:
                pre_reads.see(stored, operation)
            if not (operation and isinstance(event, events.Decided)):
                continue
            manifest = _manifest_judged(event, operation, key)
            policy_input = cast(PolicyInput, {**event.input, "manifest": manifest})
            if seen := event.input.get("scope"):
                scope = scope_at(
                    ScopeKey(seen["kind"], operation.tenant, seen["id"]), seen["version"]
                )
                own = event.trusted_arguments, manifest["arguments"]
                policy_input["scope"] = with_values_again(seen, *own, scope)
            has_pre_reads = operation.tool in tools_with_pre_reads
            pre_reads.restore(policy_input, operation, has_pre_reads=has_pre_reads)
            allow, required = event.decision.allow, event.decision.approvals_required
            yield Recorded(operation.id, stored.at_ms, policy_input, allow, required, operation)


def _manifest_judged(event: events.Decided, op: Operation, key: DataKey | None) -> ManifestFacts:
    """A call that was made again after its tool had changed is filed under the first operation."""
    manifest = true_manifest(op, key)
    if not event.tool_revision:
        return manifest
    manifest["tool_revision"] = event.tool_revision
    resources = (event.resource, *event.other_resources) if event.resource else ()
    if resources == op.resources:  # the manifest has them unmasked
        return manifest
    manifest.pop("other_resources", None)
    return cast(ManifestFacts, naming(manifest, resources))
