"""The journal's values as callers see them, with redacted arguments taken out."""

from collections.abc import Iterable
from datetime import UTC, datetime
from functools import lru_cache
from typing import cast
from urllib.parse import unquote

from msgspec import to_builtins
from msgspec.json import decode, encode

from effectgate import wire
from effectgate.config import Config, Tool
from effectgate.engine import handoff
from effectgate.engine.core import Core
from effectgate.engine.manifests import manifest_of
from effectgate.engine.masking import REDACTED, Masker, paths_to_hidden, redacted
from effectgate.engine.summary import reasons, summary
from effectgate_journal import facts, task_facts
from effectgate_journal.halts import Halt
from effectgate_journal.holds import Seat
from effectgate_journal.operation import Handoff, Json, Operation, ProbeResult, Reason, Step
from effectgate_journal.records import Entry
from effectgate_journal.states import State

_NOTHING_HIDDEN = Masker(())
# In an event, the keys under which a target's, a policy's or a person's words can stand.
_FREE_TEXT = frozenset(
    {"record", "result", "observed", "responses", "detail", "message", "resource"}
    | {"evidence", "comment", "reason"}
)


@lru_cache(maxsize=64)
def _second(unix_s: int) -> str:
    return datetime.fromtimestamp(unix_s, UTC).isoformat()[:19]


def timestamp(unix_ms: int) -> str:
    return f"{_second(unix_ms // 1000)}.{unix_ms % 1000:03}Z"


def timestamp_if(unix_ms: int | None) -> str | None:
    return None if unix_ms is None else timestamp(unix_ms)


def redaction(config: Config | None, op: Operation) -> tuple[wire.Manifest, Masker]:
    """The manifest as it may be shown, and what hides its secrets in any other text."""
    manifest = cast(wire.Manifest, manifest_of(op))
    paths = _redacted_paths(config, op)
    if not paths:
        return manifest, _NOTHING_HIDDEN
    arguments, hide = redacted(manifest["arguments"], paths)
    # A resource is escaped in its own way, and a cost is computed, so neither is a plain echo.
    if op.resource and hide(unescaped := unquote(op.resource)) != unescaped:
        hide = hide.with_also(op.resource)
    if (tool := config and config.tools.get(op.tool)) and tool.redacts_cost:
        hide = hide.with_also(str(op.cost))
    return {**manifest, "arguments": arguments, "resource": hide(manifest["resource"])}, hide


def redaction_inherited(config: Config, original: Operation, draft: Operation) -> tuple[str, ...]:
    """What a compensation redacts: its tool's paths, and wherever the original's secrets went."""
    found = paths_to_hidden(manifest_of(draft)["arguments"], redaction(config, original)[1])
    return tuple(dict.fromkeys((*draft.redact, *found)))


def _redacted_paths(config: Config | None, op: Operation) -> tuple[str, ...]:
    tool = config and config.tools.get(op.tool)
    return (*op.redact, *(tool.redact if tool else ()))


