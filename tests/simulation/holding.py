"""Calls are held when they should be, and lose nothing by it: breakers, paces and halts."""

from collections import defaultdict
from itertools import pairwise
from math import inf

from tests.simulation import configs
from tests.simulation.findings import ROUNDING_MS

_NO_LONGER_HELD = ("turn_given", "attempt_started", "waiting", "resumed", "handed_off", "doubted")
_NO_LONGER_HELD += ("resolved", "stopped", "taken_over")


def limits_at(story, service, seq):
    """As recorded, which leaves defaults out."""
    changes = [e for e in story.of("limits_set") if e.data["service"] == service and e.seq < seq]
    return changes[-1].data["limits"]


def _breaker_at(story, service, seq):
    breaker = limits_at(story, service, seq).get("breaker", {})
    return None if breaker is None else {"failures": 5, "pause_ms": 5000} | breaker


def _by_service(story, *types):
    """These events of mutations, with the openings and closings of their breakers."""
    found = defaultdict(list)
    for event in story.events:
        life = story.lives.get(event.operation)
        if event.type in ("outage_began", "outage_ended") and event.data["of"] == "sends":
            found[event.data["service"]].append(event)
        elif event.type in types and life.tool != "peek":
            found[life.service].append(event)
    return found.items()


def breaker_holds(story):
    yield from _only_trials_pass(story)
    yield from _opens_on_failures(story)


def _only_trials_pass(story):
    for service, events in _by_service(story, "attempt_started"):
        began = last = None
        for event in events:
            if event.type != "attempt_started":
                last = last if began else event
                began = event if event.type == "outage_began" else None
            elif began and began.tenant in (None, event.tenant):
                if last.operation and _is_running(story, last, event):
                    yield f"{event.operation} was sent while {last.operation} tested {service}"
                pause_ms = (_breaker_at(story, service, last.seq) or {}).get("pause_ms", 0)
                is_early = event.at_ms < last.at_ms + pause_ms - ROUNDING_MS
                if is_early and story.is_one_stretch(last.at_ms, event.at_ms):
                    yield f"{event.operation} was sent during the pause of {service}'s breaker"
                last = event


def _is_running(story, attempt, now):
    ends = story.lives[attempt.operation].of("attempt_finished", "doubted", before=now.seq)
    is_over = any(each.seq > attempt.seq for each in ends)
    return not is_over and now.at_ms < attempt.at_ms + configs.TIMEOUT_MS - ROUNDING_MS


def _opens_on_failures(story):
    requests = {attempt.data["attempt"]["id"]: request for _, attempt, request in story.sends()}
    for service, events in _by_service(story, "attempt_finished", "looked_up"):
        is_open, in_a_row = False, 0
        for event, following in pairwise([*events, None]):
            if event.type.startswith("outage"):
                is_open, in_a_row = event.type == "outage_began", 0
                yield from _lacks_cause(story, service, event) if is_open else ()
            elif event.type == "looked_up":
                in_a_row *= event.data["lookup"]["finding"] != "applied"
            elif request := requests.get(event.data["attempt_id"]):
                breaker = _breaker_at(story, service, event.seq)
                is_heard = request.failure and request.detail == event.data["detail"]
                in_a_row = in_a_row + 1 if breaker and is_heard else 0
                opens = is_open or (following and following.type == "outage_began")
                if in_a_row and in_a_row >= breaker["failures"] and not opens:
                    yield f"{in_a_row} sends to {service} failed in a row, and nothing is held"


def _lacks_cause(story, service, began):
    """Refusals are no cause, and errors that one tenant met are no cause to hold the others."""
    records = (*story.requests, *story.readings)
    failed = [
        (each.failure, life.tenant)
        for each in records
        if each.failure and each.seq < began.seq and (life := story.lives.get(each.operation))
        if life.service == service
    ]
    if len(failed) < _breaker_at(story, service, began.seq)["failures"]:
        yield f"the breaker of {service} opened after only {len(failed)} failures"
    if began.tenant is None and len(set(failed)) == 1 and failed[0][0] == "failing":
        yield f"the errors of one tenant held every tenant of {service}"


