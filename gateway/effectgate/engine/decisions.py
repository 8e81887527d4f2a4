"""Asking the policy for a decision, and preparing the record of it for the journal."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import cast

from effectgate.payloads.manifests import true_manifest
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


async def decide(
    setup: Setup, policy_input: PolicyInput, notes: list[events.Note]
) -> events.Decision:
    """Adds what is to be journaled to `notes`. Raises `PolicyUnavailable`."""
    about = policy_input["operation"]
    with span("decision", about["id"] if about else "", phase=policy_input["phase"]):
        live = as_recorded(await setup.policy.decide(policy_input))
    asked = {name: value for name, value in policy_input.items() if name != "manifest"}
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


def as_recorded(decision: Decision) -> events.Decision:
    reasons = tuple(Reason(each.code, each.message) for each in decision.reasons)
    return events.Decision(decision.allow, decision.approvals_required, reasons, decision.revision)


async def _ask_shadow(shadow: Policy, policy_input: PolicyInput) -> events.Decision:
    try:
        async with asyncio.timeout(_SHADOW_TIMEOUT_S):
            return as_recorded(await shadow.decide(policy_input))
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


def recorded_decisions(journal_url: str, key: DataKey | None) -> Iterator[Recorded]:
    """Every decision in a journal, oldest first. Raises `JournalError`."""
    with reads.past_scopes(journal_url) as scope_at:
        for stored, operation in reads.all_events(journal_url):
            event = stored.event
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
            allow, required = event.decision.allow, event.decision.approvals_required
            yield Recorded(operation.id, stored.at_ms, policy_input, allow, required)
