"""Running one admitted operation: a loop that chooses its next action and takes it, until it ends.

A driver keeps nothing that matters in memory. After a crash, another starts from the journal alone.
"""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass, replace

from effectgate.config import Plan
from effectgate.engine import reconcile, send, validate
from effectgate.engine.clients import older_capabilities
from effectgate.engine.conversation import caller_of
from effectgate.engine.dispatch import dispatch
from effectgate.engine.next_action import Circumstances, Do, Sleep, next_action
from effectgate.runtime.byte_budget import footprint
from effectgate.runtime.runtime import Runtime, Stage
from effectgate.runtime.watches import Watch
from effectgate_adapters.conversation import (
    current_caller,
    current_delegation,
    current_older_client,
)
from effectgate_journal.commands.progress import Conclude
from effectgate_journal.errors import Fenced, JournalUnavailable, Undecryptable
from effectgate_journal.model import events
from effectgate_journal.model.numbers import ReplicaNumber
from effectgate_journal.model.operation import Operation, Reason, Stop
from effectgate_journal.model.states import State
from effectgate_journal.rules.authority import OUTAGES

log = logging.getLogger(__name__)

_JOURNAL_PAUSE_S = 0.25
_FAULT_PAUSE_S = 5.0
_ANNOUNCED = frozenset({"halted", "stale_evidence", "quarantined"})
_FIRST_RECHECK_MS = 100
_LONGEST_RECHECK_MS = {"outage": 2000, "other": 30_000}


@dataclass(slots=True)
class _LastAsked:
    """When dispatch was last tried, so that a waiting operation asks again only with cause."""

    version: int = 0
    nudges: int = 0
    times: int = 0
    again_ms: int | None = None


