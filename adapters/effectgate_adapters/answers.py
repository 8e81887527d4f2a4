"""Turns what a target said into values that the journal can store and CEL can read."""

import codecs
import os
import re
import socket
import ssl

import msgspec

from effectgate_adapters.contract import AdapterError, Json

MAX_NESTING = 100
MAX_CONTAINERS = 500_000
"""Parsed, `[[],[],...]` takes over twenty times its size, so a limit on bytes is not enough."""
EXCERPT_BYTES = 2048

_CEL_INTEGERS = range(-(2**63), 2**63)
_LONG_NUMBER = re.compile(rb"\d{19}")
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_ESCAPES = re.compile(
    rb"\\(?:\\|u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"
    rb"|(u[dD][89a-fA-F][0-9a-fA-F]{2}))"
)
"""An escaped backslash, a surrogate pair or, in the group, half of one."""


class Unreadable(AdapterError):
    """An answer cannot be used. The message says why, and quotes none of it."""


class TooLarge(Unreadable):
    def __init__(self, max_bytes: int) -> None:
        super().__init__(f"the reply is over {max_bytes} bytes, the limit in `input_limits.reply`")


def decoded(raw: bytes | bytearray) -> str:
    return raw.decode("utf-8-sig", "replace")


def excerpt(raw: bytes | bytearray) -> str:
    """The start of an answer, for the record."""
    return decoded(raw[:EXCERPT_BYTES]).encode()[:EXCERPT_BYTES].decode(errors="ignore")


def mended(raw: bytes) -> bytes:
    """JSON text with U+FFFD for each broken character, as a server leaves when it cuts a string."""
    if not raw.isascii():
        raw = raw.decode(errors="replace").encode()
    if not _SURROGATE.search(raw):
        return raw
    return _ESCAPES.sub(lambda found: rb"\ufffd" if found[1] else found[0], raw)


def parse_json(raw: bytes) -> Json:
    """Raises `Unreadable`, also for NaN and deep nesting."""
    brackets = raw.count(b"{") + raw.count(b"[")
    if brackets > MAX_CONTAINERS:
        raise Unreadable(f"JSON with over {MAX_CONTAINERS} opening brackets")
    try:
        value = _decode(raw.removeprefix(codecs.BOM_UTF8))
    except (msgspec.DecodeError, ValueError):
        raise Unreadable("not valid JSON") from None
    except RecursionError:
        raise _too_deep() from None
    # Nearly every answer is too flat, and its numbers too short, to need a walk.
    if brackets <= MAX_NESTING and not _LONG_NUMBER.search(raw):
        return value
    return _checked(value, MAX_NESTING)


def _decode(raw: bytes) -> Json:
    try:
        return msgspec.json.decode(raw)
    except (msgspec.DecodeError, ValueError):
        return msgspec.json.decode(mended(raw))


def _checked(value: Json, depth_left: int) -> Json:
    """Check nesting, and keep integers too large for CEL as their digits, never rounded."""
    if isinstance(value, dict | list):
        if not depth_left:
            raise _too_deep()
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if not isinstance(item, str):
                value[key] = _checked(item, depth_left - 1)
    elif isinstance(value, int) and value not in _CEL_INTEGERS:
        return str(value)
    return value


def _too_deep() -> Unreadable:
    return Unreadable(f"JSON nested more than {MAX_NESTING} deep")


def cause(error: BaseException) -> str:
    """Why I/O failed. Libraries put URLs and headers in their messages, so those are not used."""
    words = type(error).__name__
    link: BaseException | None = error
    while link is not None:
        if isinstance(link, ssl.SSLCertVerificationError) and hasattr(link, "verify_message"):
            return f"certificate not accepted: {link.verify_message}"
        if isinstance(link, ssl.SSLError) and getattr(link, "reason", None):
            return f"TLS failed: {link.reason.lower().replace('_', ' ')}"
        if isinstance(link, socket.gaierror):
            return "host name not found"
        if isinstance(link, TimeoutError):
            return "timed out"
        if isinstance(link, OSError) and link.errno:
            words = os.strerror(link.errno).lower()
        link = link.__cause__ or link.__context__
    return words
