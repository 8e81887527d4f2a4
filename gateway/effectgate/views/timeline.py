"""Describes an operation's events in plain sentences.

The sentences quote what callers, operators and targets wrote, so whoever shows them must escape
them.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

from effectgate.actions import ACTIONS
from effectgate.payloads.masking import REDACTED
from effectgate.plurals import counted
from effectgate.wire import Event, Halt

Data: TypeAlias = Mapping[str, Any]

_LONGEST_QUOTE = 200
_OUTAGES = {
    "sends": (
        "Service {service} keeps failing, so its circuit breaker holds its calls in a queue",
        "The circuit breaker of service {service} has closed, so its queue is moving again",
    ),
    "checks": (
        "The lookups or probes of service {service} cannot be reached. The gateway keeps trying",
        "No operation of service {service} is waiting for a lookup or probe any longer",
    ),
}


def sentence(event: Event) -> str:
    """Describe one event. One of a type or shape that this release does not know is quoted."""
    try:
        form, data = _SENTENCES[event["type"]], event["data"]
        text = form.format_map(data) if isinstance(form, str) else form(data)
    except (KeyError, TypeError):
        return f"{event['type']}: {_quoted(event['data'])}"
    return text if text.endswith(".") else f"{text}."


def halt_scope(halt: Halt | Data) -> str:
    names = ("tenant", "service", "tool", "subject")
    return ", ".join(f"{name} {halt.get(name)}" for name in names if halt.get(name)) or "everything"


def _quoted(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."


def _with(text: str, detail: str | None) -> str:
    return f"{text}: {detail}" if detail else text


def _messages(reasons: Iterable[Data]) -> str:
    return "; ".join(map(_fullest, reasons))


def _fullest(reason: Data) -> str:
    observed = reason.get("observed", REDACTED)
    return str(reason["message"] if observed == REDACTED else observed)


def _verdict(decision: Data) -> str:
    if not decision["allow"]:
        return "no"
    count = decision["approvals_required"]
    return f"yes, if it has {counted(count, 'approval')}" if count else "yes"


def _decided(data: Data) -> str:
    phase, who = data["input"]["phase"], data["input"]["principal"]["subject"]
    question = "it may be sent now" if phase == "dispatch" else f"{who} may {phase} it"
    # An approver's own right to approve does not depend on the approvals that the operation needs.
    decision = data["ruling"] | ({"approvals_required": 0} if phase == "approve" else {})
    why = "" if decision["allow"] else _messages(decision["reasons"])
    return _with(f"The policy was asked whether {question}, and said {_verdict(decision)}", why)


def _attempt_started(data: Data) -> str:
    approvers = " and ".join(data.get("approvers", ()))
    approved = f", approved by {approvers}" if approvers else ""
    target = data["attempt"]["target"]
    return f"The gateway recorded that it would send step {data['step']} to {target}{approved}"


def _attempt_finished(data: Data) -> str:
    words = {
        "applied": "The target reported that step {} was applied",
        "not_sent": "Step {} was not sent",
        "rejected": "The target rejected step {}",
        "unknown": "The outcome of step {} is unknown",
    }
    return _with(words[data["outcome"]].format(data["step"]), data["detail"])


def _looked_up(data: Data) -> str:
    words = {
        "applied": "A lookup found that step {} was applied",
        "absent": "A lookup showed that step {} was not applied",
        "not_found": "A lookup did not find step {}, but that does not prove it had no effect",
        "inconclusive": "A lookup for step {} was inconclusive",
    }
    lookup = data["lookup"]
    return _with(words[lookup["finding"]].format(data["step"]), lookup.get("detail"))


def _probed(data: Data) -> str:
    return ". ".join(map(_probe, data["results"]))


def _probe(result: Data) -> str:
    words = {"pass": "passed", "fail": "failed", "inconclusive": "was inconclusive"}
    text = f"Probe {result['name']} {words[result['verdict']]}"
    if result["verdict"] == "fail" and result.get("observed") is not None:
        return f"{text}. It saw {_quoted(_unwrapped(result['observed']))}"
    return _with(text, result.get("detail"))


def _unwrapped(observed: Any) -> Any:
    """A short reply that is itself JSON reads better when it is not quoted a second time."""
    with suppress(KeyError, TypeError, ValueError):
        if len(observed["text"]) <= _LONGEST_QUOTE:
            return {**observed, "text": json.loads(observed["text"])}
    return observed


def _observed(data: Data) -> str:
    seen = data["observation"]
    sides = {"against": seen.get("contradicts"), "for": seen.get("supports")}
    bearing = " and".join(f" {side} {', '.join(names)}" for side, names in sides.items() if names)
    text = f"{seen['by']} gave task {data['task_id']} evidence from {seen['source']}{bearing}"
    return _with(text, seen.get("statement"))


def _claimed(data: Data) -> str:
    claim = data["claim"]
    unconfirmed = "; ".join(claim.get("unconfirmed", ()))
    verdict = "confirmed" if claim.get("confirmed") and not unconfirmed else "did not confirm"
    text = f"{claim['by']} claimed that task {data['task_id']} is done. The checks {verdict} that"
    return _with(text, unconfirmed)


def _approval_given(data: Data) -> str:
    approval = data["approval"]
    verb = {"approve": "approved", "reject": "rejected"}[approval["decision"]]
    return _with(f"{approval['approver']['subject']} {verb} it", approval.get("comment"))


def _resolved(data: Data) -> str:
    words = {
        "applied": "found that the open step was applied",
        "not_applied": "found that the open step was not applied",
        "close": "closed it",
    }
    forced = " while the request could still take effect" if data.get("forced") else ""
    return f"{data['by']} {words[data['finding']]}{forced}, with this evidence: {data['evidence']}"


def _replayed(data: Data) -> str:
    rule = data["rule"].replace("lookalike", "identical call").replace("_", " ")
    return f"{data['by']} asked again. The {rule} rule matched, so this operation was replayed"


def _taken_over(data: Data) -> str:
    if data.get("has_token"):
        return f"Replica {data['owner']} took it over, because its caller's token is there"
    if data["owner"] is None:
        return "Its gateway stopped, so it had to wait for another gateway that has its tool"
    return f"Its gateway stopped, so replica {data['owner']} took it over"


def _post_restore(data: Data) -> str:
    if data.get("only_lost_key"):
        return "The journal lost its data key, so each remaining step is treated as possibly sent"
    return "The journal was restored, so each remaining step may already have been sent"


def _released(data: Data) -> str:
    release = data["quarantine"].get("release")
    by = f" by {release['by']}, with this evidence: {release['evidence']}" if release else ""
    return f"The journal was released from quarantine{by}"


def _halted(data: Data) -> str:
    halt = data["halt"]
    until = f" until {halt['expires_at'][:19]}Z" if halt.get("expires_at") else ""
    return f"{halt['by']} halted {halt_scope(halt)}{until}: {halt['reason']}"


def _handed_off(data: Data) -> str:
    meanwhile = ", and kept looking" if data.get("unreachable") else ""
    return f"The gateway handed it to an operator{meanwhile}: {data['reason']['message']}"


def _operator_action(did: str) -> Callable[[Data], str]:
    return lambda data: _with(f"{data['by']} {did}", data.get("reason"))


_SENTENCES: Mapping[str, str | Callable[[Data], str]] = {
    "proposed": "{subject} proposed {tool}",
    "joined": "{subject} proposed the same effect, and joined this operation",
    "proposer_renewed": "{proposer[subject]} presented a newer token",
    "decided": _decided,
    "shadow_disagreed": lambda data: (
        f"At {data['phase']}, the shadow policy would have said {_verdict(data['shadow'])}"
    ),
    "waiting": lambda data: _with("It had to wait", _messages(data["wait"]["reasons"])),
    "turn_given": lambda data: (
        "It was chosen to test whether its service has recovered"
        if data.get("trial")
        else "It reached the front of the queue"
    ),
    "attempts_excused": "Its service has an outage, so its failed attempts do not count",
    "reached_again": "Its target answers again, so the gateway took back the handoff",
    "outage_began": lambda data: _OUTAGES[data["of"]][0].format_map(data),
    "outage_ended": lambda data: _OUTAGES[data["of"]][1].format_map(data),
    "pre_read": lambda data: f"Before sending, the gateway read {', '.join(data['responses'])}",
    "attempt_started": _attempt_started,
    "attempt_finished": _attempt_finished,
    "input_requested": lambda data: (
        f"The target asked for input, as question {data['question']['number']}: "
        + ", ".join(data["question"]["methods"])
    ),
    "input_answered": lambda data: _with(
        f"{data['by']} answered question {data['number']}",
        ", ".join(each["action"] for each in data["answers"] if each.get("action")),
    ),
    "input_released": "The gateway allowed the answer to question {number} to go to the target",
    "input_dropped": "The target got no answer to question {number}: {reason[message]}",
    "looked_up": _looked_up,
    "probed": _probed,
    "verified": "Every probe passed, so the operation is verified",
    "validation_failed": "The probes showed that the result is wrong",
    "stopped": lambda data: _with("Sending was stopped", _messages(data["stop"]["reasons"])),
    "handed_off": _handed_off,
    **{each.event[0]: _operator_action(each.event[1]) for each in ACTIONS.values() if each.event},
    "approval_given": _approval_given,
    "resolved": _resolved,
    "successor_admitted": lambda data: _with(
        f"{data['successor']} was {'forced in' if data.get('forced') else 'admitted'} "
        f"as its {data['relation']}",
        data.get("reason"),
    ),
    "finding_filed": "{finding[by]} found no effect. A lookup must run first",
    "ruled_out": "The step was proved to have had no effect",
    "closed": "The gateway closed it without verifying it: {reason[message]}",
    "rechecked": lambda data: f"The probes were run again for {data['by']}. {_probed(data)}",
    "reopened": "It was reopened and handed to an operator: {reason[message]}",
    "approvals_voided": "All earlier approvals stopped counting",
    "undoing": lambda data: (
        f"{data['by_operation']} began to undo it"
        if data["by_operation"]
        else "Its compensation turned out to have had no effect"
    ),
    "answer_owed": "Its proposer did not receive the final answer",
    "answer_given": "Its proposer was told how it ended",
    "skew_noted": "The clock jumped while the operation was unsettled",
    "clock_jumped": lambda data: f"The journal's clock jumped by {data['by_ms'] / 1000:+g}s",
    "tool_renamed": "Tool {tool} took over the effect keys of {former}",
    "compensated": "It was undone by {by_operation}, which is verified",
    "holds_released": "It released what it held when {by_operation} settled",
    "taken_over": _taken_over,
    "reviewed": lambda data: _with(
        f"{data['by']} reviewed it against revision {data['evidence_revision']} of the evidence",
        data.get("comment"),
    ),
    "doubted": _post_restore,
    "replayed": _replayed,
    "refused": "A request from {subject} was refused: {reason[message]}",
    "halted": _halted,
    "halt_lifted": lambda data: (
        "Halt {halt_id} expired" if data.get("expired") else "{by} lifted halt {halt_id}"
    ).format_map(data),
    "limits_set": "The limits of {service} changed to version {version}",
    "groupings_set": "The gateway updated how it counts the limits of {service} that have `by`",
    "grouped": "It now counts against a new limit of its service",
    "effect_key_changed": "The effect key of {tool} was changed",
    "quarantined": "The journal was put in quarantine, because {quarantine[cause]}",
    "quarantine_released": _released,
    "pruned": "{by} pruned {events} events",
    "task_opened": "{task[subject]} opened task {task_id}, of kind {task[kind]}",
    "task_charged": "The budget of task {task_id} was adjusted for {operation_id}",
    "task_tokens_ended": "A restore ended the tokens of task {task_id}",
    "task_token_issued": "{by} issued a token for task {task_id}",
    "usage_reported": "{by} reported what task {task_id} had used",
    "observed": _observed,
    "question_answered": "{answer[by]} answered {question}: {answer[text]}",
    "claimed": _claimed,
    "task_exhausted": "A budget ran out: {reason[message]}",
    "task_call_refused": "A call of {tool} in task {task_id} was refused with {code}",
    "task_cancelled": "Task {task_id} was stopped: {reason[message]}",
    "scope_labelled": lambda data: (
        f"The scope of {data['scope']['kind']} {data['scope']['id']} was labelled "
        + ", ".join(each["name"] for each in data["labels"])
    ),
    "scope_vouched": "An answer vouched for values in the scope of {scope[kind]} {scope[id]}",
    "scope_cleared": lambda data: _with(
        "{by} cleared the scope of {scope[kind]} {scope[id]}".format_map(data), data.get("reason")
    ),
    "replica_joined": "Replica {name} started",
    "replica_left": lambda data: (
        f"Replica {data['replica']} {'lost its lease' if data.get('lease_expired') else 'left'}"
    ),
}
