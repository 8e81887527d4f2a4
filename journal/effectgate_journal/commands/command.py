"""The base class of commands, those about the journal itself, and the checks of ownership."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar, dataclass_transform

from effectgate_journal.errors import Fenced
from effectgate_journal.model.numbers import ReplicaNumber
from effectgate_journal.model.operation import Operation
from effectgate_journal.storage.records import Checkpoint, checkpoint_message
from effectgate_journal.storage.signing import Signer
from effectgate_journal.storage.transaction import Transaction

T_co = TypeVar("T_co", covariant=True)


@dataclass_transform(frozen_default=True)
class Command(ABC, Generic[T_co]):
    """One request to the writer. Each subclass is a frozen dataclass of its arguments."""

    urgent: ClassVar[bool] = False
    """It goes ahead of any backlog."""
    alone: ClassVar[bool] = False
    """It goes first of all, and shares no transaction with work that could slow it or fail it."""

    def __init_subclass__(cls, *, kw_only: bool = False) -> None:
        super().__init_subclass__()
        dataclass(cls, frozen=True, kw_only=kw_only)

    def dedup_keys(self) -> Iterable[str]:
        """The dedup keys that it will look up, to be read ahead."""
        return ()

    @abstractmethod
    def run(self, tx: Transaction) -> T_co:
        """Check, then record. What is recorded before a `Refused` or `Fenced` is committed."""


class Refresh(Command[None]):
    """Learn what other replicas have written. Alone in a batch, it takes no lock."""

    def run(self, tx: Transaction) -> None:
        return None


class Ping(Command[None]):
    """Write the time. Taking the lock alone would succeed on a full disk."""

    def run(self, tx: Transaction) -> None:
        tx.set_setting("pinged_s", tx.now_ms // 1000)


class MakeCheckpoint(Command[None]):
    """Sign the latest event's hash, which covers all events before it."""

    deployment: str
    signer: Signer

    def run(self, tx: Transaction) -> None:
        if seq := tx.cache.seq:
            signed = (self.deployment, seq, tx.cache.hash, tx.now_ms)
            signature = self.signer.sign("checkpoint", checkpoint_message(*signed))
            tx.put_checkpoint(Checkpoint(*signed, signature))


def unchanged(tx: Transaction, seen: Operation, replica: ReplicaNumber) -> Operation | None:
    """The operation, unless it has moved on since it was seen. Raises `Fenced`."""
    operation = owned(tx, seen.id, replica)
    if operation.version < seen.version:
        raise Fenced(f"the journal has lost what it once said of {seen.id}")
    return operation if operation.version == seen.version else None


def owned(tx: Transaction, operation_id: str, replica: ReplicaNumber) -> Operation:
    """The operation, if that replica still drives it. Raises `Fenced`."""
    operation = tx.find(operation_id)
    if operation is None or operation.owner != replica:
        raise Fenced(f"replica {replica} no longer drives {operation_id}")
    return operation
