"""Signing the chain as it stands."""

from dataclasses import dataclass

from msgspec.json import encode

from effectgate_journal.commands.command import Command
from effectgate_journal.model.signing import Signer
from effectgate_journal.storage import schema
from effectgate_journal.storage.records import Checkpoint, checkpoint_message
from effectgate_journal.storage.transaction import Transaction


@dataclass(frozen=True, slots=True)
class MakeCheckpoint(Command[None]):
    deployment: str
    signer: Signer

    def run(self, tx: Transaction) -> None:
        if seq := tx.cache.seq:
            signed = (self.deployment, seq, tx.cache.hash, tx.now_ms)
            seal = self.signer.seal("checkpoint", checkpoint_message(*signed))
            tx.put(schema.checkpoints, [(seq, encode(Checkpoint(*signed, seal)).decode())])
