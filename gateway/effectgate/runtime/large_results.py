"""A large answer to a read goes straight to the caller who waits for it, and not into the journal.

Nothing depends on it later, since a read can be made again. If nobody is waiting, it is stored like
any other. The latest stay in memory, for whoever asks this replica about the operation soon after.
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
class Taker:
    """A caller's place for the answer."""

    answer: bytes | None = None


class LargeResults:
    def __init__(self) -> None:
        self._takers: dict[str, Taker] = {}
        self._recent: dict[str, bytes] = {}
        self._recent_bytes = 0

    @contextmanager
    def awaited(self, operation: Operation) -> Iterator[Taker]:
        """For the request that proposed it, while that waits."""
        taker = Taker()
        # One with a key must be there to replay, and it is the journal that masks redacted values.
        is_read = operation.kind == "read" or (operation.hinted_read and not operation.key_digest)
        if is_read and not operation.redact:
            self._takers[operation.id] = taker
        try:
            yield taker
        finally:
            self._takers.pop(operation.id, None)

    def divert(self, operation: Operation, event: events.AttemptFinished) -> events.AttemptFinished:
        """The fact as it is to be stored."""
        taker, is_last = self._takers.get(operation.id), operation.open_step is operation.steps[-1]
        if taker is None or not is_last or event.outcome != "applied":
            return event
        answer = encode((event.result, event.record))
        if len(answer) <= _LARGEST_STORED_BYTES:
            return event
        omitted = Omitted(len(answer), sha256(answer).hexdigest())
        taker.answer = answer
        self._recent_bytes += len(answer) - len(self._recent.get(omitted.sha256, b""))
        self._recent[omitted.sha256] = answer
        while self._recent_bytes > _RECENT_BYTES:
            self._recent_bytes -= len(self._recent.pop(next(iter(self._recent))))
        return replace(event, result=None, record=None, encrypted=None, omitted=omitted)

    def whole(self, operation: Operation, taker: Taker | None = None) -> Operation:
        """With its answer put back, if that was left out and is still at hand.

        A taker gets it even while its commit is in doubt, as that may have landed without it.
        """
        answer = taker and taker.answer
        if operation.omitted:
            answer = answer or self._recent.get(operation.omitted.sha256)
        if not answer or not (operation.omitted or operation.steps[-1].in_flight):
            return operation
        (result, record), (*steps, step) = decode(answer), operation.steps
        attempts = (*step.attempts[:-1], replace(step.attempts[-1], record=record))
        step = replace(step, result=result, attempts=attempts)
        return replace(operation, steps=(*steps, step), omitted=None)
