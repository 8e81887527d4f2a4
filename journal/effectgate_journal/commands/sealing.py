"""Signing the chain as it stands."""

from dataclasses import dataclass

from msgspec.json import encode

from effectgate_journal import schema
from effectgate_journal.commands.command import Command
from effectgate_journal.ledger import Ledger
from effectgate_journal.records import Checkpoint, checkpoint_message
from effectgate_journal.signing import Signer


@dataclass(frozen=True, slots=True)
class MakeCheckpoint(Command[None]):
    deployment: str
    signer: Signer

    def run(self, ledger: Ledger) -> None:
        if seq := ledger.mirror.seq:
            signed = (self.deployment, seq, ledger.mirror.hash, ledger.now_ms)
            seal = self.signer.seal("checkpoint", checkpoint_message(*signed))
            ledger.put(schema.checkpoints, [(seq, encode(Checkpoint(*signed, seal)).decode())])
