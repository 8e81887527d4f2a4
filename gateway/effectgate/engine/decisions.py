"""Asking the policy for a decision, and preparing the record of it for the journal."""

import asyncio
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import cast

from effectgate.engine.pre_reads import PastPreReads
from effectgate.payloads.manifests import true_manifest
from effectgate.payloads.redaction import unreadable
from effectgate.payloads.scope_facts import with_values_again, without_values
from effectgate.runtime.setup import Setup
from effectgate.telemetry.spans import span
from effectgate_journal import reads
from effectgate_journal.errors import Refused
from effectgate_journal.model import events
from effectgate_journal.model.encryption import DataKey
from effectgate_journal.model.operation import Reason
from effectgate_journal.model.scopes import ScopeKey
from effectgate_policies import Decision, Policy, PolicyInput, PolicyUnavailable

_SHADOW_TIMEOUT_S = 0.25
_WITHHELD = "the policy's reason is not shown here, because it may quote a pre-read"


async def decide(
    setup: Setup, policy_input: PolicyInput, notes: list[events.Note]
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
        shadow = await _ask_shadow(setup.shadow, policy_input)
        if (shadow.allow, shadow.approvals_required) != (live.allow, live.approvals_required):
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


async def _ask_shadow(shadow: Policy, policy_input: PolicyInput) -> events.Decision:
    try:
        async with asyncio.timeout(_SHADOW_TIMEOUT_S):
            return await _ask(shadow, policy_input)
    except (PolicyUnavailable, TimeoutError) as error:
        reason = Reason("policy_unavailable", str(error) or "the shadow policy was too slow")
        return events.Decision(False, 0, (reason,), shadow.revision)


@dataclass(frozen=True, slots=True)
class Recorded:
    operation_id: str
    at_ms: int
    policy_input: PolicyInput
    allow: bool
    approvals_required: int


def recorded_decisions(
    journal_url: str, key: DataKey | None, tools_with_pre_reads: Container[str] = ()
) -> Iterator[Recorded]:
    """Every decision in a journal, oldest first. Raises `JournalError`."""
    pre_reads = PastPreReads(key)
    with reads.past_scopes(journal_url) as scope_at:
        for stored, operation in reads.all_events(journal_url):
            event = stored.event
            if operation:
                pre_reads.see(stored, operation)
            if not (operation and isinstance(event, events.Decided)):
                continue
            manifest = true_manifest(operation, key)
            if event.tool_revision:
                manifest |= {"tool_revision": event.tool_revision, "resource": event.resource}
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
            yield Recorded(operation.id, stored.at_ms, policy_input, allow, required)
