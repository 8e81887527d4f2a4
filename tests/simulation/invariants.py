"""The thirteen invariants, judged from the target's records and the raw events.

Nothing here asks the engine what it would have done. Each check yields what it finds wrong.
"""

import json
from collections import Counter
from hashlib import sha256
from urllib.parse import unquote

from tests.simulation import (
    answers,
    configs,
    findings,
    holding,
    limits,
    questions,
    repeats,
    restores,
    undoing,
)
from tests.simulation.timeline import NOTHING_APPLIED

_MOST_QUESTIONS_A_SECOND = 60


def intent_first(story):
    used = set()
    for request in story.requests:
        attempt = story.attempt_behind(request)
        if attempt is None or attempt.seq in used:
            yield f"{request.operation} was sent with no attempt of its own committed"
            continue
        used.add(attempt.seq)
        owner = attempt.data["attempt"]["replica"]
        if any(
            e.data["replica"] == owner and e.seq <= request.seq for e in story.of("replica_left")
        ):
            yield f"{request.operation} was sent by a replica that had lost its lease"
        if request.at_ms > attempt.at_ms + configs.TIMEOUT_MS:
            yield f"{request.operation} was sent after its attempt's deadline"


def current_authority(story):
    for life, attempt, request in story.sends():
        if _needed(life, request) is None:
            yield f"{life.id} was sent under `{request.variant}`, which does not grant it"
        waits = life.of("attempt_finished", "waiting", "turn_given", before=attempt.seq)
        if not any(
            (each.gateway, each.operation, each.allow) == (request.gateway, life.id, True)
            and each.phase in ("propose", "dispatch", "read")
            and (waits[-1].seq if waits else 0) <= each.seq < attempt.seq
            for each in story.asked
        ):
            yield f"{life.id} was sent with no decision since its last wait"
        if _needs_a_pre_read(life, attempt):
            since = [0, *(each.seq for each in life.of("attempt_finished", before=attempt.seq))][-1]
            pre_reads = story.readings_of("before", life, request.step)
            if not any(since <= e.seq < attempt.seq and e.amounts is not None for e in pre_reads):
                yield f"{life.id} was sent on a precondition that was not seen to hold still"
    for call in story.calls:
        replayed = getattr(call.answer, "replayed", False)
        resumed = call.action == "resume" and call.answer and call.answer.state != "denied"
        if (replayed or resumed) and not any(
            (each.gateway, each.subject, each.allow) == (call.gateway, call.who[0], True)
            and each.at_ms >= call.at_ms
            for each in story.asked
        ):
            yield f"a {call.action} by {call.who} was answered without a decision"


def _needs_a_pre_read(life, attempt):
    """Nothing can have applied: no attempt is in doubt, or a resend takes proof of absence."""
    tool = configs.TOOLS[life.tool]
    outcomes = [each.data["outcome"] for each in life.of("attempt_finished", before=attempt.seq)]
    in_doubt = "unknown" in outcomes or life.of("doubted", before=attempt.seq)
    return tool.has_pre_read and (not in_doubt or tool.steps["main"] == "absent")


def _needed(life, request):
    return configs.approvals_needed(
        request.variant, life.subject, life.tool, life.arguments["amount"]
    )


def what_was_approved_runs(story):
    for life, attempt, request in story.sends():
        digest = f"sha256:{sha256(life.proposed['manifest'].encode()).hexdigest()}"
        if json.loads(request.http.body)["arguments"] != life.arguments:
            yield f"{life.id} was sent with other arguments than its manifest's"
        revision = configs.opened(request.variant).config.tools.get(life.tool)
        if revision is None or revision.plan.revision != life.manifest["tool_revision"]:
            yield f"{life.id} was sent though its tool had changed"
        was_rejected = bool(_rejections(life, attempt))
        needed = max(_needed(life, request) or 0, _repeats_a_doubt(story, life), was_rejected)
        approvers = _approvers(story, life, attempt, digest)
        if sum(configs.is_principal(request.variant, each) for each in approvers) < needed:
            yield f"{life.id} needs {needed} approvals and was sent with {approvers}"


def _repeats_a_doubt(story, life):
    original = story.lives.get(life.proposed.get("repeat_of"))
    return bool(original) and (original.end is None or original.end.seq > life.events[0].seq)


def _rejections(life, attempt):
    verdicts = life.of("approval_given", before=attempt.seq)
    return [each for each in verdicts if each.data["approval"]["decision"] == "reject"]


def _approvers(story, life, attempt, digest):
    latest = {}
    for event in life.of("approval_given", "approval_withdrawn", "doubted", before=attempt.seq):
        if approval := event.data.get("approval"):
            ends_ms = event.at_ms + approval["expires_ms"] - approval["given_ms"]
            latest[approval["approver"]["subject"]] = approval | {"ends_ms": ends_ms}
        if event.type == "doubted" or event in _rejections(life, attempt):
            latest.clear()
        elif not approval:
            latest[event.data["by"]] = None
    joined = [each.data["subject"] for each in life.of("joined", before=attempt.seq)]
    barred = [each.get("subject") for each in _halts(story, life, attempt.seq)]
    return [
        subject
        for subject, approval in latest.items()
        if approval
        and (approval["decision"], approval["manifest_digest"]) == ("approve", digest)
        and attempt.at_ms < approval["ends_ms"]
        and subject not in (life.subject, *joined, *barred)
    ]