class Driver:
    def __init__(self, runtime: Runtime, watch: Watch) -> None:
        self._runtime = runtime
        self._watch = watch
        self._asked = _LastAsked(nudges=watch.nudges)
        self._tool: str | None = None
        self._looked_ms: int | None = None

    async def __call__(self) -> None:
        try:
            await self._drive()
        finally:
            self._runtime.load.unsettled.release(self)
            if self._tool:
                self._runtime.lookups.leave(self._tool, self._watch)

    async def _drive(self) -> None:
        while True:
            try:
                if not await self._take_next_action():
                    return
            except JournalUnavailable:
                self._watch.mark_stale()
                await asyncio.sleep(_JOURNAL_PAUSE_S)
            except Undecryptable as error:
                await self._give_up_unreadable(error)
            except Fenced:
                self._watch.forget()
                await asyncio.sleep(_JOURNAL_PAUSE_S)
            except Exception:
                log.exception("operation %s is stuck on a fault", self._watch.operation_id)
                await asyncio.sleep(_FAULT_PAUSE_S)

    async def _give_up_unreadable(self, error: Undecryptable) -> None:
        reason = Reason("data_key_lost", str(error))
        with suppress(JournalUnavailable, Fenced):
            if (operation := await self._watch.current()) and not operation.ending:
                event: events.Change = events.Stopped(Stop(State.FAILED, (reason,)))
                if operation.may_have_effect:
                    event = events.HandedOff(reason)
                replica = self._runtime.lease.replica
                await self._runtime.record(operation, Conclude(operation, replica, (event,)))
        await asyncio.sleep(_JOURNAL_PAUSE_S)

    async def _take_next_action(self) -> bool:
        """False once there is nothing more for this replica to do."""
        runtime, watch = self._runtime, self._watch
        ticks, replica = watch.ticks, runtime.lease.replica
        operation = await watch.current()
        if operation is None or operation.ending or operation.owner != replica:
            return watch.ticks != ticks or runtime.lease.replica != replica
        if current_caller.get() is None:  # a driver has a context of its own
            current_caller.set(caller_of(operation))
            current_delegation.set(operation.proposer.delegation)
            current_older_client.set(older_capabilities(operation.client))
        runtime.load.unsettled.reserve(self, *footprint(operation))
        plan = await runtime.plan_of(operation)
        given = self._circumstances(operation, plan)
        action = next_action(operation, plan, given)
        is_a_look = action is Do.LOOK_UP or (action is Do.PROBE and operation.handoff)
        if is_a_look and (wait_ms := self._wait_for_lookup_ms(operation)) > 0:
            given = replace(given, next_lookup_ms=given.now_ms + wait_ms)
            action = next_action(operation, plan, given)
        can_be_left = action is Do.DISPATCH or isinstance(action, Sleep)
        if can_be_left and runtime.stage is not Stage.RUNNING:
            return False
        match action:
            case Do.DISPATCH:
                await self._dispatch(operation, replica, plan)
            case Do.SEND:
                await send.send(runtime, watch, operation, plan)
            case Do.LOOK_UP if lookup := plan.steps[operation.open_index].reconcile:
                answered = await reconcile.look_up(runtime, operation, replica, plan, lookup)
                self._note_look(operation, answered)
            case Do.PROBE if operation.handoff:
                answered = await validate.probe_after_handoff(runtime, operation, replica)
                self._note_look(operation, answered)
            case Do.PROBE if operation.validation and plan.validation:
                await validate.probe(
                    runtime, operation, replica, operation.validation, plan.validation
                )
            case Do():
                raise RuntimeError(f"the plan has nothing to {action.name} with")
            case Sleep(until_ms):
                await watch.news(ticks, self._seconds_until(until_ms, given.now_ms))
            case _:
                await runtime.record(operation, Conclude(operation, replica, (action,)))
        return True

    def _note_look(self, operation: Operation, answered: bool) -> None:
        self._looked_ms = self._runtime.now_ms() if operation.handoff else None
        self._runtime.lookups.leave(operation.tool, self._watch, is_back=answered)

    def _wait_for_lookup_ms(self, operation: Operation) -> int:
        step = operation.open_step
        if step and (step.last_lookup is None or step.lookup_answered):
            return 0
        self._tool = operation.tool
        return int(self._runtime.lookups.wait_s(operation.tool, self._watch) * 1000)

    def _circumstances(self, operation: Operation, plan: Plan) -> Circumstances:
        setup, asked, (now_ms, skew) = self._runtime.setup, self._asked, self._runtime.now()
        tool = setup.config.tools.get(operation.tool)
        return Circumstances(
            now_ms,
            skew=skew,
            looked_ms=self._looked_ms,
            expires_ms=operation.created_ms + tool.expires_after_ms if tool else None,
            moved_target=None if tool and tool.plan is plan else setup.moved_target(plan),
            wait_may_be_over=(asked.version, asked.nudges)
            != (operation.version, self._watch.nudges)
            or (asked.again_ms is not None and now_ms >= asked.again_ms),
        )

    async def _dispatch(self, operation: Operation, replica: ReplicaNumber, plan: Plan) -> None:
        nudges = self._watch.nudges
        after = await dispatch(self._runtime, operation, replica, plan)
        if after is None:
            self._watch.mark_stale()
            return
        times = self._asked.times + 1 if after.wait else 0
        pause_ms = _recheck_ms(after, times)
        again_ms = None if pause_ms is None else self._runtime.now_ms() + pause_ms
        self._asked = _LastAsked(after.version, nudges, times, again_ms)

    def _seconds_until(self, until_ms: int | None, now_ms: int) -> float | None:
        """`now_ms` is when the action was chosen. A later time could skip a planned recheck."""
        again_ms = self._asked.again_ms
        if again_ms is not None and again_ms >= now_ms:
            until_ms = min(again_ms, until_ms or again_ms)
        return None if until_ms is None else (max(until_ms - now_ms, 0) + 1) / 1000


def _recheck_ms(operation: Operation, times: int) -> int | None:
    """How soon to ask again about a wait whose end nobody announces."""
    wait = operation.wait
    if wait is None or wait.on in ("approval", "queue") or wait.reasons[0].code in _ANNOUNCED:
        return None
    passes_soon = wait.on == "predecessor" or wait.reasons[0].code in OUTAGES
    longest_ms = _LONGEST_RECHECK_MS["outage" if passes_soon else "other"]
    return min(_FIRST_RECHECK_MS << min(times, 20), longest_ms)
