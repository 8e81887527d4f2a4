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


async def label_as_writer(runtime: Runtime, caller: Principal, task: Task) -> None:
    if may_be_labelled(runtime.setup.config, caller) and caller.task_id != task.id:
        await carry_labels(runtime, scope_key(caller), task)


async def carry_labels(runtime: Runtime, source: ScopeKey, task: Task) -> None:
    """Raises `JournalUnavailable`."""
    config = runtime.setup.config
    if not config.uses_scopes:
        return
    if labels := labels_in_force(config, await runtime.journal.scope(source), runtime.now()):
        await runtime.commit(AddLabels(ScopeKey("task", task.tenant, task.id), tuple(labels)))
