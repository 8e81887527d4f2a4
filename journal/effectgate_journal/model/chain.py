"""Each event's hash covers the one before it, so the order and content of history are fixed."""

from hashlib import sha256

from msgspec.json import encode


def link(
    previous: str,
    seq: int,
    at_ms: int,
    event_type: str,
    tenant: str | None,
    operation_id: str | None,
    state: str | None,
    data_sha256: str,
) -> str:
    # The data enters by its own digest, so that a copy can withhold it and still be checked.
    heading = (previous, seq, at_ms, event_type, tenant, operation_id, state)
    return sha256(encode((*heading, data_sha256))).hexdigest()
