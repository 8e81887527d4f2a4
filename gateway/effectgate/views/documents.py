"""Builds the JSON that shows operations, halts and tools, with their secrets masked."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import lru_cache
from typing import TypeAlias

from msgspec.structs import replace

from effectgate import wire
from effectgate.actions import action_commands
from effectgate.config import Config, Tool
from effectgate.engine import access, exposure
from effectgate.identity import Principal
from effectgate.identity.principal import EVERY_TENANT
from effectgate.payloads import thresholds
from effectgate.payloads.manifests import digest_of
from effectgate.payloads.masking import REDACTED, Masker
from effectgate.payloads.redaction import redacted_paths, redaction, took_whole_answer
from effectgate.runtime.runtime import Runtime
from effectgate.views import handoff
from effectgate.views.summary import reasons, summary, with_observed_reasons
from effectgate_journal.model import events
from effectgate_journal.model.encryption import DataKey
from effectgate_journal.model.halts import Halt
from effectgate_journal.model.holds import ActiveOperation
from effectgate_journal.model.operation import (
    Handoff,
    Json,
    Operation,
    ProbeResult,
    Reason,
    Skew,
    Step,
)
from effectgate_journal.model.states import State

_WITHHELD = " Its result is not shown, because it came from a lookup that you may not see."

_Showing: TypeAlias = Callable[[Json], Json]


@lru_cache(maxsize=64)
def _second(unix_s: int) -> str:
    return datetime.fromtimestamp(unix_s, UTC).isoformat()[:19]


def timestamp(unix_ms: int) -> str:
    return f"{_second(unix_ms // 1000)}.{unix_ms % 1000:03}Z"


def timestamp_if(unix_ms: int | None) -> str | None:
    return None if unix_ms is None else timestamp(unix_ms)


def operation(
    runtime: Runtime, op: Operation, viewer: Principal, *, replayed: bool = False
) -> wire.Operation:
    """Show an operation. An agent sees the verdicts of lookups and probes, but not their data."""
    exposure.note(op)
    config, state, oversees = runtime.setup.config, op.state, access.oversees(viewer)
    manifest, hide = redaction(config, op, also=() if oversees else op.fetched)
    if op.objection and not oversees and op.objection.subject != viewer.subject:
        op = replace(op, objection=replace(op.objection, message="it was not allowed to proceed"))
    if thresholds.are_hidden_from(config, viewer):
        op = thresholds.of_operation(op)
    valid = op.valid_approvals(runtime.now()) if op.approvals else []
    last, sees_reads = op.steps[-1], oversees and not redacted_paths(config, op)
    op = with_observed_reasons(op) if sees_reads else op
    withheld = not sees_reads and took_whole_answer(config, op, last.name, last.last_lookup)
    result = None if withheld else hide(last.result)
    masked = not withheld and (op.masked or (hide.hides_anything and result != last.result))
    # The true digest would let an agent confirm a guess at the arguments that were fetched.
    digest = op.manifest_digest
    if op.fetched and not oversees:
        digest, hide = digest_of(manifest), hide.with_also(digest)
    observed: _Showing | None = hide if sees_reads else _unobserved if oversees else None
    shown: wire.Operation = {
        "id": op.id,
        "state": state.value,
        "verified": state is State.OUTCOME_VERIFIED and not op.undone,
        "terminal": op.ending is not None,
        "replayed": replayed,
        "summary": hide(summary(op, replayed, masked)) + (_WITHHELD if withheld else ""),
        "reasons": _reasons(reasons(op), hide),
        "tenant": op.tenant,
        "subject": op.proposer.subject,
        "tool": op.tool,
        "service": op.service,
        "kind": op.kind,
        "manifest": manifest,
        "manifest_digest": digest,
        "result": result,
        "result_omitted": op.omitted is not None,
        "masked": masked,
        "steps": [_step(each, hide, observed) for each in op.steps],
        "attempts": [
            {
                "id": each.id,
                "step": step.name,
                "target": each.target,
                "outcome": each.outcome,
                "detail": hide(each.detail),
                "reply": hide(each.record),
                "started_at": timestamp(each.started_ms),
                "finished_at": timestamp_if(each.finished_ms),
            }
            for step in op.steps
            for each in step.attempts
        ],
        "probes": [probe(each, hide, observed) for each in op.probes],
        "approvals_required": op.approvals_required,
        "approvals": [
            {
                "approver": each.approver.subject,
                "decision": each.decision,
                "manifest_digest": digest,
                "comment": hide(each.comment),
                "valid": each in valid,
                "given_at": timestamp(each.given_ms),
                "expires_at": timestamp(each.expires_ms),
                "withdrawn_at": timestamp_if(each.withdrawn_ms),
            }
            for each in op.approvals
        ],
        "handoff": _handoff(op, op.handoff, hide) if op.handoff else None,
        "holds": handoff.holds(op),
        "cost": _cost(op, hide),
        "task_id": op.task_id,
        "repeat_of": op.repeat_of,
        "repeated_by": op.repeated_by,
        "compensates": op.compensates,
        "compensation": op.compensation,
        "compensated_by": op.compensated_by,
        "created_at": timestamp(op.created_ms),
        "updated_at": timestamp(op.updated_ms),
        "settled_at": timestamp_if(op.settled_ms),
    }
    if shown["handoff"]:
        tool = config.tools.get(op.tool)
        shown["handoff"]["next"] = action_commands(shown, bool(tool and tool.compensate))
    return shown


def _unobserved(observed: Json) -> Json:
    return None if observed is None else REDACTED


def probe(result: ProbeResult, hide: _Showing, observed: _Showing | None) -> wire.Probe:
    return {
        "name": result.name,
        "verdict": result.verdict,
        "scope": result.scope,
        "detail": hide(result.detail),
        "observed": observed(result.observed) if observed else None,
        "at": timestamp(result.at_ms),
    }


def hides_cost(config: Config, op: Operation) -> bool:
    return bool(redacted_paths(config, op)) and _cost(op, redaction(config, op)[1]) is None


def _cost(op: Operation, hide: Masker) -> float | None:
    return op.cost if hide(op.cost) == op.cost else None


def _reasons(found: Iterable[Reason], hide: Masker) -> list[wire.Reason]:
    return [{"code": each.code, "message": hide(each.message)} for each in found]


def _step(step: Step, hide: Masker, observed: _Showing | None) -> wire.Step:
    shown: wire.Step = {
        "name": step.name,
        "status": "applied",
        "applied_by": step.applied_by,
        "last_lookup": None,
    }
    if not step.applied_by:
        shown["status"] = (
            "in_flight" if step.in_flight else "unknown" if step.unknown_attempts else "pending"
        )
    if last := step.last_lookup:
        shown["last_lookup"] = {
            "finding": last.finding,
            "detail": hide(last.detail),
            "observed": observed(last.observed) if observed else None,
            "at": timestamp(last.ended_ms),
        }
    return shown


def _handoff(op: Operation, made: Handoff, hide: Masker) -> wire.Handoff:
    return {
        "reason": _reasons([made.reason], hide)[0],
        "at": timestamp(made.at_ms),
        "last_confirmed": handoff.last_confirmed(op),
        "open_effects": handoff.open_effects(op),
        "held": hide(handoff.held(op)),
        "missing": handoff.missing(op),
        "keeps_looking": op.keeps_looking,
        "next": [],
        "accepted_by": made.accepted_by,
        "accepted_at": timestamp_if(made.accepted_ms),
    }


def dry_run(
    draft: Operation, key: DataKey, decision: events.Decision, halts: list[Reason]
) -> wire.DryRun:
    manifest, hide = redaction(None, draft, key)
    return {
        "manifest": manifest,
        "manifest_digest": draft.manifest_digest,
        "decision": {
            "allow": decision.allow,
            "approvals_required": decision.approvals_required,
            "reasons": _reasons(decision.reasons, hide),
            "policy_revision": decision.policy_revision,
        },
        "reasons": _reasons([*decision.reasons, *halts], hide),
    }


def halt(made: Halt, viewer: Principal, skew: Skew) -> wire.Halt:
    may_read = made.tenant is not None or viewer.tenant == EVERY_TENANT
    return {
        "id": made.id,
        "reason": made.reason if may_read else reason_for_a_tenant(made),
        "by": made.by,
        "tenant": made.tenant,
        "service": made.service,
        "tool": made.tool,
        "subject": made.subject,
        "at": timestamp(made.at_ms),
        "expires_at": timestamp_if(made.ends_ms(skew)),
    }


def reason_for_a_tenant(made: Halt) -> str:
    """What a tenant is shown in place of a global halt's reason, which may be about another."""
    if made.is_automatic:
        return "the service reached its `halt_after`"
    return "an operator of the whole fleet set this halt"


def holder(taken: ActiveOperation) -> wire.Seat:
    return {
        "id": taken.id,
        "state": taken.state.value,
        "tenant": taken.tenant,
        "subject": taken.subject,
        "tool": taken.tool,
    }


def tool(declared: Tool) -> wire.Tool:
    return {
        "name": declared.name,
        "description": declared.description,
        "kind": declared.plan.kind,
        "service": declared.plan.service,
        "input_schema": declared.input_schema,
        "verifiable": declared.plan.validation is not None,
    }
