"""Checks a claim that a task is done, using its operations and probes but not the claim's text."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

from msgspec.json import encode
from msgspec.structs import replace

from effectgate.config import ExpressionError, Plan, Probe, Scope, Validation
from effectgate.engine.access import works_on
from effectgate.engine.conversation import serving
from effectgate.engine.validate import run_probe
from effectgate.identity import Principal, caller_name
from effectgate.payloads.masking import Masker
from effectgate.runtime.offload import offload
from effectgate.runtime.runtime import Runtime
from effectgate.tasks.lifecycle import common_fields, refuse_if_halted, scope_of_task, taking_part
from effectgate.tasks.masking import masking_of
from effectgate_journal import reads
from effectgate_journal.commands.tasks import RecordClaim
from effectgate_journal.errors import Refused
from effectgate_journal.model.operation import Operation, ProbeResult
from effectgate_journal.model.states import State
from effectgate_journal.model.tasks import Claim, Task

_MOST_ITEMS = 256
_LONGEST_LABEL = 200
_PAGE = 200

_Outcome: TypeAlias = tuple[ProbeResult, bool]
_RunProbe: TypeAlias = Callable[[Probe], Awaitable[list[_Outcome]]]


@dataclass(slots=True)
class _Findings:
    confirmed: list[str] = field(default_factory=list)
    unconfirmed: list[str] = field(default_factory=list)


async def claim(
    runtime: Runtime, caller: Principal, task_id: str, statement: str | None
) -> tuple[Task, Claim]:
    """Check a claim and record the verdict. Raises `Refused`, `JournalUnavailable`."""
    async with taking_part(runtime, caller, task_id, "operator") as task:
        await refuse_if_halted(runtime, caller, task)
        if task.id in runtime.load.judging:
            message = f"another claim on task {task.id} is being checked. Try again shortly"
            raise Refused("wrong_state", message, retry_after_ms=1000)
        made = Claim(caller.subject, task.evidence_revision, statement)
        runtime.load.judging.add(task.id)
        try:
            worker = caller.subject if works_on(caller, task) else task.subject
            with serving(caller_name(task.tenant, worker, caller.task_id), caller.delegation):
                made = await _judge(runtime, task, made)
        finally:
            runtime.load.judging.remove(task.id)
        common = await common_fields(runtime, caller, task, made)
        return await runtime.commit(RecordClaim(**common, claim=made, seen=task.used))


async def _judge(runtime: Runtime, task: Task, made: Claim) -> Claim:
    kind = runtime.setup.config.task_kinds.get(task.kind)
    is_current = kind and kind.plan.revision == task.revision
    plan = kind.plan if kind and is_current else await runtime.stored_plan(task.revision)
    # The operations come first: a probe that ran before one settled would prove nothing.
    found = await _judge_operations(runtime, task, has_probes=plan.validation is not None)
    results: list[ProbeResult] = []
    if moved := runtime.setup.moved_target(plan):
        found.unconfirmed.append(f"target {moved} was removed, or its address or account changed")
    elif plan.validation and not task.cancelled:
        hide = (await masking_of(runtime, task)).hide
        run = partial(_run, runtime, task.id, plan, scope_of_task(task, runtime.data_key), hide)
        results = await _rounds(runtime, run, plan.validation)
    elif not (found.confirmed or found.unconfirmed or plan.validation):
        found.unconfirmed.append("the task has no probes, and none of its operations is verified")
    for each in results:
        if each.verdict == "pass":
            found.confirmed.append(f"probe {each.name} passed")
        else:
            verb = "failed" if each.verdict == "fail" else "was inconclusive"
            found.unconfirmed.append(f"probe {each.name} {verb}: {each.detail}")
    return replace(
        made,
        confirmed=tuple(found.confirmed),
        unconfirmed=tuple(found.unconfirmed),
        probes=tuple(results),
    )


async def _judge_operations(runtime: Runtime, task: Task, *, has_probes: bool) -> _Findings:
    found, done_since = _Findings(), set[object]()
    async for op in _newest_first(runtime, task):
        if op.kind == "read" or op.hinted_read:
            continue
        name = f"operation {op.id} ({op.tool})"
        # A later, different call may have done less. Only probes can show that it was enough.
        aim = (op.tool, op.effect_key or frozenset(op.resources) or op.call_digest)
        is_superseded = op.call_digest in done_since or (
            has_probes and (_dropped(op) or (aim in done_since and op.state is State.FAILED))
        )
        if op.compensated_by or (op.compensates and op.state is State.OUTCOME_VERIFIED):
            if op.compensated_by and not has_probes and not is_superseded:
                found.unconfirmed.append(f"{name} was undone by {op.compensated_by}")
        elif op.undone:
            found.unconfirmed.append(f"{name} may have been undone by {op.undone_by}")
        elif op.state is State.OUTCOME_VERIFIED:
            found.confirmed.append(f"{name} is verified")
            done_since |= {aim, op.call_digest}
        elif not (op.ended_with_nothing and is_superseded):
            found.unconfirmed.append(f"{name} is {op.state}")
    if not has_probes:
        found.unconfirmed += [said for call, said in task.refused.items() if call not in done_since]
    return found


def _dropped(op: Operation) -> bool:
    """Whether it was never admitted, or was cancelled. The probes show whether it was needed."""
    return op.state is State.CANCELLED or (op.state is State.DENIED and op.owner is None)


async def _newest_first(runtime: Runtime, task: Task) -> AsyncIterator[Operation]:
    wanted, before = reads.Filter(task_id=task.id), None
    while page := (await runtime.journal.read.operations(wanted, before, _PAGE)).items:
        for each in page:
            yield each
        before = page[-1].number


async def _rounds(runtime: Runtime, run: _RunProbe, plan: Validation) -> list[ProbeResult]:
    """Run the probes until they pass or time runs out. Return the results of the last round."""
    end_ms, passing_since_ms, rounds = runtime.now_ms() + plan.within_ms, None, 0
    while True:
        began_ms, rounds = runtime.now_ms(), rounds + 1
        # In order, since a probe that runs the work may change what a later one reads.
        outcomes = [each for probe in plan.probes for each in await run(probe)]
        results = [result for result, _ in outcomes]
        if all(each.verdict == "pass" for each in results):
            passing_since_ms = began_ms if passing_since_ms is None else passing_since_ms
            if began_ms - passing_since_ms >= plan.hold_for_ms:
                return results
        else:
            passing_since_ms = None
            spent = runtime.now_ms() >= end_ms or rounds >= (plan.attempts or rounds + 1)
            if spent or any(final for _, final in outcomes):
                return results
        await asyncio.sleep(plan.interval_ms / 1000)


async def _run(
    runtime: Runtime, task_id: str, plan: Plan, scope: Scope, hide: Masker, probe: Probe
) -> list[_Outcome]:
    try:
        runs = await offload(task_id, lambda: list(_each(probe, scope, hide)))
    except ExpressionError as error:
        result = ProbeResult(probe.name, "inconclusive", runtime.now_ms(), probe.scope, str(error))
        return [(result, True)]
    outcomes = []
    for name, item_scope in runs:
        # It runs under its declared name, since that goes into traces and the item must not.
        result, final = await run_probe(runtime, task_id, plan, probe, item_scope)
        outcomes.append((replace(result, name=name), final))
    return outcomes


def _each(probe: Probe, scope: Scope, hide: Masker) -> Iterator[tuple[str, Scope]]:
    """Yield the name and scope of each run of a probe: one for each item of its `for_each`."""
    if probe.for_each is None:
        yield probe.name, scope
        return
    items = probe.for_each.value(scope)
    if not isinstance(items, list) or not 0 < len(items) <= _MOST_ITEMS:
        raise probe.for_each.error(f"it must be a list of 1 to {_MOST_ITEMS} items")
    # An agent is shown a probe's name, and must not be shown what a pre-read fetched.
    is_fetched = any(each[0] == "before" for each in probe.for_each.syntax.references)
    for index, item in enumerate(items):
        label = str(index) if is_fetched else _label(item, hide)
        yield f"{probe.name}[{label}]", {**scope, "item": item}


def _label(item: object, hide: Masker) -> str:
    """Name an item. Mask it before shortening it, since part of a secret would not be found."""
    label = item if isinstance(item, str) else encode(item).decode()
    return label if len(label) <= _LONGEST_LABEL else str(hide(label))[:_LONGEST_LABEL]
