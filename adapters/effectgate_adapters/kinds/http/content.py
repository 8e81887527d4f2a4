"""Tells text from binary in an HTTP body, and reads text in the charset that it declares."""

import codecs
import re
from contextlib import suppress

from effectgate_adapters.answers import decoded

_CHARSET = re.compile(r""";\s*charset\s*=\s*["']?([\w.:-]{1,40})""", re.I | re.A)
_IN_MARKUP = re.compile(rb"""<(?:\?xml[^>]*encoding|meta[^>]*charset)\s*=\s*["']?([\w-]+)""", re.I)
_MARKUP_HEAD_BYTES = 1024
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,100}/[\w.+-]{1,100}", re.A)
_TEXT = re.compile(r"text/.*|.*[/+](?:json|xml|yaml|javascript)")
_BINARY = re.compile(r"(?:image|audio|video|font)/.*|application/(?:pdf|zip|gzip)")
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_SUPERSETS = {
    "ascii": "utf-8",
    "iso8859-1": "cp1252",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
}
"""Servers name the first and send characters that only the second has."""
_LABELS = {"windows-31j": "cp932", "windows-874": "cp874", "x-sjis": "cp932", "x-gbk": "gbk"}
"""Names in use on the web that Python does not know."""
_NOT_CHARSETS = {"idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined", "utf-7"}


def media_type(content_type: str) -> str:
    named = content_type.partition(";")[0].strip().lower()
    return named if _MEDIA_TYPE.fullmatch(named) else "application/octet-stream"


def is_binary(content_type: str, raw: bytes) -> bool:
    """A type that says neither, such as `application/octet-stream`, is judged by its bytes."""
    named = media_type(content_type)
    if not raw or _TEXT.fullmatch(named):
        return False
    if _BINARY.fullmatch(named):
        return True
    # Frameworks add `charset=utf-8` to everything, so that says nothing.
    if _declared(content_type) not in (None, "utf-8"):
        return False
    return b"\0" in raw or not is_utf8(raw)


def text_of(content_type: str, raw: bytes) -> str:
    """By its byte order mark, its header or its markup, in that order, and otherwise as UTF-8."""
    marked = next((codec for mark, codec in _MARKS.items() if raw.startswith(mark)), None)
    codec = marked or _declared(content_type)
    if not codec and (found := _IN_MARKUP.search(raw[:_MARKUP_HEAD_BYTES])) and not is_utf8(raw):
        codec = _codec(found[1].decode())
    if codec not in (None, "utf-8"):
        with suppress(LookupError, ValueError):  # Some of Python's codecs, as zlib, give no text.
            return raw.decode(codec or "", "replace")
    return decoded(raw)


def is_utf8(raw: bytes) -> bool:
    try:
        raw.decode()
    except UnicodeDecodeError:
        return False
    return True


def _declared(content_type: str) -> str | None:
    found = _CHARSET.search(content_type)
    return _codec(found[1]) if found else None


def _codec(label: str) -> str | None:
    try:
        name = codecs.lookup(_LABELS.get(label.lower(), label)).name
    except LookupError:
        return None
    return None if name in _NOT_CHARSETS else _SUPERSETS.get(name, name)
