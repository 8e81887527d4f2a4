"""Builds the JSON that shows a task. Overseers see what its probes read, and its agents do not."""

from collections.abc import Sequence

from effectgate import wire
from effectgate.engine import access, exposure
from effectgate.identity import Principal
from effectgate.payloads.masking import REDACTED
from effectgate.payloads.redaction import NOTHING_HIDDEN
from effectgate.runtime.runtime import Runtime
from effectgate.tasks.masking import Masking, masking_of, maskings
from effectgate.views.documents import probe, timestamp, timestamp_if
from effectgate_journal.model import evidence
from effectgate_journal.model.limits import from_micros
from effectgate_journal.model.tasks import Claim, Observation, Task

_MASKED = f" Part of its input is shown as {REDACTED}, which is not its real value."
_UNREADABLE = " Its text is not shown, because this gateway lacks the data key that encrypted it."


async def task(runtime: Runtime, stored: Task, caller: Principal) -> wire.Task:
    """Show a task with every secret masked, as in the answer to a request that changed it."""
    return _task(await masking_of(runtime, stored), caller)


async def as_read(runtime: Runtime, stored: Sequence[Task], caller: Principal) -> list[wire.Task]:
    """Show tasks to a reader. An open task's own agent gets the values that its calls need."""
    to_work_on = {t.id for t in stored if t.state == "open" and access.works_on(caller, t)}
    return [_task(each, caller) for each in await maskings(runtime, stored, to_work_on)]


def _task(masking: Masking, caller: Principal) -> wire.Task:
    known, hide = masking.task, masking.hide
    exposure.note_task(known)
    budget, used, handoff = known.budget, known.used, known.handoff
    hides_cost = known.hides_cost or (known.has_fetched_cost and not access.oversees(caller))
    return {
        "id": known.id,
        "state": known.state,
        "accepted": known.state == "accepted",
        "summary": _summary(masking),
        "tenant": known.tenant,
        "subject": known.subject,
        "agents": None if known.agents is None else list(known.agents),
        "kind": known.kind,
        "objective": hide(known.objective),
        "input": masking.input,
        "budget": {
            "operations": budget.operations,
            "attempts": budget.attempts,
            "cost": budget.cost,
            "tokens": budget.tokens,
            "spend": budget.spend,
            "deadline_at": timestamp_if(known.due_ms),
        },
        "used": {
            "operations": used.operations,
            "attempts": used.attempts,
            "cost": None if hides_cost else from_micros(used.cost_micros),
            "tokens": used.tokens,
            "spend": from_micros(used.spend_micros),
        },
        "evidence_revision": known.evidence_revision,
        "observations": [observation(masking, each) for each in known.observations],
        "evidence": [
            {
                "about": hide(name),
                "supporting": len(weight.supporting),
                "contradicting": len(weight.contradicting),
                "observations": hide(weight.observations),
            }
            for name, weight in evidence.weights(known.observations).items()
        ],
        "questions": [_question(masking, name) for name in masking.stored.questions],
        "claim": claim(masking, known.claim, caller) if known.claim else None,
        "handoff": {
            "reason": {"code": handoff.reason.code, "message": handoff.reason.message},
            "at": timestamp(handoff.at_ms),
        }
        if handoff
        else None,
        "created_at": timestamp(known.created_ms),
        "updated_at": timestamp(known.updated_ms),
    }


def observation(masking: Masking, seen: Observation) -> wire.Observation:
    seen = masking.shown(seen)
    observed_ms = seen.recorded_ms if seen.observed_ms is None else seen.observed_ms
    return {
        "id": seen.id,
        "source": seen.source,
        "observed_at": timestamp(observed_ms),
        "recorded_at": timestamp(seen.recorded_ms),
        "by": seen.by,
        "statement": seen.statement,
        "supports": list(seen.supports),
        "contradicts": list(seen.contradicts),
        "derived_from": list(seen.derived_from),
        "material": seen.material,
        "moved_revision": seen.moved_revision,
    }


def claim(masking: Masking, made: Claim, caller: Principal) -> wire.Claim:
    exposure.note_task(masking.task)  # it names the open questions
    made = masking.shown(made)
    observed = NOTHING_HIDDEN if access.oversees(caller) else None
    return {
        "verdict": "supported" if made.supported else "unsupported",
        "supported": made.supported,
        "summary": f"{_verdict(made)}{_still_open(masking)}",
        "confirmed": list(made.confirmed),
        "unconfirmed": list(made.unconfirmed),
        "open_questions": _open_questions(masking),
        "probes": [probe(each, NOTHING_HIDDEN, observed) for each in made.probes],
        "statement": made.statement,
        "by": made.by,
        "at": timestamp(made.at_ms),
        "evidence_revision": made.evidence_revision,
    }


def _question(masking: Masking, stored_name: str) -> wire.Question:
    name = masking.question(stored_name)
    if answer := masking.stored.answers.get(stored_name):
        text = masking.shown(answer).text
        return {"name": name, "state": "resolved", "answer": text, "by": answer.by}
    return {"name": name, "state": "unresolved", "answer": None, "by": None}


def _verdict(made: Claim) -> str:
    if made.supported:
        return "The claim is supported, because every check passed."
    more = f"; and {len(made.unconfirmed) - 3} more" if len(made.unconfirmed) > 3 else ""
    why = "; ".join(made.unconfirmed[:3]) + more
    return f"The claim is not supported: {why}. Do not report the task as done."


def _open_questions(masking: Masking) -> list[str]:
    return [masking.question(each) for each in masking.stored.open_questions]


def _still_open(masking: Masking) -> str:
    names = ", ".join(_open_questions(masking))
    return f" These questions are still unresolved: {names}." if names else ""


def _summary(masking: Masking) -> str:
    known = masking.task
    if known.cancelled:
        reason = masking.reason(known.cancelled, known.encrypted_cancelled)
        words = f"The task is not done: {reason.message}. Nothing was undone."
    elif known.handoff:
        words = f"The task is not done: {known.handoff.reason.message}. It needs an operator."
    elif known.claim is None:
        words = "The task is open. No claim that it is done has been checked yet."
    elif known.claim.supported and known.state == "open":
        words = (
            "The task is open again, because its evidence or work changed after it was accepted."
        )
    else:
        words = _verdict(masking.shown(known.claim))
    words += _still_open(masking)
    if known.encrypted or not masking.is_readable:
        return words + _UNREADABLE
    return words if masking.input == known.input else words + _MASKED