def silence_is_not_failure(story):
    for life, attempt, request in story.sends():
        for event in life.of("attempt_finished"):
            if event.data["attempt_id"] == attempt.data["attempt"]["id"]:
                outcome = event.data["outcome"]
                proven = request.acknowledged if outcome == "applied" else request.harmless
                if outcome != "unknown" and not proven:
                    yield f"an attempt of {life.id} is recorded as {outcome} without proof"
        live_ms = range(request.at_ms, attempt.at_ms + configs.TIMEOUT_MS - findings.ROUNDING_MS)
        for event in life.of("resolved"):
            early = event.seq > attempt.seq and event.at_ms in live_ms and not request.answered
            is_checked = event.data["finding"] != "close" and not event.data.get("forced")
            if early and is_checked and request.step == findings.open_step(life, event):
                yield f"{life.id} was resolved while its request could still be running"
    for life in story.lives.values():
        for event in findings.not_applied(life):
            for fault in findings.faults(story, life, event):
                yield f"{life.id} was found not to have applied, though {fault}"
        if life.end and life.end.state in NOTHING_APPLIED and life.tool != "peek":
            if life.effects and not life.is_beyond_promise:
                yield f"{life.id} is {life.end.state}, and had an effect"
            doubtful = [each for each in life.requests if not each.harmless]
            if doubtful and not life.of("resolved") and not _is_absent(story, life, doubtful):
                yield f"{life.id} is {life.end.state}, though a request may have arrived"


def _is_absent(story, life, requests):
    before = story.past and story.past.lives.get(life.id)
    if before and before.end and before.end.state in NOTHING_APPLIED:
        return True  # that was judged before the restore
    return repeats.is_proven_absent(story, life, requests, life.end.at_ms)


def done_needs_probes(story):
    for life in story.lives.values():
        for verified in life.of("verified"):
            applied = next(each for each in life.events if each.state == "applied_unverified")
            since = [applied, *life.of("reopened", before=verified.seq)][-1]
            hold_ms = configs.HOLD_FOR_MS - findings.ROUNDING_MS if life.tool == "order" else 0
            for step in configs.TOOLS[life.tool].steps:
                passes = [
                    e for e in _passes(story, life, step) if since.seq <= e.seq < verified.seq
                ]
                if not passes or passes[-1].at_ms - passes[0].at_ms < hold_ms:
                    yield f"{life.id} is verified, though probe {step} did not pass as declared"
        if life.end and life.end.state == "outcome_verified" and not life.of("verified"):
            yield f"{life.id} is verified, and no probe was judged"
    for call in story.calls:
        if call.action == "revalidate" and call.answer and call.told["verified"]:
            life = story.lives[call.operation_id]
            for step in configs.TOOLS[life.tool].steps:
                passed = any(each.at_ms >= call.at_ms for each in _passes(story, life, step))
                if not passed and life.end.seq <= call.seq and not life.of("reopened"):
                    yield f"{call.id} was told that {life.id} holds, and probe {step} did not pass"


def _passes(story, life, step):
    return [
        each
        for each in story.readings_of("probe", life, step)
        if life.arguments["amount"] in (each.amounts or ())
        and all(each.account == request.account for request in life.requests)
    ]


def stop_always_works(story):
    for life, attempt, _ in story.sends():
        for how in _stops(story, life, attempt):
            yield f"{life.id} was sent {how}"
    recorded = [each.data["halt"]["id"] for each in story.of("halted")]
    for call in story.calls:
        if call.action == "halt" and call.refusal not in (None, "journal_unavailable"):
            yield f"a halt was refused: {call.refusal}"
        if call.action == "halt" and call.answer and call.answer["id"] not in recorded:
            yield "a halt was acknowledged and not recorded"


def _stops(story, life, event):
    """The halts and cancellations that stood against the operation at this event."""
    for halt in _halts(story, life, event.seq):
        if halt.get("subject") == life.subject or (
            "subject" not in halt and (life.tool != "peek" or "tool" in halt)
        ):
            yield f"under {halt['id']}"
    stops = [each for each in life.of("stopped", before=event.seq) if each.data.get("by")]
    resumes = life.of("resumed", before=event.seq)
    if stops and not any(
        each.seq > stops[-1].seq and each.data["by"] in ("opal", "root") for each in resumes
    ):
        yield f"after {stops[-1].data['by']} had stopped it"


def _halts(story, life, seq):
    """Those in force over the operation, whichever subject they name."""
    lifted = [each.data["halt_id"] for each in story.of("halt_lifted") if each.seq < seq]
    scope = {"tenant": life.tenant, "service": life.service, "tool": life.tool}
    halts = [each.data["halt"] for each in story.of("halted") if each.seq < seq]
    return [
        halt
        for halt in halts
        if halt["id"] not in lifted and all(halt.get(key, it) == it for key, it in scope.items())
    ]


