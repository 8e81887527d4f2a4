"""`Gateway`: everything that one authenticated caller can do or see."""

import asyncio
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from effectgate import wire
from effectgate.actions import Action
from effectgate.config import Config
from effectgate.engine import access, exposure, operator_actions, picking_up, questions, waiting
from effectgate.engine.proposals import Proposal
from effectgate.engine.waiting import LONGEST_WAIT_S
from effectgate.identity import Principal
from effectgate.interface import bulk, calls, controls, mcp_servers, metrics, scopes, tasks
from effectgate.runtime.listeners import ClientInfo, InputRequests, Listener
from effectgate.runtime.runtime import Runtime
from effectgate.views import documents, listing, previews, receipts, report
from effectgate_journal.commands.admission import Admission
from effectgate_journal.commands.operator_actions import LONGEST_APPROVAL_MS
from effectgate_journal.model.operation import Operation

__all__ = [
    "LONGEST_APPROVAL_MS",
    "LONGEST_WAIT_S",
    "Admission",
    "ClientInfo",
    "Gateway",
    "InputRequests",
    "Listener",
    "Proposal",
]

P = ParamSpec("P")
T = TypeVar("T")


def _bound(
    function: Callable[Concatenate[Runtime, Principal, P], T],
) -> Callable[Concatenate["Gateway", P], T]:
    """Whatever reads the journal is a coroutine, so none can return without its labels."""
    is_coroutine = inspect.iscoroutinefunction(function)

    def method(self: "Gateway", /, *args: P.args, **kwargs: P.kwargs) -> T:
        runtime, caller = self._runtime, self.caller
        if is_coroutine and exposure.may_be_labelled(runtime.setup.config, caller):
            request = partial(function, runtime, caller, *args, **kwargs)
            return cast(T, exposure.labelled(runtime, caller, cast(Any, request)))
        return function(runtime, caller, *args, **kwargs)

    return method


async def _perform(
    runtime: Runtime,
    caller: Principal,
    action: Action,
    operation_id: str,
    fields: Mapping[str, Any],
) -> Admission:
    """Carry out an operator action. A compensation answers with the new operation."""
    handler = getattr(operator_actions, action.handler)
    result = await handler(runtime, caller, operation_id, **fields)
    return result if isinstance(result, Admission) else Admission(result)


@dataclass(slots=True)
class Gateway:
    """Any method may raise `Refused` or `JournalUnavailable`."""

    _runtime: Runtime
    caller: Principal

    tools = _bound(listing.tools)
    is_granted = _bound(listing.is_granted)
    servers = _bound(mcp_servers.servers)
    sources = _bound(mcp_servers.sources)
    propose = _bound(calls.propose)
    dry_run = _bound(calls.dry_run)
    repeat_of = _bound(calls.repeat_of)
    cancel_if_unsent = _bound(calls.cancel_if_unsent)
    find = _bound(access.find)
    wait = _bound(waiting.answer)
    wait_for_call = _bound(waiting.answer_to_call)
    input_requests = _bound(questions.input_requests)
    answer_input = _bound(questions.answer_input)
    unheard = _bound(picking_up.unheard)
    operations = _bound(listing.operations)
    perform = _bound(_perform)
    preview_bulk = _bound(previews.preview)
    perform_bulk = _bound(bulk.perform)
    events_of = _bound(listing.events_of)
    feed = _bound(listing.feed)
    receipt = _bound(receipts.receipt)
    label_for = _bound(exposure.label_for)
    refusals_journaled = _bound(access.refusals_journaled)
    journal_refusal = _bound(access.journal_refusal)

    tasks_page = _bound(listing.tasks)
    task = _bound(tasks.find)
    open_task = _bound(tasks.open_task)
    report_usage = _bound(tasks.report_usage)
    observe = _bound(tasks.observe)
    answer_question = _bound(tasks.answer)
    claim = _bound(tasks.claim)
    cancel_task = _bound(tasks.cancel)
    issue_token = _bound(tasks.issue_token)

    scopes_page = _bound(scopes.page)
    scope = _bound(scopes.find)
    clear_scope = _bound(scopes.clear)

    halt = _bound(controls.halt)
    unhalt = _bound(controls.unhalt)
    halts = _bound(controls.halts)
    services = _bound(controls.services)
    apply_limits = _bound(controls.apply_limits)
    needs = _bound(controls.needs)
    journal = _bound(controls.journal)
    release_journal = _bound(controls.release_journal)
    prune_journal = _bound(controls.prune_journal)
    report = _bound(report.report)
    metrics = _bound(metrics.scrape)

    @property
    def config(self) -> Config:
        return self._runtime.setup.config

    def now_ms(self) -> int:
        return self._runtime.now_ms()

    def masks_secrets(self) -> bool:
        return bool(self._runtime.setup.masks())

    def keep_running(self, task: asyncio.Task[None]) -> None:
        self._runtime.keep_running(task)

    async def is_quarantined(self) -> bool:
        return bool(await self._runtime.journal.read.quarantine_in_force())

    def shown(self, operation: Operation, *, replayed: bool = False) -> wire.Operation:
        """The operation as this caller may see it. Another of these methods must have given it."""
        return documents.operation(self._runtime, operation, self.caller, replayed=replayed)