def operation(core: Core, op: Operation, *, replayed: bool = False) -> wire.Operation:
    config, state = core.setup.config, op.state
    manifest, hide = redaction(config, op)
    valid = op.valid_approvals(core.now_ms()) if op.approvals else []
    return {
        "id": op.id,
        "state": state.value,
        "verified": state is State.OUTCOME_VERIFIED,
        "terminal": op.ending is not None,
        "replayed": replayed,
        "summary": hide(summary(op, replayed)),
        "reasons": _reasons(reasons(op), hide),
        "tenant": op.tenant,
        "subject": op.proposer.subject,
        "tool": op.tool,
        "service": op.service,
        "kind": op.kind,
        "manifest": manifest,
        "manifest_digest": op.manifest_digest,
        "result": hide(op.steps[-1].result),
        "steps": [_step(each, hide) for each in op.steps],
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
        "probes": [probe(each, hide) for each in op.probes],
        "approvals_required": op.approvals_required,
        "approvals": [
            {
                "approver": each.approver.subject,
                "decision": each.decision,
                "manifest_digest": each.manifest_digest,
                "comment": hide(each.comment),
                "valid": each in valid,
                "given_at": timestamp(each.given_ms),
                "expires_at": timestamp(each.expires_ms),
                "withdrawn_at": timestamp_if(each.withdrawn_ms),
            }
            for each in op.approvals
        ],
        "handoff": _handoff(op, op.handoff, config, hide) if op.handoff else None,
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


def probe(result: ProbeResult, hide: Masker = _NOTHING_HIDDEN) -> wire.Probe:
    return {
        "name": result.name,
        "verdict": result.verdict,
        "scope": result.scope,
        "detail": hide(result.detail),
        "observed": hide(result.observed),
        "at": timestamp(result.at_ms),
    }


def hides_cost(config: Config, op: Operation) -> bool:
    return bool(_redacted_paths(config, op)) and _cost(op, redaction(config, op)[1]) is None


def _cost(op: Operation, hide: Masker) -> float | None:
    return op.cost if hide(op.cost) == op.cost else None


def _reasons(found: Iterable[Reason], hide: Masker) -> list[wire.Reason]:
    return [{"code": each.code, "message": hide(each.message)} for each in found]


def _step(step: Step, hide: Masker) -> wire.Step:
    shown: wire.Step = {
        "name": step.name,
        "status": "applied",
        "applied_by": step.applied_by,
        "last_lookup": None,
    }
    if not step.applied_by:
        shown["status"] = "in_flight" if step.in_flight else "unknown" if step.doubts else "pending"
    if last := step.last_lookup:
        shown["last_lookup"] = {
            "finding": last.finding,
            "detail": hide(last.detail),
            "observed": hide(last.observed),
            "at": timestamp(last.ended_ms),
        }
    return shown


def _handoff(op: Operation, made: Handoff, config: Config, hide: Masker) -> wire.Handoff:
    return {
        "reason": _reasons([made.reason], hide)[0],
        "at": timestamp(made.at_ms),
        "last_confirmed": handoff.last_confirmed(op),
        "open_effects": handoff.open_effects(op),
        "held": hide(handoff.held(op)),
        "missing": handoff.missing(op),
        "next": handoff.next_commands(op, made, config.tools.get(op.tool)),
        "accepted_by": made.accepted_by,
        "accepted_at": timestamp_if(made.accepted_ms),
    }


def event(
    config: Config | None, stored: facts.Event, op: Operation | None, with_claims: bool
) -> wire.Event:
    data = to_builtins(stored.fact)
    event_type = data.pop("type")
    if isinstance(stored.fact, facts.Proposed):
        first = stored.fact.operation
        who = first.proposer.subject
        data = {"tool": first.tool, "subject": who, "manifest_digest": first.manifest_digest}
    elif isinstance(stored.fact, task_facts.Charged) and stored.fact.hidden:
        data["use"]["cost_micros"] = REDACTED
    hide = redaction(config, op)[1] if op else _NOTHING_HIDDEN
    return {
        "seq": stored.seq,
        "at": timestamp(stored.at_ms),
        "type": event_type,
        "tenant": stored.tenant,
        "operation_id": stored.operation_id,
        "state": cast(wire.State | None, stored.state),
        "data": _shown(data, hide, with_claims),
        "hash": stored.hash,
    }


def exported(config: Config, entry: Entry, op: Operation | None) -> bytes | None:
    """An event's whole data less what is redacted, or None if that takes nothing out."""
    if op is None:
        if entry.type != "task_charged" or not (data := decode(entry.data)).get("hidden"):
            return None
        return encode({**data, "use": {**data["use"], "cost_micros": REDACTED}})
    if not _redacted_paths(config, op):
        return None
    manifest, hide = redaction(config, op)
    data = decode(entry.data)
    shown = _shown(data, hide, with_claims=True)
    if entry.type == "proposed":
        # An effect key is escaped, so a secret in it might not be recognised.
        shown["operation"] |= {"manifest": encode(manifest).decode(), "effect_key": REDACTED}
    return None if shown == data else encode(shown)


def _shown(data: Json, hide: Masker, with_claims: bool) -> Json:
    if isinstance(data, list | tuple):
        return [_shown(each, hide, with_claims) for each in data]
    if not isinstance(data, dict):
        return data
    return {
        key: hide(value) if key in _FREE_TEXT or key == "cost" else _shown(value, hide, with_claims)
        for key, value in data.items()
        if with_claims or key != "claims"
    }


def dry_run(draft: Operation, ruling: facts.Ruling, halts: list[Reason]) -> wire.DryRun:
    manifest, hide = redaction(None, draft)
    return {
        "manifest": manifest,
        "manifest_digest": draft.manifest_digest,
        "decision": {
            "allow": ruling.allow,
            "approvals_required": ruling.approvals_required,
            "reasons": _reasons(ruling.reasons, hide),
            "policy_revision": ruling.policy_revision,
        },
        "reasons": _reasons([*ruling.reasons, *halts], hide),
    }


def halt(made: Halt) -> wire.Halt:
    return {
        "id": made.id,
        "reason": made.reason,
        "by": made.by,
        "tenant": made.tenant,
        "service": made.service,
        "tool": made.tool,
        "subject": made.subject,
        "at": timestamp(made.at_ms),
    }


def seat(taken: Seat) -> wire.Seat:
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
