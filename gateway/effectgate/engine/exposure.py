"""Labelling an agent's scope before the agent is shown what a labelled tool's target said.

An attempt labels its proposer's scope as it is committed. But the answer can be shown again, to
another scope or after the labels are gone. So every method of `interface.Gateway` runs inside
`labelled`, which adds any missing label before the method returns or raises. It knows of each
operation that the method looked up, put into a document or returned.

What a labelled agent wrote may quote what it has read. So a call's arguments, and a task's text,
give their writer's labels to any other scope that is shown them.
"""

from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

from effectgate.config import Config, Tool
from effectgate.engine.scopes import labels_of, scope_key
from effectgate.identity import Principal
from effectgate.payloads.redaction import OVERSEERS
from effectgate.payloads.scope_facts import labels_in_force
from effectgate.runtime.runtime import Runtime
from effectgate_journal.commands.admission import Admission
from effectgate_journal.commands.scopes import AddLabels
from effectgate_journal.errors import JournalUnavailable, Refused
from effectgate_journal.model.operation import Operation
from effectgate_journal.model.scopes import Labelling, ScopeKey, labelling
from effectgate_journal.model.states import State
from effectgate_journal.model.tasks import Task

T = TypeVar("T")


@dataclass(slots=True)
class _Exposure:
    config: Config
    caller: Principal
    labels: set[str] = field(default_factory=set)
    tasks: set[ScopeKey] = field(default_factory=set)


_current: ContextVar[_Exposure | None] = ContextVar("exposure", default=None)


def note(operation: Operation) -> None:
    """The current request may show this operation to its caller."""
    if not (exposure := _current.get()):
        return
    if _has_heard_its_target(operation):
        exposure.labels.update(labels_of(exposure.config, operation).names)
    if labels := labels_of_arguments(exposure.caller, operation):
        is_own = scope_key(exposure.caller) == ScopeKey.of(operation.proposer, operation.tenant)
        exposure.labels.update(() if is_own else labels)  # or each call would renew its labels


def labels_of_arguments(caller: Principal, op: Operation) -> tuple[str, ...]:
    """The labels under which they were written, unless the caller has written the same itself."""
    if caller.task_id:
        has_joined = caller.task_id in op.joined_from
    else:  # the proposer's subject is in `joined_by` if another of its tasks has joined
        has_joined = caller.subject in op.joined_by and caller.subject != op.proposer.subject
    return () if has_joined else op.proposed_under


def note_task(task: Task) -> None:
    """The current request shows this task. Text that an agent wrote has the task's labels."""
    has_agents_text = task.observations or task.answers or task.claim or task.cancelled
    if (exposure := _current.get()) and (has_agents_text or not task.by_operator):
        exposure.tasks.add(ScopeKey("task", task.tenant, task.id))


def _has_heard_its_target(op: Operation) -> bool:
    """A pre-read that does not meet its `require` leaves only a failure, which may quote it."""
    first = op.steps[0]
    was_sent = bool(first.attempts or first.last_lookup or first.applied_by)
    has_read = op.before is not None or op.judged is not None
    return was_sent or has_read or op.state is State.FAILED


def may_be_labelled(config: Config, caller: Principal) -> bool:
    """A person who only oversees is not steered by what a tool returns."""
    return config.uses_scopes and ("agent" in caller.roles or OVERSEERS.isdisjoint(caller.roles))


async def labelled(runtime: Runtime, caller: Principal, request: Callable[[], Awaitable[T]]) -> T:
    """The request's result, once the caller's scope has the labels of all that it may show."""
    exposure = _Exposure(runtime.setup.config, caller)
    former = _current.set(exposure)
    try:
        result = await request()
        exposure.config = runtime.setup.config  # a wait may have outlasted a reload
        returned = _operations_in(result)
        for each in returned:
            note(each)
    except Refused:
        await add_labels(runtime, caller, exposure.labels)
        raise
    finally:
        _current.reset(former)
    try:
        for key in sorted(exposure.tasks - {scope_key(caller)}, key=lambda each: each.id):
            scope = await runtime.journal.scope(key)
            exposure.labels.update(labels_in_force(exposure.config, scope, runtime.now()))
        await add_labels(runtime, caller, exposure.labels)
    except JournalUnavailable as error:
        if isinstance(result, Operation | Admission):  # the call has been made all the same
            made = returned[0].id if returned else None
            raise JournalUnavailable(str(error), maybe_committed=True, operation_id=made) from error
        raise
    return result


def _operations_in(result: object) -> list[Operation]:
    if isinstance(result, Admission):  # an attempt in flight has only just labelled its scope
        is_new = result.operation.version <= 1 and not result.replayed
        return [] if is_new else [result.operation]
    found = result if isinstance(result, list | tuple) else [result]
    return [each for each in found if isinstance(each, Operation)]


async def label_for(runtime: Runtime, caller: Principal, tool: Tool) -> None:
    """Call it before showing text from a tool's target that is no operation's answer."""
    if may_be_labelled(runtime.setup.config, caller):
        await add_labels(runtime, caller, tool.labels)


async def add_labels(runtime: Runtime, caller: Principal, labels: Iterable[str]) -> None:
    """Commits nothing if the caller's scope has them already. Raises `JournalUnavailable`."""
    if not (names := tuple(sorted(labels))):
        return
    key = scope_key(caller)
    wanted = Labelling(names, runtime.setup.config.label_lifetime_ms)
    if labelling(await runtime.journal.scope(key), wanted, runtime.now()):
        await runtime.commit(AddLabels(key, *wanted))
