"""Carries an agent's labels into the scope of a task that it writes to.

Whoever holds the task's token reads that text. Without this, an agent could copy an injected
instruction into a task's objective or evidence, and then act on it in a scope with no label.
"""

from effectgate.engine.exposure import may_be_labelled
from effectgate.engine.scopes import scope_key
from effectgate.identity import Principal
from effectgate.payloads.scope_facts import labels_in_force
from effectgate.runtime.runtime import Runtime
from effectgate_journal.commands.scopes import AddLabels
from effectgate_journal.model.scopes import ScopeKey
from effectgate_journal.model.tasks import Task


async def labels_of_writer(runtime: Runtime, caller: Principal) -> tuple[str, ...]:
    """Raises `JournalUnavailable`."""
    is_agent = may_be_labelled(runtime.setup.config, caller)
    return await _labels(runtime, scope_key(caller)) if is_agent else ()


async def label_as_writer(runtime: Runtime, caller: Principal, task: Task) -> None:
    if may_be_labelled(runtime.setup.config, caller) and caller.task_id != task.id:
        await carry_labels(runtime, scope_key(caller), task)


async def carry_labels(runtime: Runtime, source: ScopeKey, task: Task) -> None:
    """Raises `JournalUnavailable`."""
    if runtime.setup.config.uses_scopes and (labels := await _labels(runtime, source)):
        await runtime.commit(AddLabels(ScopeKey("task", task.tenant, task.id), labels))


async def _labels(runtime: Runtime, key: ScopeKey) -> tuple[str, ...]:
    scope = await runtime.journal.scope(key)
    return tuple(labels_in_force(runtime.setup.config, scope, runtime.now()))
