"""An export: the journal's records as JSON lines, between a header and a signed trailer."""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Set
from hashlib import sha256
from itertools import islice
from typing import TypeAlias

from msgspec import DecodeError, Raw
from msgspec.json import Decoder, Encoder
from msgspec.structs import replace
from sqlalchemy import Connection

from effectgate_journal.audit.events import ChainCheck
from effectgate_journal.audit.findings import Findings
from effectgate_journal.errors import CannotOpen
from effectgate_journal.model.operation import Operation
from effectgate_journal.storage import queries, records
from effectgate_journal.storage.records import Entry, Header, Record, Redaction, Trailer
from effectgate_journal.storage.signing import Signer

Redact: TypeAlias = Callable[[Entry, Operation | None], bytes | None]
"""The data to show in place of an event's own, if any."""

_encode = Encoder().encode
_LINE: Decoder[Header | Record | Trailer] = Decoder(Header | Record | Trailer)


def lines(
    connection: Connection, signer: Signer | None, trusted: Set[str], redact: Redact
) -> Iterator[bytes]:
    """Raises `CannotOpen` before the trailer if the chain is broken: it would vouch for that."""
    deployment = queries.setting("deployment", connection) or ""
    header = _encode(Header(records.FORMAT, deployment)) + b"\n"
    digest, chain = sha256(header), ChainCheck(deployment, trusted)
    yield header
    for record in _redacted(connection, redact):
        chain.take(record)
        line = _encode(record) + b"\n"
        digest.update(line)
        yield line
    if problems := chain.finish().problems:
        raise CannotOpen(f"the export is left unsigned: {problems[0].where}: {problems[0].message}")
    signature = signer.sign("export", digest.hexdigest().encode()) if signer else None
    yield _encode(Trailer(digest.hexdigest(), signature)) + b"\n"


def _redacted(connection: Connection, redact: Redact) -> Iterator[Record]:
    stored = records.stored(connection)
    while page := list(islice(stored, records.PAGE)):
        ids = {each.operation_id for each in page if isinstance(each, Entry) and each.operation_id}
        operations = queries.operations_by_id(ids, connection)
        for record in page:
            if isinstance(record, Entry):
                if record.operation_id and record.operation_id not in operations:
                    message = f"event {record.seq} has lost its operation, so it cannot be redacted"
                    raise CannotOpen(message)
                if shown := redact(record, operations.get(record.operation_id or "")):
                    digests = Redaction(sha256(record.data).hexdigest(), sha256(shown).hexdigest())
                    record = replace(record, data=Raw(shown), redacted=digests)
            yield record


def check(export: Iterable[bytes], trusted: Set[str]) -> Findings:
    """Line endings, a byte order mark and blank lines do not matter. Raises `CannotOpen`."""
    numbered = ((number, line.strip()) for number, line in enumerate(export, 1) if line.strip())
    first = next(numbered, (1, b""))[1].removeprefix(BOM_UTF8)
    chain, digest = ChainCheck(_header(first).deployment, trusted), sha256(first + b"\n")
    found, trailer = chain.found, None
    for number, line in numbered:
        record = _record(line)
        if record is None or isinstance(record, Header) or trailer:
            found.add("edited", f"line {number}", "it is not a record, or it is out of place")
        elif isinstance(record, Trailer):
            trailer = record
        else:
            digest.update(line + b"\n")
            chain.take(record)
    if trailer is None:
        found.add("truncated", f"after event {found.last_seq}", "the export has no last line")
    elif trailer.sha256 != digest.hexdigest():
        if not found.problems:
            cause = "lines were changed, or cut from its end"
            found.add("truncated", f"up to event {found.last_seq}", f"its digest differs: {cause}")
    elif trailer.signature is None:
        if trusted:
            found.add("signature", "the last line", "the export is not signed")
    elif chain.is_trusted(trailer.signature, "export", trailer.sha256.encode(), "the last line"):
        found.signed_through = found.last_seq
    return chain.finish()


def _record(line: bytes) -> Header | Record | Trailer | None:
    try:
        return _LINE.decode(line)
    except (DecodeError, UnicodeDecodeError):
        return None


def _header(line: bytes) -> Header:
    header = _record(line)
    if not isinstance(header, Header):
        raise CannotOpen("this is not a backup, a receipt, or an export in UTF-8 with its header")
    if header.format != records.FORMAT:
        raise CannotOpen(f"an export of format {header.format} needs a later effectgate")
    return header
