"""Hands a read's large answer straight to the waiting caller, and keeps it out of the journal.

Nothing depends on the answer later, since a read can be made again. If nobody is waiting, it is
stored like any other. Recent answers stay in memory, for callers that ask this replica soon after.
A hinted read may have consumed what it read, so its answer is stored unless it is handed over now.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256

from msgspec.json import decode, encode
from msgspec.structs import replace

from effectgate_journal.model import events
from effectgate_journal.model.operation import Omitted, Operation

_LARGEST_STORED_BYTES = 32 * 2**10
_RECENT_BYTES = 16 * 2**20


@dataclass(slots=True)
class Recipient:
    """Receives the large answer for the request that is waiting for it."""

    answer: bytes | None = None


class LargeResults:
    def __init__(self) -> None:
        self._recipients: dict[str, Recipient] = {}
        self._recent: dict[str, bytes] = {}
        self._recent_bytes = 0

    @contextmanager
    def awaited(self, operation: Operation) -> Iterator[Recipient]:
        """Register the request that proposed this operation as its recipient, while it waits."""
        recipient = Recipient()
        # A keyed hinted read must be stored for replays, and only the journal masks secrets.
        is_read = operation.kind == "read" or (operation.hinted_read and not operation.key_digest)
        if is_read and not operation.redact:
            self._recipients[operation.id] = recipient
        try:
            yield recipient
        finally:
            if self._recipients.get(operation.id) is recipient:
                del self._recipients[operation.id]

    def divert(self, operation: Operation, event: events.AttemptFinished) -> events.AttemptFinished:
        """Return the event to store, without its answer if that is large and has a recipient."""
        recipient = self._recipients.get(operation.id)
        is_last = operation.open_step is operation.steps[-1]
        if recipient is None or not is_last or event.outcome != "applied":
            return event
        answer = encode((event.result, event.record))
        if len(answer) <= _LARGEST_STORED_BYTES:
            return event
        omitted = Omitted(len(answer), sha256(answer).hexdigest())
        recipient.answer = answer
        self._recent_bytes += len(answer) - len(self._recent.get(omitted.sha256, b""))
        self._recent[omitted.sha256] = answer
        while self._recent_bytes > _RECENT_BYTES:
            self._recent_bytes -= len(self._recent.pop(next(iter(self._recent))))
        return replace(event, result=None, record=None, encrypted=None, omitted=omitted)

    def whole(self, operation: Operation, recipient: Recipient | None = None) -> Operation:
        """Return the operation with its omitted answer restored, if that is still in memory.

        A recipient gets it even before the commit is confirmed, since that may have succeeded.
        """
        answer = recipient and recipient.answer
        if operation.omitted:
            answer = answer or self._recent.get(operation.omitted.sha256)
        if not answer or not (operation.omitted or operation.steps[-1].in_flight):
            return operation
        (result, record), (*steps, step) = decode(answer), operation.steps
        attempts = (*step.attempts[:-1], replace(step.attempts[-1], record=record))
        step = replace(step, result=result, attempts=attempts)
        return replace(operation, steps=(*steps, step), omitted=None)
