"""Replaces known secrets in text and JSON: redacted arguments, and credentials a target echoes."""

import json
import re
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus

from msgspec.json import encode

from effectgate_adapters import Json

REDACTED = "[redacted]"

_MARKUP_ESCAPES = {ord(mark): f"\\u{ord(mark):04x}" for mark in "<>&"}
_DISTINCTIVE = 8
"""An excerpt that ends in this many characters of a value is masked too."""

_UNLIKELY = 6
"""A value of at least this length is masked wherever it appears."""

_SHORTEST_INSIDE_A_WORD = 3
"""Masking a shorter value inside other words would garble them, and so reveal it."""

_GENERATED = r"[A-Za-z0-9+/]{64,}|(?<![0-9a-f])(?:[0-9a-f]{40}|[0-9a-f]{32})(?![0-9a-f])"
"""Ids, digests and base64, in which a short value can appear by chance."""

_WORD_START = r"(?:(?<![^\W_])|(?<=\\[bfnrt])|(?<=\\u[0-9a-fA-F]{4})|(?<=%[0-9a-fA-F]{2}))"
_SEPARATOR = "[-+(). \xa0]"
_GROUPED = re.compile(r"[A-Z0-9]{0,8}[0-9]{8,26}")
_LONGEST_GROUPED, _MOST_GROUPED = 64, 100
_BASE64 = re.compile(r"[A-Za-z0-9+/]{4,}={0,2}")


