"""The `tls` kind: shake hands with a server, and report the certificates it presents.

The handshake is driven by hand because asyncio discards the connection when verification fails.
This way the verdict and the chain come from one connection, and so from one instance.
"""

import asyncio
import hashlib
import ssl
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from cryptography import x509
from pydantic import AfterValidator, Field

from effectgate_adapters.answers import TooLarge, Unreadable, cause
from effectgate_adapters.contract import Fields, Json, Outcome, Reply
from effectgate_adapters.settings import Settings, tls_context


def _checked_host(name: str) -> str:
    if not name.encode("idna") or set(name) & set("/ \0"):
        raise ValueError("must be a host name or an IP address")
    return name


class TlsSettings(Settings):
    """A TLS server, for reading its certificates."""

    host: Annotated[str, AfterValidator(_checked_host)]
    """The name or address to connect to."""
    port: int = Field(default=443, ge=1, le=65535)
    """Its port."""
    server_name: Annotated[str, AfterValidator(_checked_host)] | None = None
    """The name to ask for and to verify, if not `host`."""
    ca_file: Path | None = None
    """PEM certificates to trust in place of the system's."""


class TlsAdapter:
    def __init__(self, settings: TlsSettings, *, folder: Path, max_reply_bytes: int) -> None:
        self._host, self._port = settings.host, settings.port
        self._name = settings.server_name or settings.host
        self._context = tls_context(folder, settings.ca_file)
        self._max_reply_bytes = max_reply_bytes
        self._closed = False

    async def send(self, request: None, *, timeout_s: float) -> Reply:
        if self._closed:
            return Reply(Outcome.NOT_SENT, "the target is closed")
        writer = None
        try:
            async with asyncio.timeout(timeout_s):
                reader, writer = await asyncio.open_connection(self._host, self._port)
                response = await self._handshake(reader, writer)
        except OSError as error:
            if writer is None:
                return Reply(Outcome.NOT_SENT, f"no connection: {cause(error)}")
            return Reply(Outcome.UNKNOWN, f"no handshake: {cause(error)}")
        except Unreadable as error:
            return Reply(Outcome.UNKNOWN, f"no handshake: {error}")
        finally:
            if writer is not None:
                writer.close()
        detail = "verified" if response["verified"] else f"not verified: {response['error']}"
        return Reply(Outcome.APPLIED, detail, response, dict(response))

    def secrets(self) -> frozenset[str]:
        return frozenset()

    async def close(self) -> None:
        self._closed = True

    async def _handshake(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> dict[str, Json]:
        incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        session = self._context.wrap_bio(incoming, outgoing, server_hostname=self._name)
        error, received_bytes = None, 0
        while True:
            try:
                session.do_handshake()
                break
            except ssl.SSLCertVerificationError as failure:
                error = failure.verify_message
                break
            except ssl.SSLWantReadError:
                writer.write(outgoing.read())
            if not (chunk := await reader.read(2**16)):
                raise Unreadable("the connection was closed")
            if (received_bytes := received_bytes + len(chunk)) > self._max_reply_bytes:
                raise TooLarge(self._max_reply_bytes)
            incoming.write(chunk)
        writer.write(outgoing.read())
        return {"verified": error is None, "error": error, "chain": _chain(session)}


def _chain(session: Any) -> list[dict[str, Json]]:
    # Public from Python 3.13, as a wrapper around this same method.
    presented = session._sslobj.get_unverified_chain() or ()
    return [_described(ssl.PEM_cert_to_DER_cert(one.public_bytes())) for one in presented]


def _described(der: bytes) -> dict[str, Json]:
    subject = not_after = None
    with suppress(ValueError, x509.InvalidVersion):
        certificate = x509.load_der_x509_certificate(der)
        subject = certificate.subject.rfc4514_string()
        not_after = certificate.not_valid_after_utc.strftime("%Y-%m-%dT%H:%M:%SZ")
    return {"sha256": hashlib.sha256(der).hexdigest(), "subject": subject, "not_after": not_after}


class TlsKind:
    settings = TlsSettings
    call_keys: frozenset[str] = frozenset()
    response_keys = frozenset({"verified", "error", "chain"})
    secret_keys: frozenset[str] = frozenset()
    mutates = False
    open = TlsAdapter

    def address(self, settings: TlsSettings) -> str:
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        name = f" as {settings.server_name}" if settings.server_name else ""
        return f"tls://{host}:{settings.port}{name}"

    def prepare(self, fields: Fields) -> None:
        return None
