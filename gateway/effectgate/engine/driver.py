"""The life of an admitted operation: one task asks what comes next and does it, until it ends.

A driver remembers nothing that matters. After a crash, another starts from the journal alone.
"""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass, replace

from effectgate.config import Plan
from effectgate.engine import reconcile, sending, validate
from effectgate.engine.authority import OUTAGES
from effectgate.engine.byte_budget import footprint
from effectgate.engine.core import Core, Stage
from effectgate.engine.dispatch import dispatch
from effectgate.engine.moves import Circumstances, Do, Rest, next_move
from effectgate.engine.watching import Watch
from effectgate_journal import facts
from effectgate_journal.commands.progress import Conclude
from effectgate_journal.errors import Fenced, JournalUnavailable, Undecryptable
from effectgate_journal.operation import Operation, Reason, Stop
from effectgate_journal.states import State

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
    def __init__(self, core: Core, watch: Watch) -> None:
        self._core = core
        self._watch = watch
        self._asked = _LastAsked(nudges=watch.nudges)
        self._tool: str | None = None

    async def run(self) -> None:
        try:
            await self._drive()
        finally:
            self._core.unsettled.release(self)
            if self._tool:
                self._core.lookups.leave(self._tool, self._watch)

    async def _drive(self) -> None:
        while True:
            try:
                if not await self._one_move():
                    return
            except JournalUnavailable:
                self._watch.doubt()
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
                fact: facts.Change = facts.Stopped(Stop(State.FAILED, (reason,)))
                if operation.may_have_effect:
                    fact = facts.HandedOff(reason)
                replica = self._core.lease.replica
                await self._core.record(operation, Conclude(operation, replica, (fact,)))
        await asyncio.sleep(_JOURNAL_PAUSE_S)

    async def _one_move(self) -> bool:
        """False once there is nothing more for this replica to do."""
        core, watch = self._core, self._watch
        ticks, replica = watch.ticks, core.lease.replica
        operation = await watch.current()
        if operation is None or operation.ending or operation.owner != replica:
            return watch.ticks != ticks or core.lease.replica != replica
        core.unsettled.reserve(self, *footprint(operation))
        plan = await core.plan_of(operation)
        given = self._circumstances(operation, plan)
        move = next_move(operation, plan, given)
        if move is Do.LOOK_UP and (wait_ms := self._wait_for_lookup_ms(operation)) > 0:
            given = replace(given, next_lookup_ms=given.now_ms + wait_ms)
            move = next_move(operation, plan, given)
        if core.stage is not Stage.RUNNING and (move is Do.DISPATCH or isinstance(move, Rest)):
            return False
        match move:
            case Do.DISPATCH:
                await self._dispatch(operation, replica, plan)
            case Do.SEND:
                await sending.send(core, watch, operation, plan)
            case Do.LOOK_UP if lookup := plan.steps[operation.open_index].reconcile:
                answered = await reconcile.look_up(core, operation, replica, plan, lookup)
                core.lookups.leave(operation.tool, watch, is_back=answered)
            case Do.PROBE if operation.validation and plan.validation:
                await validate.probe(
                    core, operation, replica, operation.validation, plan.validation
                )
            case Do():
                raise RuntimeError(f"the plan has nothing to {move.name} with")
            case Rest(until_ms):
                await watch.news(ticks, self._seconds_until(until_ms, given.now_ms))
            case _:
                await core.record(operation, Conclude(operation, replica, (move,)))
        return True

    def _wait_for_lookup_ms(self, operation: Operation) -> int:
        step = operation.steps[operation.open_index]
        if step.last_lookup is None or step.lookup_answered:
            return 0
        self._tool = operation.tool
        return int(self._core.lookups.wait_s(operation.tool, self._watch) * 1000)

    def _circumstances(self, operation: Operation, plan: Plan) -> Circumstances:
        setup, asked, (now_ms, skew) = self._core.setup, self._asked, self._core.now()
        tool = setup.config.tools.get(operation.tool)
        return Circumstances(
            now_ms,
            skew=skew,
            expires_ms=operation.created_ms + tool.expires_after_ms if tool else None,
            moved_target=None if tool and tool.plan is plan else setup.moved_target(plan),
            wait_may_be_over=(asked.version, asked.nudges)
            != (operation.version, self._watch.nudges)
            or (asked.again_ms is not None and now_ms >= asked.again_ms),
        )

    async def _dispatch(self, operation: Operation, replica: int, plan: Plan) -> None:
        nudges = self._watch.nudges
        after = await dispatch(self._core, operation, replica, plan)
        if after is None:
            self._watch.doubt()
            return
        times = self._asked.times + 1 if after.wait else 0
        pause_ms = _recheck_ms(after, times)
        again_ms = None if pause_ms is None else self._core.now_ms() + pause_ms
        self._asked = _LastAsked(after.version, nudges, times, again_ms)

    def _seconds_until(self, until_ms: int | None, now_ms: int) -> float | None:
        """`now_ms` is when the move was chosen. A later reading could skip a time to ask again."""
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
