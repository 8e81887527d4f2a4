"""Runs a delivery worker for each receiver. They keep no state: the journal lists what is due."""

import asyncio
import logging
from contextlib import suppress
from functools import partial
from typing import Self

from effectgate.config import Config
from effectgate.config.schema.notify import Receiver
from effectgate.engine import access
from effectgate.identity.principal import EVERY_TENANT
from effectgate.notify import messages, outages, webhook
from effectgate.runtime.runtime import Runtime, Stage
from effectgate.telemetry.instruments import NOTIFICATIONS
from effectgate_journal.commands import outbox
from effectgate_journal.errors import JournalUnavailable
from effectgate_journal.journal import Changes
from effectgate_journal.model import events

log = logging.getLogger(__name__)

_POLL_S = 1.0
_CANCEL_AGAIN_S = 0.5
_HOLD_MS = int(webhook.TIMEOUT_S * 1000) + 10_000
_FIRST_PAUSE_MS = 1000
_LONGEST_PAUSE_MS = 300_000
_MOST_EVENTS_REREAD = 1000
"""After this many irrelevant events, moving the cursor costs less than reading them again."""


class DeliveryWorker:
    def __init__(self, runtime: Runtime, name: str) -> None:
        self.news = asyncio.Event()
        self._runtime = runtime
        self._name = name
        for result in ("delivered", "failed", "abandoned"):
            NOTIFICATIONS.labels(name, result)  # an alert can only see a rise from a zero

    async def run(self) -> None:
        """Deliver notifications until the receiver is removed from the configuration."""
        subscribed = False
        while receiver := self._runtime.setup.config.notify.get(self._name):
            self.news.clear()
            try:
                if not subscribed:
                    await self._runtime.journal.submit(outbox.Subscribe(frozenset({self._name})))
                    subscribed = True
                if self._runtime.stage is Stage.RUNNING and await self._round(receiver):
                    continue
            except JournalUnavailable:
                subscribed = False  # it may come back as an older copy
            except Exception:
                log.exception("unexpected error while notifying %s", self._name)
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_S):
                    await self.news.wait()

    async def _round(self, receiver: Receiver) -> bool:
        """Deliver one notification, if one is due and no other replica is delivering it."""
        runtime, replica = self._runtime, self._runtime.lease.replica
        unread = await runtime.journal.read.unread(self._name, messages.EVENT_TYPES)
        if unread is None:
            raise JournalUnavailable("the journal has lost the receiver's cursor")
        cursor, found, through = unread
        if not cursor.has_room:
            found, through = [], cursor.after_seq
        found = [each for each in found if self._is_wanted(receiver, each)]
        wanted = await outages.as_pending(runtime, receiver, found)
        can_move = wanted or through - cursor.after_seq > _MOST_EVENTS_REREAD
        if not can_move and all(each.due_ms > runtime.now_ms() for each in cursor.pending):
            return False
        claim = outbox.Claim(self._name, replica, _HOLD_MS, cursor.after_seq, wanted, through)
        pending = await runtime.journal.submit(claim)
        if pending is None:
            return False
        after = await self._deliver(receiver, pending)
        settle = partial(outbox.Settle, self._name, replica, pending.seq)
        await runtime.journal.submit(
            settle(reminder=after) if isinstance(after, outbox.Pending) else settle(after)
        )
        return True

    async def _deliver(
        self, receiver: Receiver, pending: outbox.Pending
    ) -> int | outbox.Pending | None:
        """Try one delivery. Return the milliseconds until the next try, or a reminder, if any."""
        runtime, config = self._runtime, self._runtime.setup.config
        found = await runtime.journal.read.feed(None, pending.seq - 1, 1)
        if not found or found[0][0].seq != pending.seq:
            self._report("abandoned", pending, "its event has been pruned")
            return None
        stored, operation = found[0]
        if not self._is_wanted(receiver, stored):
            return None
        if operation and not pending.reminds_of and outages.is_held_back(receiver, stored.event):
            service = operation.service
            if await outages.began_just_after(runtime, stored, service):
                return outages.reminder(stored, service)
        report = await outages.report(runtime, receiver, pending, stored.event)
        if report and not report.is_worth_sending:
            return None
        try:
            if report:
                body = messages.compose_outage(config, receiver, stored, operation, report)
            else:
                body = messages.compose(config, receiver, stored, operation)
            now_ms = runtime.now_ms()
            failure = await webhook.post(receiver, config.folder, stored.hash, body, now_ms)
        except Exception:  # it must count as a try, or it would stay first in line forever
            log.exception("unexpected error while notifying %s", self._name)
            failure = webhook.Failure("an internal error in the gateway")
        if failure is None:
            NOTIFICATIONS.labels(self._name, "delivered").inc()
            return None
        left_ms = pending.at_ms + receiver.give_up_after - runtime.now_ms()
        self._report("failed" if left_ms > 0 else "abandoned", pending, failure.detail)
        if left_ms <= 0:
            return None
        pause_ms = min(_FIRST_PAUSE_MS << min(pending.failures, 20), _LONGEST_PAUSE_MS)
        pause_ms = runtime.random.randint(pause_ms // 2, pause_ms)
        return min(max(pause_ms, failure.retry_after_ms), left_ms)

    def _report(self, result: str, pending: outbox.Pending, cause: str) -> None:
        NOTIFICATIONS.labels(self._name, result).inc()
        level = logging.WARNING if result == "failed" else logging.ERROR
        log.log(level, "notifying %s of event %d %s: %s", self._name, pending.seq, result, cause)

    def _is_wanted(self, receiver: Receiver, stored: events.StoredEvent) -> bool:
        tenant, event = stored.tenant, stored.event
        topic = "outage" if outages.is_left_out(receiver, event) else messages.topic_of(event)
        if topic not in receiver.events:
            return False
        if receiver.tenant in (EVERY_TENANT, tenant):
            return True
        if tenant is None and isinstance(event, events.Halted) and event.halt.subject:
            return access.names_a_principal(self._runtime, event.halt.subject, receiver.tenant)
        return tenant is None


class Notifier:
    """Enter it before the engine starts, so that a new receiver hears what recovery finds."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._workers: dict[str, tuple[DeliveryWorker, asyncio.Task[None]]] = {}

    def follow(self, config: Config) -> None:
        """Start workers for any new receivers. Call it whenever the configuration is loaded."""
        self._workers = {name: each for name, each in self._workers.items() if not each[1].done()}
        for name in config.notify.keys() - self._workers.keys():
            worker = DeliveryWorker(self._runtime, name)
            self._workers[name] = worker, asyncio.create_task(worker.run())

    def observe(self, changes: Changes) -> None:
        if self._workers and any(messages.topic_of(event) for event, _ in changes.recorded):
            for worker, _ in self._workers.values():
                worker.news.set()

    async def __aenter__(self) -> Self:
        config = self._runtime.setup.config
        if config.notify:
            await self._runtime.journal.submit(outbox.Subscribe(frozenset(config.notify)))
        self._runtime.observers.append(self.observe)
        self.follow(config)
        return self

    async def __aexit__(self, *error: object) -> None:
        tasks = {task for _, task in self._workers.values()}
        while tasks:  # a library can lose a cancellation, and a worker never ends by itself
            for task in tasks:
                task.cancel()
            _, tasks = await asyncio.wait(tasks, timeout=_CANCEL_AGAIN_S)
