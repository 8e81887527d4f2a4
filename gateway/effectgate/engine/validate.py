"""Runs an operation's probes after its steps have applied. Only probes can verify an outcome."""

import asyncio
from functools import partial

from effectgate import config
from effectgate.config.expressions.cel import at
from effectgate.engine.conversation import caller_of, serving
from effectgate.engine.reading import Answer, Inconclusive, Unreachable, read
from effectgate.engine.signing_in import newly_lacks_user
from effectgate.payloads.manifests import scope_of
from effectgate.runtime.pacing import give_way
from effectgate.runtime.runtime import Runtime
from effectgate.telemetry.spans import span
from effectgate_journal.commands.progress import Conclude, RecordProbes
from effectgate_journal.model import events
from effectgate_journal.model.numbers import ReplicaNumber
from effectgate_journal.model.operation import Operation, ProbeResult, Reason, Validation, Verdict

_SLACK_MS = 2000
"""A round may be this late, on top of one missed interval, before `hold_for` starts over."""


async def probe(
    runtime: Runtime,
    operation: Operation,
    replica: ReplicaNumber,
    run: Validation,
    plan: config.Validation,
) -> None:
    """Run one round, and record it with any verdict that it leads to."""
    pins = await runtime.plan_of(operation)
    await give_way(len(operation.manifest))
    scope, began_ms = scope_of(operation, runtime.data_key), runtime.now_ms()
    runs = [
        run_probe(runtime, operation, pins, each, scope) for each in _its_probes(operation, pins)
    ]
    outcomes = await asyncio.gather(*runs) if len(runs) > 1 else [await runs[0]]
    results = tuple(result for result, _ in outcomes)
    late = began_ms - run.last_round_ms > 2 * plan.interval_ms + _SLACK_MS
    probed = events.Probed(results, after_gap=late and run.passing_since_ms is not None)

    verified, handoff = False, None
    failed = [each for each in results if each.verdict == "fail"]
    passed = all(each.verdict == "pass" for each in results)
    if passed:
        since_ms = None if probed.after_gap else run.passing_since_ms
        verified = (0 if since_ms is None else began_ms - since_ms) >= plan.hold_for_ms
    elif any(final for _, final in outcomes) or _is_over(run, plan, runtime.now_ms()):
        first = (failed or [each for each in results if each.verdict != "pass"])[0]
        code, verb = ("validation_failed", "failed") if failed else ("unverified", "could not tell")
        reason = Reason(code, f"probe {first.name} {verb}: {first.detail}")
        unreachable = _are_only_unreachable(results)
        handoff = events.HandedOff(reason, unreachable, "possible" if unreachable else None)
    refuted = bool(handoff and failed)
    # Counterevidence must not be lost. A pass that was recorded late would hide a gap instead.
    record = runtime.record if passed else runtime.commit_with_retry
    await record(operation, RecordProbes(operation, replica, probed, verified, refuted, handoff))


async def probe_after_handoff(
    runtime: Runtime, operation: Operation, replica: ReplicaNumber
) -> bool:
    """Begin validation again if the probes can be reached, and return whether they can."""
    await give_way(len(operation.manifest))
    results = await probe_again(runtime, operation)
    probed = events.Probed(results, skew=runtime.now().skew)
    if _are_only_unreachable(results):
        if newly_lacks_user(operation, [each.detail for each in results]):
            await runtime.record(operation, Conclude(operation, replica, (probed,)))
        return False
    await runtime.record(operation, Conclude(operation, replica, (probed, events.ReachedAgain())))
    return True


def _are_only_unreachable(results: tuple[ProbeResult, ...]) -> bool:
    others = [each for each in results if each.verdict != "pass"]
    return bool(others) and all(each.unreachable for each in others)


async def probe_again(runtime: Runtime, operation: Operation) -> tuple[ProbeResult, ...]:
    """One round of the probes of an operation that has ended. Nothing is recorded."""
    pins, scope = await runtime.plan_of(operation), scope_of(operation, runtime.data_key)
    probes = _its_probes(operation, pins)
    runs = (run_probe(runtime, operation, pins, each, scope) for each in probes)
    with serving(caller_of(operation), operation.proposer.delegation):
        return tuple(result for result, _ in await asyncio.gather(*runs))


def _its_probes(operation: Operation, plan: config.Plan) -> list[config.Probe]:
    return [each for each in plan.probes if each.name in operation.probe_names]


def _is_over(run: Validation, plan: config.Validation, now_ms: int) -> bool:
    out_of_rounds = plan.attempts is not None and run.rounds + 1 >= plan.attempts
    return out_of_rounds or now_ms >= run.started_ms + plan.within_ms


async def run_probe(
    runtime: Runtime,
    about: Operation | str,
    pins: config.Plan,
    planned: config.Probe,
    scope: config.Scope,
) -> tuple[ProbeResult, bool]:
    """The probe's result, and whether it ends validation at once."""
    verdict: Verdict = "inconclusive"
    if moved := runtime.setup.moved_target(pins):  # by a reload since validation began
        detail = f"target {moved} is gone or has another address or account"
        return ProbeResult(planned.name, verdict, runtime.now_ms(), planned.scope, detail), True
    final = unreachable = False
    try:
        with span("probe", about, probe=planned.name):
            answer = await read(runtime.setup, planned, at(scope, runtime.now_ms()))
        detail, observed = answer.detail, answer.observed
        verdict, final = await answer.judged(partial(_verdict, answer, planned))
        if verdict == "fail":
            detail += ", and `fail_when` holds" if final else ", and `expect` does not hold"
    except Inconclusive as error:
        detail, observed = str(error), error.observed
        unreachable = isinstance(error, Unreachable)
    seen = detail, observed, unreachable
    return ProbeResult(planned.name, verdict, runtime.now_ms(), planned.scope, *seen), final


def _verdict(answer: Answer, planned: config.Probe) -> tuple[Verdict, bool]:
    try:
        if planned.fail_when and answer.holds(planned.fail_when):
            return "fail", True
    except Inconclusive:
        if answer.holds(planned.expect):
            raise  # a pass needs both answers; a failure needs only this one
    return "pass" if answer.holds(planned.expect) else "fail", False
