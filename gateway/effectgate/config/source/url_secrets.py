"""Finds the parts of a URL that are credentials.

Many services put the credential in the URL itself, as webhooks do. Nothing marks such a part, so it
is told by its shape: a service's own path is made of words, versions and small numbers, and a
generated secret is not. Where a URL is known to be a webhook's, only single words are trusted.

    https://api.example.com/v1/payment-intents        nothing
    https://api.example.com/run/9f8e7d6c5b4a          9f8e7d6c5b4a
    https://chat.example.com/hooks/open-sesame        open-sesame
"""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, unquote, unquote_plus

_URL = re.compile(
    r"(?<![a-z0-9+.-])(?P<scheme>[a-z][a-z0-9+.-]*)://(?:(?P<login>[^/?#]*)@)?(?P<host>[^/?#\s]*)"
    r"(?P<path>[^?#]*)(?:\?(?P<query>[^#]*))?",
    re.IGNORECASE,
)
_WEBHOOK = re.compile(r"hooks?(?![a-z])|secret", re.IGNORECASE)
_WEBHOOK_SEGMENT = re.compile(r"(?:incoming)?[-_]?(?:web)?hooks?(?:[-_]test|b2)?", re.IGNORECASE)
_PARAMETER = re.compile(
    r"(?:key|token|secret|pass|password|pwd|sig|signature|auth|credential)$", re.IGNORECASE
)
_VERSION = re.compile(r"v\d{1,3}(?:\.\d+)*(?:p\d)?(?:(?:alpha|beta)\d*)?|\d{4}-\d\d(?:-\d\d)?")
_WORDS = re.compile(r"([A-Z]{0,5}[a-z]{2,}(?:[A-Z][a-z]{2,})*[A-Z]{0,5}|[A-Z]+)(?:V?\d{1,4})?")
_NO_WORD = re.compile(r"[^aeiouy]{6}|(.)\1{3}|q[^ul]|abcd|.secret(?!s)|secret[^sa]", re.IGNORECASE)
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_SHORTEST_GUESSED = 6
_SHORTEST_PIECE = 12
_LONGEST_WORD = 20
_LONGEST_ID_DIGITS = 15


def is_url(text: str) -> bool:
    return "://" in text


def url_secrets(text: str, names: Iterable[str] = ()) -> set[str]:
    """A URL's secrets, as written and as a server may echo them. `names` are the URL's names."""
    url = _URL.search(text.strip())
    found = set(_parts(url, any(map(_WEBHOOK.search, names)))) - {""} if url else set()
    found |= {
        piece
        for part in found
        for piece in re.split(r"[^\w-]", unquote(part))
        if len(piece) >= _SHORTEST_PIECE and looks_generated(piece)
    }
    decoded = set(map(unquote, found))
    return found | decoded | {quote(part, "!$&'()*+,;=:@") for part in decoded}


def generated_host_labels(text: str) -> set[str]:
    """The unguessable parts of a URL's host, which some services use as the only credential."""
    url = _URL.search(text.strip())
    if url is None or url["scheme"].lower() not in ("http", "https"):
        return set()
    labels = url["host"].partition(":")[0].split(".")[:-2]
    unbroken = (each for each in labels if each.isalnum() and len(each) >= _SHORTEST_PIECE)
    return {form for each in filter(looks_generated, unbroken) for form in (each, each.lower())}


def _parts(url: re.Match[str], is_webhook: bool) -> Iterator[str]:
    user, _, password = (url["login"] or "").partition(":")
    is_web = url["scheme"].lower() in ("http", "https")
    if (is_web and not password) or looks_generated(unquote(user)):
        yield user
    labels = url["host"].partition(":")[0].split(".")
    for label in labels[:-2] if is_webhook else ():
        if len(label) >= _SHORTEST_PIECE and looks_generated(label):
            yield label
    is_webhook = is_webhook or bool(_WEBHOOK_SEGMENT.fullmatch(labels[0]))
    for segment in url["path"].split("/") if url["host"] else ():
        if _WEBHOOK_SEGMENT.fullmatch(segment):
            is_webhook = True
        elif _is_secret(unquote(segment), is_webhook):
            yield segment
    for pair in (url["query"] or "").split("&"):
        name, _, value = pair.partition("=") if "=" in pair else ("", "", pair)
        is_named = _PARAMETER.search(name) and len(value) >= _SHORTEST_GUESSED
        if is_named or _is_secret(unquote_plus(value), is_webhook):
            yield from (value, unquote_plus(value))


def _is_secret(text: str, is_webhook: bool) -> bool:
    if is_webhook and len(text) >= _SHORTEST_GUESSED and not _VERSION.fullmatch(text):
        return not is_plain_word(text)
    return looks_generated(text)


def is_plain_word(text: str) -> bool:
    return text.isalpha() and text[1:].islower() and _is_readable(text)


def looks_generated(text: str) -> bool:
    """Whether text is something other than words, versions and numbers joined by marks."""
    if len(text) < _SHORTEST_GUESSED or is_plain_word(text):
        return False
    if _UUID.search(text) or "secret" in text.lower():
        return True
    pieces = re.findall(r"[^\W_]+", text)
    # Short pieces such as `k8s` and `x86` are ordinary alone, and a secret when they are many.
    odd = [piece for piece in pieces if not _is_readable(piece) and len(piece) > 3]
    return sum(map(len, odd)) >= (4 if len(pieces) > 1 else _SHORTEST_GUESSED)


def _is_readable(piece: str) -> bool:
    if piece.isdigit():
        return len(piece) <= _LONGEST_ID_DIGITS
    if _VERSION.fullmatch(piece) or (piece.isalpha() and not piece.isascii()):
        return True
    if (match := _WORDS.fullmatch(piece)) is None:
        return False
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", match[1])
    return all(len(word) <= _LONGEST_WORD and not _NO_WORD.search(word) for word in words)