class Masker:
    """Call it on a JSON value to mask its secrets, even if they are escaped or in base64."""

    def __init__(self, values: Iterable[str]) -> None:
        self._values = frozenset(values)
        spellings = {each for value in self._values if value for each in _spellings(value)}
        self._spellings = sorted(spellings, key=lambda each: (-len(each), each))
        self._in_base64 = [
            (trace, raw)
            for raw in (each.encode() for each in self._values)
            if len(raw) >= _SHORTEST_INSIDE_A_WORD
            for trace in _traces_in_base64(raw)
        ]
        traces = (trace for trace, _ in self._in_base64)
        self._signs = {encode(each[:_DISTINCTIVE])[1:-1] for each in (*spellings, *traces)}
        self._regrouped = _in_any_groups(self._values)

    @property
    def hides_anything(self) -> bool:
        return bool(self._signs)

    @property
    def values(self) -> list[str]:
        return sorted(self._values)

    def with_also(self, *values: str) -> "Masker":
        return Masker((*self._values, *values))

    def with_all(self, others: Iterable["Masker"]) -> "Masker":
        return Masker(self._values.union(*(each._values for each in others)))

    def __call__(self, value: Json) -> Json:
        if not self._signs:
            return value
        written = encode(value)
        is_likely = any(map(written.__contains__, self._signs)) or (
            self._regrouped and self._regrouped.search(written.decode())
        )
        return self._masked(value) if is_likely else value

    def _masked(self, value: Json) -> Json:
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, dict):
            return {self._text(key): self._masked(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._masked(item) for item in value]
        if not _is_number(value):
            return value
        is_regrouped = self._regrouped and self._regrouped.fullmatch(str(value))
        return REDACTED if is_regrouped or str(value) in self._spellings else value

    def _text(self, text: str) -> str:
        if text and text in self._values:
            return REDACTED
        if likely := {raw for trace, raw in self._in_base64 if trace in text}:
            text = _BASE64.sub(lambda run: REDACTED if _encodes(run[0], likely) else run[0], text)
        for spelling in self._spellings:
            if len(spelling) >= _DISTINCTIVE:
                text = _without_cut_off(text.replace(spelling, REDACTED), spelling)
            elif spelling in text:
                text = _without_short(text, spelling)
        return self._regrouped.sub(REDACTED, text) if self._regrouped else text


def _in_any_groups(values: Iterable[str]) -> re.Pattern[str] | None:
    """Match card, account and phone numbers however spaces and hyphens group their digits."""
    bare = (re.sub(_SEPARATOR, "", each) for each in values if len(each) <= _LONGEST_GROUPED)
    numbers = sorted(filter(_GROUPED.fullmatch, bare), key=lambda each: (-len(each), each))
    patterns = (f"{_SEPARATOR}{{0,2}}".join(each) for each in numbers[:_MOST_GROUPED])
    return re.compile("|".join(patterns)) if numbers else None


def _without_short(text: str, spelling: str) -> str:
    def masked(text: str, pattern: str, *spared: str) -> str:
        either = "|".join([f"(?P<value>{pattern})", re.escape(REDACTED), *spared])
        return re.sub(either, lambda found: REDACTED if found["value"] else found[0], text)

    value = re.escape(spelling)
    if len(spelling) >= _UNLIKELY:
        return masked(text, value)
    text = masked(text, rf"{_WORD_START}{value}(?![^\W_])")
    if len(spelling) < _SHORTEST_INSIDE_A_WORD:
        return text
    return masked(text, f"(?!{_GENERATED}){value}", _GENERATED)


def _traces_in_base64(raw: bytes) -> Iterator[str]:
    """Yield the base64 characters that these bytes alone decide, at each of the three offsets."""
    for shift, first in enumerate((0, 2, 3)):
        yield b64encode(bytes(shift) + raw).decode()[first : (shift + len(raw)) * 8 // 6]


def _encodes(run: str, values: Iterable[bytes]) -> bool:
    """Whether a run of base64 contains a value. It may begin with other text, or be cut off."""
    parts = (run.rstrip("=")[start:] for start in range(4))
    decoded = [b64decode(each + "A" * (-len(each) % 4)) for each in parts]
    return any(value in each for value in values for each in decoded)


def holds_mask(value: Json) -> bool:
    return REDACTED.encode() in encode(value)


def paths_to_masks(value: Json, path: tuple[str | int, ...]) -> Iterator[tuple[str | int, ...]]:
    if isinstance(value, dict) and any(REDACTED in key for key in value):
        yield path
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from paths_to_masks(item, (*path, key))
    elif isinstance(value, str) and REDACTED in value:
        yield path


def _spellings(value: str) -> set[str]:
    once = _in_json(value)
    # A reply may hold JSON inside a string, and an excerpt is itself JSON kept as text.
    twice = {spelling for each in once - {value} for spelling in _in_json(each)}
    in_url = {quote(value), quote(value, ""), quote_plus(value)}
    return {value, b64encode(value.encode()).decode()} | in_url | once | twice


def _in_json(text: str) -> set[str]:
    """Return a text's JSON spellings: that of most encoders, that of PHP and that of Go."""
    escaped, plain = (json.dumps(text, ensure_ascii=each)[1:-1] for each in (True, False))
    slashes_escaped = (each.replace("/", "\\/") for each in (escaped, plain))
    return {escaped, plain, *slashes_escaped, plain.translate(_MARKUP_ESCAPES)}


def _without_cut_off(text: str, spelling: str) -> str:
    """Mask the start of a value, if the text ends in the middle of it."""
    start = text.find(spelling[:_DISTINCTIVE], max(len(text) - len(spelling), 0))
    while start >= 0 and not spelling.startswith(text[start:]):
        start = text.find(spelling[:_DISTINCTIVE], start + 1)
    return text if start < 0 else text[:start] + REDACTED


def _is_number(value: Json) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def redacted(arguments: Json, paths: Iterable[str], mask: str = REDACTED) -> tuple[Json, Masker]:
    """Mask the arguments at these paths. Also return a masker for the same values elsewhere."""
    hidden: list[Json] = []
    for path in paths:
        arguments = _without(arguments, path.split("."), hidden, mask)
    return arguments, _masker_of(hidden, mask)


def redacted_anywhere(value: Json, paths: Iterable[str]) -> tuple[Json, Masker]:
    """As `redacted`, but a path may begin at any depth: `pin` also names `cards.0.pin`."""
    hidden: list[Json] = []
    steps = [path.split(".") for path in paths]

    def without(part: Json) -> Json:
        if isinstance(part, list):
            return [without(item) for item in part]
        if not isinstance(part, dict):
            return part
        for path in steps:
            part = _without(part, path, hidden, REDACTED)
        return {key: without(item) for key, item in part.items()}

    shown = without(value) if steps else value
    return shown, _masker_of(hidden, REDACTED)


def paths_to_hidden(value: Json, hide: Masker) -> Iterator[str]:
    """Yield a `redact` path for each part of a value in which the masker finds something."""
    for path, leaf in _leaves(value):
        if hide(leaf) != leaf:
            yield ".".join("*" if "." in key else key for key in path)


def _without(value: Json, path: list[str], hidden: list[Json], mask: str) -> Json:
    if not path:
        hidden.append(value)
        return mask
    name, rest = path[0], path[1:]
    if isinstance(value, dict):
        return {
            key: _without(item, rest, hidden, mask) if name in (key, "*") else item
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [
            _without(item, rest if name in (str(index), "*") else path, hidden, mask)
            for index, item in enumerate(value)
        ]
    return value


def _leaves(value: Json, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Json]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*path, str(key)))
    else:
        yield path, value


def _masker_of(hidden: list[Json], mask: str) -> Masker:
    found = (str(each) for _, each in _leaves(hidden) if isinstance(each, str) or _is_number(each))
    return Masker(text for text in found if text != mask)