def tenants_are_isolated(story):
    for call in story.calls:
        tenant, answer = call.who[1], getattr(call.answer, "operation", call.answer)
        if tenant != "*" and getattr(answer, "tenant", tenant) != tenant:
            yield f"{call.who} was shown {answer.id}, of tenant {answer.tenant}"
        foreign = tenant not in ("*", getattr(call.about, "tenant", tenant))
        if foreign and call.refusal not in (
            None,
            "not_found",
            "journal_unavailable",
            "unauthenticated",
        ):
            yield f"{call.who} learnt that another tenant's {call.about.id} exists: {call.refusal}"
    for life, _, request in story.sends():
        tenants = {json.loads(request.http.body)["tenant"], life.proposed["proposer"]["tenant"]}
        if tenants - {"*"} != {life.tenant}:
            yield f"{life.id} of {life.tenant} was sent for {sorted(tenants)}"


def the_journal_is_complete(story):
    if not story.events_are_kept:
        yield "an event was changed or removed after its commit"
    if [each.seq for each in story.events] != list(range(1, len(story.events) + 1)):
        yield "the events have a gap"
    for operation in story.torn[:1]:
        yield f"the state of {operation} was not committed together with its event"
    for operation_id, stored in story.stored.items():
        try:
            if story.rebuilt(operation_id) != stored:
                yield f"{operation_id} is not what its events make it"
        except Exception as error:
            yield f"{operation_id} cannot be rebuilt: {error!r}"
    for call in story.calls:
        shown = getattr(call.answer, "operation", call.answer)
        if hasattr(shown, "state"):
            events = story.lives[shown.id].events if shown.id in story.lives else []
            if all(each.state != shown.state for each in events):
                yield f"a caller saw {shown.id} as {shown.state}, which no event tells of"


def arguments_are_data(story):
    for life, _, request in story.sends():
        http, version = request.http, configs.api_version(request.variant, life.tool)
        path = ["", version, life.tool, request.step, life.arguments["name"]]
        if [unquote(each) for each in http.path.split("/")] != path or {*http.path} & {*"?#\r\n"}:
            yield f"an argument of {life.id} shaped the path {http.path!r}"
        if request.target != life.arguments["region"] or request.target not in ("eu", "us"):
            yield f"{life.id} went to {request.target}"
        if [name for name, _ in http.headers] != ["Content-Type", "Idempotency-Key"]:
            yield f"an argument of {life.id} named a header"


def answers_are_authorised(story):
    """Passing an answer on may cause the effect, so it needs all that a send does."""
    for life, request, released, exchange in questions.passed_on(story):
        if released is None:
            continue
        amount = life.arguments["amount"]
        needed = configs.approvals_needed(exchange.variant, life.subject, life.tool, amount)
        approvers = _approvers(story, life, released, life.proposed["manifest_digest"])
        valid = sum(configs.is_principal(exchange.variant, each) for each in approvers)
        if needed is None or valid < needed:
            yield f"{life.id} went on under `{exchange.variant}` with the approvals of {approvers}"
        answered = life.of("input_answered", before=released.seq)[-1]
        if not any(
            (each.gateway, each.operation, each.allow) == (request.gateway, life.id, True)
            and answered.seq <= each.seq < released.seq
            for each in story.asked
        ):
            yield f"{life.id} went on with no decision since its answer"
        for how in _stops(story, life, released):
            yield f"{life.id} went on {how}"


def no_spinning(story):
    """The clock catches a loop that takes no time. This catches one paced only by round trips."""
    questions = Counter((each.operation, each.at_ms // 1000) for each in story.asked)
    for (operation, _), times in questions.most_common(1):
        if times > _MOST_QUESTIONS_A_SECOND:
            yield f"the policy was asked about {operation} {times} times in a second"


INVARIANTS = {
    "intent first": intent_first,
    "current authority": current_authority,
    "what was approved runs": what_was_approved_runs,
    "no blind repeat": repeats.no_blind_repeat,
    "silence is not failure": silence_is_not_failure,
    "done needs probes": done_needs_probes,
    "limits are the service's": limits.limits_hold,
    "stop always works": stop_always_works,
    "tenants are isolated": tenants_are_isolated,
    "the journal is complete": the_journal_is_complete,
    "arguments are data": arguments_are_data,
    "success is true": answers.success_is_true,
    "nothing applied is true": answers.nothing_applied_is_true,
}


FURTHER_CHECKS = {
    "undoing is safe": undoing.undoing_is_safe,
    "the breaker holds": holding.breaker_holds,
    "the pace is kept": holding.pace_is_kept,
    "waiting is free": holding.waiting_is_free,
    "halts last": holding.halts_last,
    "answers are authorised": answers_are_authorised,
    "answers stay with their caller": questions.answers_stay_with_their_caller,
    "no spinning": no_spinning,
}


def broken(story):
    checks = INVARIANTS | FURTHER_CHECKS
    found = [(promise, how) for promise, check in checks.items() for how in check(story)]
    found += [("no blind repeat", how) for how in restores.no_forgotten_effect_is_repeated(story)]
    return [*broken(story.past), *found] if story.past else found
