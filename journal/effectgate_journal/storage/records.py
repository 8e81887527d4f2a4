"""The journal as a sequence of records that can be checked alone. An export has one to a line."""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from heapq import merge
from typing import Any, TypeAlias

from msgspec import DecodeError, Raw, Struct, field
from msgspec.json import Decoder, encode
from sqlalchemy import Connection, CursorResult, Executable, select

from effectgate_journal.model.signature import Signature
from effectgate_journal.storage import schema

FORMAT = 1
PAGE = 1000


class _Record(Struct, frozen=True, omit_defaults=True, tag_field="record"):
    pass


class Header(_Record, frozen=True, tag="header"):
    format: int
    deployment: str


class Redaction(Struct, frozen=True):
    data_sha256: str
    """Of the data as it is stored, which is what the event's hash covers."""
    shown_sha256: str


class Entry(_Record, frozen=True, tag="event"):
    seq: int
    at_ms: int
    type: str
    tenant: str | None
    operation_id: str | None
    state: str | None
    data: Raw
    hash: str
    redacted: Redaction | None = None


class Gap(_Record, frozen=True, tag="gap"):
    """A run of pruned events. The latest `pruned` event holds the digest of all gaps."""

    first_seq: int
    last_seq: int
    hash_before: str
    hash: str


class Checkpoint(_Record, frozen=True, tag="checkpoint"):
    """A gateway's signed statement that the chain had this hash at this event."""

    deployment: str
    seq: int
    hash: str
    at_ms: int
    signature: Signature = field(name="seal")


class Trailer(_Record, frozen=True, tag="end"):
    sha256: str
    """Of every line before it, so that nothing can be cut off, and redacted data is covered."""
    signature: Signature | None = field(default=None, name="seal")


Record: TypeAlias = Entry | Gap | Checkpoint
Heading: TypeAlias = tuple[int, int, str, str | None, str | None, str | None]
"""An event's seq, time, type, tenant, operation id and state."""

_CHECKPOINT = Decoder(Checkpoint)


def link(previous: str, heading: Heading, data_sha256: str) -> str:
    """An event's hash covers the one before it, so the order and content of history are fixed."""
    # The data enters by its own digest, so that a copy can withhold it and still be checked.
    return sha256(encode((previous, *heading, data_sha256))).hexdigest()


def checkpoint_message(deployment: str, seq: int, event_hash: str, at_ms: int) -> bytes:
    return encode((deployment, seq, event_hash, at_ms))


def pruning_message(gaps_digest: str, tombstones_digest: str) -> bytes:
    return encode((gaps_digest, tombstones_digest))


def with_tombstone(digest: str, key: str, holder_id: str) -> str:
    return sha256(encode((digest, key, holder_id))).hexdigest()


def with_gap(digest: str, gap: Gap) -> str:
    """The digest of the gaps so far, which starts as the empty text, and one more."""
    parts = (digest, gap.first_seq, gap.last_seq, gap.hash_before, gap.hash)
    return sha256(encode(parts)).hexdigest()


def streamed(connection: Connection, query: Executable) -> CursorResult[*tuple[Any, ...]]:
    """The query's rows, with a page of them in memory at a time."""
    return connection.execute(query.execution_options(yield_per=PAGE))


def stored(connection: Connection) -> Iterator[Record]:
    """All of them in order, a page in memory at a time."""
    streams: list[Iterable[Record]] = [read(connection) for read in (_entries, gaps, _checkpoints)]
    return merge(*streams, key=lambda each: each.last_seq if isinstance(each, Gap) else each.seq)


def gaps(connection: Connection) -> Iterator[Gap]:
    query = select(schema.gaps).order_by(schema.gaps.c.first_seq)
    return (Gap(*row) for row in streamed(connection, query))


def _entries(connection: Connection) -> Iterator[Entry]:
    names = ("seq", "at_ms", "type", "tenant", "operation_id", "state", "data", "hash")
    query = select(*schema.events.c[names]).order_by(schema.events.c.seq)
    for row in streamed(connection, query):
        yield Entry(row[0], row[1], row[2], row[3], row[4], row[5], Raw(row[6]), row[7])


def _checkpoints(connection: Connection) -> Iterator[Checkpoint]:
    query = select(schema.checkpoints).order_by(schema.checkpoints.c.seq)
    for seq, document in streamed(connection, query):
        try:
            yield _CHECKPOINT.decode(document)
        except DecodeError:  # passed on as one whose signature fails, for the check to report
            yield Checkpoint("", seq, "", 0, Signature("", ""))
