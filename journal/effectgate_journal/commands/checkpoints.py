"""Checkpoints: signatures over the latest event's hash, which covers all events before it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from effectgate_journal.commands.command import Command
from effectgate_journal.storage.records import Checkpoint, checkpoint_message
from effectgate_journal.storage.signing import Signer
from effectgate_journal.storage.transaction import Transaction
from effectgate_journal.storage.witness import Mark, Witness


class MakeCheckpoint(Command[None]):
    deployment: str
    signer: Signer

    def run(self, tx: Transaction) -> None:
        if seq := tx.cache.seq:
            signed = (self.deployment, seq, tx.cache.hash, tx.now_ms)
            signature = self.signer.sign("checkpoint", checkpoint_message(*signed))
            tx.put_checkpoint(Checkpoint(*signed, signature))


@dataclass(slots=True)
class Checkpoints:
    _submit: Callable[..., Awaitable[object]]
    _witness: Witness
    _signer: Signer | None
    _signed: Mark | None = None

    async def sign(self, timeout_s: float | None = None) -> None:
        """Add a checkpoint, if there is a key and a new event. Raises `JournalUnavailable`."""
        mark = self._witness.mark
        if self._signer and mark and mark is not self._signed:
            await self._submit(MakeCheckpoint(mark.deployment, self._signer), timeout_s=timeout_s)
            self._signed = mark
