"""Implements the built-ins for strings and versions, with Go's rules for case and positions."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from effectgate_policies.engines.builtins import values
from effectgate_policies.engines.builtins.values import MAX_TEXT_CHARACTERS, bound, expect, on_text
from effectgate_policies.errors import Undefined, UnsupportedOperand

# Letters that gained a case after Unicode 15, which OPA follows and a newer Python does not.
_NEWLY_CASED = re.compile(
    "[\u019b\u0264\u1c89\u1c8a\ua7cb-\ua7dc\U00010d50-\U00010d85\U00016ea0-\U00016ed3]"
)
_NUMBER = r"(?:0|[1-9][0-9]{0,17})"
_LABEL = rf"(?:{_NUMBER}|[0-9-]*[A-Za-z][0-9A-Za-z-]*)"
_VERSION = re.compile(
    rf"v?({_NUMBER})\.({_NUMBER})\.({_NUMBER})"
    rf"(?:-({_LABEL}(?:\.{_LABEL})*))?(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)
_NEARLY_A_VERSION = re.compile(r"v?[0-9]+\.[0-9]+\.[0-9]+([-+][0-9A-Za-z.+-]*)?")


def require_stable_unicode(text: str) -> None:
    """Refuses characters on which the Unicode tables of Go, RE2 and Python may disagree."""
    if not text.isascii() and (
        _NEWLY_CASED.search(text) or any(unicodedata.category(each) == "Cn" for each in set(text))
    ):
        raise UnsupportedOperand("a character that is new to Unicode, or not in it")


def _recase(ways: Sequence[Callable[[str], str]], text: str) -> str:
    """Go maps one character to one, so `ß` has no upper case and a final sigma is not special."""
    if text.isascii():
        return ways[0](text)
    if _NEWLY_CASED.search(text):
        raise UnsupportedOperand("a letter whose case is new to Unicode")
    table = {
        ord(each): next((way(each) for way in ways if len(way(each)) == 1), each)
        for each in set(text)
    }
    return text.translate(table)


def _concat(separator: Any, collection: Any) -> str:
    items = [expect(item, str) for item in values.members(collection)]
    bound(len(expect(separator, str)) * len(items), MAX_TEXT_CHARACTERS)
    return str(separator).join(items)


def _index_of(text: str, sought: str) -> int:
    if not sought:
        raise Undefined
    return text.find(sought)


def _indexes_of(text: str, sought: str) -> list[int]:
    found, at = [], _index_of(text, sought)
    while at >= 0:
        found.append(at)
        bound(len(found) * len(sought), MAX_TEXT_CHARACTERS)
        bound(len(found))
        at = text.find(sought, at + 1)
    return found


def _substring(text: Any, offset: Any, length: Any) -> str:
    whole, start, count = expect(text, str), values.integer(offset), values.integer(length)
    if start < 0:
        raise Undefined
    if start + count >= 2**63:
        raise UnsupportedOperand("a length beyond 64 bits")
    return whole[start:] if count < 0 else whole[start : start + count]


def _replace(text: str, old: str, new: str) -> str:
    if not old and not text.isascii():
        raise UnsupportedOperand("an empty string to replace")
    bound(text.count(old) * len(new), MAX_TEXT_CHARACTERS)
    return text.replace(old, new)


def _replace_each(pairs: Any, text: Any) -> str:
    news = {expect(old, str): expect(new, str) for old, new in expect(pairs, values.Object).items()}
    whole = expect(text, str)
    if "" in news:
        raise UnsupportedOperand("an empty string to replace")
    bound(len(whole) * max(len(news), 1, *map(len, news.values())), 16 * MAX_TEXT_CHARACTERS)
    olds = "|".join(map(re.escape, sorted(news)))
    return re.sub(olds, lambda found: news[found[0]], whole) if news else whole


def _strings(value: Any) -> tuple[str, ...]:
    items = [value] if isinstance(value, str) else values.members(value)
    return tuple(expect(item, str) for item in items)


def _any_match(matches: Callable[[str, tuple[str, ...]], bool], search: Any, base: Any) -> bool:
    texts, ends = _strings(search), _strings(base)
    bound(len(texts) * len(ends), MAX_TEXT_CHARACTERS)
    return any(matches(text, ends) for text in texts)


def _precedence(text: str) -> tuple[Any, ...]:
    version = _VERSION.fullmatch(text)
    if version is None:
        if _NEARLY_A_VERSION.fullmatch(text):
            # Releases of OPA disagree about leading zeros and empty labels.
            raise UnsupportedOperand("a version that is nearly, but not quite, SemVer")
        raise Undefined
    labels = version[4].split(".") if version[4] else []
    ranks = [(0, int(label)) if label.isdigit() else (1, label) for label in labels]
    return int(version[1]), int(version[2]), int(version[3]), not labels, ranks


def _compare_versions(first: str, second: str) -> int:
    one, other = _precedence(first), _precedence(second)
    return (one > other) - (one < other)


BUILTINS: dict[str, Callable[..., Any]] = {
    "concat": _concat,
    "indexof": on_text(_index_of),
    "indexof_n": on_text(_indexes_of),
    "lower": on_text(partial(_recase, (str.lower, lambda letter: letter.lower()[0]))),
    "upper": on_text(partial(_recase, (str.upper, str.title))),
    "replace": on_text(_replace),
    "semver.compare": on_text(_compare_versions),
    "semver.is_valid": values.succeeds(_precedence),
    "substring": _substring,
    "strings.any_prefix_match": partial(_any_match, str.startswith),
    "strings.any_suffix_match": partial(_any_match, str.endswith),
    "strings.count": on_text(str.count),
    "strings.replace_n": _replace_each,
}
