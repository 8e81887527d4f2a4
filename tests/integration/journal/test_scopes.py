"""Scopes in the journal alone, on each database: versions, bounds, clearing and pruning."""

import asyncio

import pytest

from effectgate_journal.audit.findings import Findings
from effectgate_journal.audit.scopes import check_scopes
from effectgate_journal.commands.command import Command
from effectgate_journal.commands.pruning import PruneRefusals, PruneTasks
from effectgate_journal.commands.scopes import AddLabels, ClearScope, IfUnchanged, Seen
from effectgate_journal.commands.tasks import OpenTask
from effectgate_journal.errors import StaleScope
from effectgate_journal.journal import Journal
from effectgate_journal.model import scopes, task_events
from effectgate_journal.model.operation import Actor, Reason
from effectgate_journal.model.scopes import ScopeKey
from effectgate_journal.model.tasks import Budget, Task
from effectgate_journal.storage.locations import open_database, read_only

OPERATOR = Actor("operator", "*")
AGENT, TASK = ScopeKey("subject", "acme", "agent"), ScopeKey("task", "acme", "task_1")


class Vouch(Command):
    values: list

    def run(self, tx):
        tx.record_of_scope(scopes.vouching(tx.scope(AGENT), self.values))


class EndTask(Command):
    def run(self, tx):
        tx.record_of_task(task_events.Cancelled(TASK.id, "operator", Reason("cancelled", "done")))


async def versions(journal):
    await journal.submit(AddLabels(AGENT, ("untrusted",)))
    await journal.submit(AddLabels(AGENT, ("untrusted",), 1000))  # it shortens nothing
    await journal.submit(Vouch(["a", 7]))
    assert await journal.scope(AGENT) == await journal.read.scope(AGENT)
    is_kept = await journal.scope(AGENT) is await journal.scope(AGENT)
    assert is_kept == (not journal.shared)
    assert (await journal.read.scope_at(AGENT, 1)).trusted == ()
    assert await journal.read.scope_at(AGENT, 2) == await journal.read.scope(AGENT)
    assert await journal.read.scope_at(AGENT, 3) is None

    # New values void a decision, unless it has been made too often. A new label always does.
    for stale in Seen(AGENT, 1), Seen(AGENT, 0, may_gain_values=True):
        with pytest.raises(StaleScope):
            await journal.submit(IfUnchanged(stale, Vouch(["never"])))
    await journal.submit(IfUnchanged(Seen(AGENT, 1, may_gain_values=True), Vouch(["b"])))
    assert (await journal.read.scope(AGENT)).trusted == ("a", 7, "b")


async def bounds(journal):
    await journal.submit(Vouch(["x" * 3000, *(f"{n:01000}" for n in range(200))]))
    await journal.submit(AddLabels(AGENT, tuple(f"label-{n}" for n in range(100))))
    scope = await journal.read.scope(AGENT)
    assert scope.full and 100_000 < len("".join(map(str, scope.trusted))) < scopes.MOST_VALUE_BYTES
    assert "x" * 3000 not in scope.trusted
    assert await journal.scope(AGENT) == scope
    assert await journal.scope(AGENT) is not await journal.scope(AGENT)  # too large to keep
    labels = scope.labels_at(journal.now())
    assert len(labels) == scopes.MOST_LABELS + 1 and {"untrusted", scopes.EVERY_LABEL} < {*labels}


async def pruning(journal):
    async def prune():
        for kind in PruneTasks, PruneRefusals:
            await journal.submit(kind(OPERATOR, journal.now_ms() + 60_000, {}, None, set(), False))

    async def listed():
        return [each.key for each in (await journal.read.scopes("acme", None, 10)).items]

    await journal.submit(OpenTask(Task(TASK.id, "acme", "op", "k", "r", {}, Budget()), "{}", None))
    await journal.submit(AddLabels(TASK, ("untrusted",), 1))
    before = [await journal.read.scope(each) for each in (AGENT, TASK)]
    assert before[1].labels == (scopes.Label("untrusted"),)  # a task's labels have no lifetime
    await prune()
    assert [await journal.read.scope(each) for each in await listed()] == before

    await journal.submit(EndTask())
    assert await listed() == [AGENT]
    cleared = await journal.submit(ClearScope(AGENT, OPERATOR))
    assert (cleared.labels, cleared.trusted, cleared.full) == ((), (), False)
    await journal.submit(AddLabels(AGENT, ("later",)))
    await prune()
    assert await journal.read.scope_at(AGENT, 2) is None
    assert (await journal.scope(AGENT)).labels_at(journal.now()) == ["later"]
    assert (await journal.read.scope(TASK)).version == 0


def test_scopes_are_versioned_bounded_and_pruned(journal, tmp_path):
    url = journal.get("url", f"sqlite:///{tmp_path}/journal.db")

    async def use():
        opened = Journal(open_database(url, lease_ms=10_000))
        try:
            await opened.open("test")
            for part in versions, bounds, pruning:
                await part(opened)
        finally:
            await opened.close()

    asyncio.run(use())
    found = Findings()
    with read_only(url) as connection:
        check_scopes(connection, found)
    assert found == Findings()
