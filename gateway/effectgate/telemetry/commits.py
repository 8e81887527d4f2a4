"""Counts and logs the events that this replica commits. An ordinary call logs only one line.

A line holds only ids, names and codes, and never text that a caller or a target wrote.
"""

import logging

from effectgate.telemetry import instruments
from effectgate_journal.journal import Changes
from effectgate_journal.model import events, task_events
from effectgate_journal.model.operation import Operation

log = logging.getLogger("effectgate.events")

_ROUTINE = (
    *(events.Decided, events.AttemptStarted, events.Verified),
    *(events.TurnGiven, events.PreRead, events.ProposerRenewed, events.LimitsSet),
    *(events.AnswerOwed, events.AnswerGiven, events.SkewNoted),
    *(task_events.Charged, task_events.UsageReported),
)
_WARNINGS = frozenset(
    {"handed_off", "validation_failed", "halted", "quarantined", "task_exhausted"}
    | {"reopened", "clock_jumped", "outage_began"}
)


def observe(changes: Changes) -> None:
    for event, operation in changes.recorded:
        if not isinstance(event, _ROUTINE) and (details := _noted(event, operation)) is not None:
            _log(str(event.__struct_config__.tag), operation, details)
    for operation in changes.settled:
        service, state = operation.service, operation.state.value
        instruments.OPERATIONS.labels(service, operation.tool, state).inc()
        took_s = (operation.updated_ms - operation.created_ms) / 1000
        instruments.DURATION.labels(service).observe(took_s)
        reasons = operation.ending.reasons if operation.ending else ()
        _log("settled", operation, {"code": reasons[0].code} if reasons else {})


def _noted(event: events.Event, operation: Operation | None) -> dict[str, str] | None:
    """Count an event, and return the extra fields of its log line, or None if it gets no line."""
    service = operation.service if operation else ""
    match event:
        case events.Proposed(operation=first):
            return {} if first.wait and first.wait.on == "approval" else None
        case events.AttemptFinished():
            instruments.ATTEMPTS.labels(service, event.outcome).inc()
            if event.outcome == "applied":
                return None
            return {"step": event.step, "attempt_id": event.attempt_id, "outcome": event.outcome}
        case events.Probed():
            for result in event.results:
                instruments.PROBES.labels(service, result.verdict).inc()
            return None
        case events.LookedUp(lookup=lookup):
            instruments.LOOKUPS.labels(service, lookup.finding).inc()
            return {"finding": lookup.finding} if lookup.finding in ("applied", "absent") else None
        case events.HandedOff() | events.Reopened():
            instruments.HANDOFFS.labels(service, event.reason.code).inc()
            return {"code": event.reason.code}
        case events.Replayed():
            instruments.REPLAYS.labels(service).inc()
            return {"by": event.by, "rule": event.rule}
        case events.RequestRefused():
            instruments.REFUSALS.labels(event.reason.code).inc()
            return {"refusal_id": event.id, "by": event.subject, **_cause(event.reason.code)}
        case events.Waiting(wait=wait):
            return None if wait.on == "queue" else _cause(wait.reasons[0].code)
        case events.ApprovalGiven(approval=approval):
            return {"by": approval.approver.subject, "decision": approval.decision}
        case events.OutageBegan() | events.OutageEnded():
            return {"service": event.service, "of": event.of}
        case events.Halted(halt=halt):
            return {"halt_id": halt.id, "by": halt.by}
    named = ((name, getattr(event, name, None)) for name in ("by", "halt_id", "finding", "task_id"))
    return {name: value for name, value in named if isinstance(value, str)}


def _cause(code: str) -> dict[str, str]:
    if code == "policy_unavailable":
        instruments.POLICY_OUTAGES.inc()
    return {"code": code}


def _log(event: str, operation: Operation | None, details: dict[str, str]) -> None:
    if operation:
        details = {
            "operation_id": operation.id,
            "tenant": operation.tenant,
            "tool": operation.tool,
            "state": operation.state.value,
            **details,
        }
        if operation.trace:
            details["trace_id"] = operation.trace.split("-")[1]
    level = logging.WARNING if event in _WARNINGS else logging.INFO
    log.log(level, event, extra={"fields": details})