def pace_is_kept(story):
    for service, events in _by_service(story, "attempt_started"):
        attempts = [each for each in events if each.type == "attempt_started"]
        paces = [limits_at(story, service, each.seq).get("pace") for each in attempts]
        for index, (first, pace) in enumerate(zip(attempts, paces, strict=True)):
            if pace is None or index + pace["count"] >= len(attempts):
                continue
            last = attempts[index + pace["count"]]
            changes = [e for e in story.of("limits_set") if first.seq < e.seq < last.seq]
            is_same = all(limits_at(story, service, e.seq + 1).get("pace") == pace for e in changes)
            is_dense = last.at_ms - first.at_ms < pace["per_ms"] - ROUNDING_MS
            if is_dense and is_same and story.is_one_stretch(first.at_ms, last.at_ms):
                yield f"{service} made {pace['count'] + 1} attempts in {last.at_ms - first.at_ms}ms"


def waiting_is_free(story):
    """A retry budget ends nothing, and time in a queue or under a halt uses up no deadline."""
    for life in story.lives.values():
        for event in life.of("stopped", "ruled_out", "handed_off", "closed"):
            reason = event.data.get("reason") or event.data.get("stop", {}).get("reasons", [{}])[0]
            if reason.get("code") in ("retry_budget_exhausted", "breaker_open", "paced"):
                yield f"{life.id} was given up for {reason['code']}"
            is_late = reason.get("code") == "retries_exhausted" and "deadline" in reason["message"]
            is_sendable = event.type == "stopped" or life.tool in ("flag", "open")
            if is_late and is_sendable and (left_ms := _time_left_ms(story, life, event)) > 0:
                yield f"{life.id} was given up with {left_ms}ms of its deadline left"


def _time_left_ms(story, life, end):
    attempts = life.of("attempt_started", before=end.seq)
    first = next((e for e in attempts if e.data["step"] == attempts[-1].data["step"]), None)
    if first is None or not story.is_one_stretch(first.at_ms, end.at_ms):
        return 0
    marks = [each for each in life.of(*_NO_LONGER_HELD, before=end.seq) if each.seq > first.seq]
    held_ms = sum(
        following.at_ms - each.at_ms
        for each, following in pairwise([*marks, end])
        if (wait := each.data.get("wait"))
        if wait["on"] == "queue" or wait["reasons"][0]["code"] == "halted"
    )
    backoff_ms = life.of("attempt_finished", before=end.seq)[-1].data.get("pause_ms", 0)
    used_ms = end.at_ms - first.at_ms - held_ms + backoff_ms
    return configs.DEADLINE_MS - used_ms - ROUNDING_MS * (len(marks) + 1)


def halts_last(story):
    """A halt lifts itself only once its time is up, and `halt_after` sets one when it should."""
    # A restore records again the halts that it carries over.
    recorded = [*story.of("halted"), *(story.past.of("halted") if story.past else ())]
    halted = {each.data["halt"]["id"]: each for each in recorded}
    for lifted in story.of("halt_lifted"):
        if lifted.data["by"] == "effectgate":
            event = halted[lifted.data["halt_id"]]
            halt = event.data["halt"]
            left_ms = event.at_ms + halt.get("expires_ms", inf) - halt["at_ms"] - lifted.at_ms
            if left_ms > ROUNDING_MS:
                yield f"{halt['id']} lifted itself {left_ms}ms early"
    for service, events in _by_service(story, "validation_failed"):
        counted, seen = [], set()
        for event in events:
            life = story.lives.get(event.operation)
            if life is None or life.id in seen or life.of("reopened", before=event.seq):
                continue
            seen.add(life.id)
            if most := limits_at(story, service, event.seq).get("halt_after"):
                since_ms = event.at_ms - most["per_ms"] + ROUNDING_MS
                counted = [each for each in counted if each > since_ms] + [event.at_ms]
                if _halted_itself(story, service, event.seq):
                    counted = []
                elif len(counted) >= most["count"] and story.is_one_stretch(since_ms, event.at_ms):
                    yield f"{len(counted)} validations of {service} failed, and it was not halted"


def _halted_itself(story, service, seq):
    lifted = [each.data["halt_id"] for each in story.of("halt_lifted") if each.seq < seq]
    halts = [each.data["halt"] for each in story.of("halted") if each.seq < seq]
    return any(
        (each["by"], each.get("service")) == ("effectgate", service) and each["id"] not in lifted
        for each in halts
    )


def is_excused(story, life, request, by_seq):
    """The target failed this request, and the breaker has been open at some time since."""
    changes = [
        each
        for each in (*story.of("outage_began"), *story.of("outage_ended"))
        if (each.data["service"], each.data["of"]) == (life.service, "sends") and each.seq < by_seq
    ]
    last = max(changes, default=None)
    return bool(
        request.failure and last and (last.type == "outage_began" or last.seq > request.seq)
    )
