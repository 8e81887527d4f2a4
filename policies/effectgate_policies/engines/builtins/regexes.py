"""Implements `regex.*` with RE2, following Go's rules for empty matches and for `$1`."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import re2

from effectgate_policies.engines.builtins import values
from effectgate_policies.engines.builtins.strings import require_stable_unicode
from effectgate_policies.engines.builtins.values import bound, expect, on_text, text_of
from effectgate_policies.errors import Undefined, UnsupportedOperand

_MAX_MATCHES = 10_000
_ESCAPE = re.compile(r"\\Q.*?(?:\\E|\Z)|\\(.)", re.DOTALL)
_IGNORES_CASE = re.compile(r"\(\?[a-zA-Z]*i")
_GROUP_NAME = re.compile(r"\(\?P?<([^>]*)>")
_REFERENCE = re.compile(r"\$(?:\$|(\w+)|\{(\w+)\})")
_OPTIONS = re2.Options()
_OPTIONS.log_errors = False


class Expression:
    """A compiled pattern. Creating one raises `Undefined` if Go would refuse the pattern."""

    def __init__(self, pattern: str) -> None:
        escapes = set(_ESCAPE.findall(pattern))
        names = _GROUP_NAME.findall(pattern)
        if "C" in escapes:
            raise Undefined
        if len(set(names)) < len(names) or not "".join(names).isascii():
            raise UnsupportedOperand("group names that repeat or are not ASCII")
        try:
            self.compiled = re2.compile(pattern.encode(), _OPTIONS)
        except re2.error as error:
            # Go knows more names of classes, and has other limits.
            if escapes & {"p", "P"} or "too large" in str(error):
                raise UnsupportedOperand("a pattern that RE2 refuses and Go may not") from None
            raise Undefined from None
        self._uses_tables = bool(escapes & {"p", "P"} or _IGNORES_CASE.search(pattern))
        self._may_split_characters = "B" in escapes

    def _encoded(self, text: str) -> bytes:
        if self._uses_tables:
            require_stable_unicode(text)
        if self._may_split_characters and not text.isascii():
            raise UnsupportedOperand(r"\B in text that is not ASCII")
        return text.encode()

    def matches(self, text: str) -> bool:
        return self.compiled.search(self._encoded(text)) is not None

    def find(self, text: str, most: int = -1) -> Iterator[Any]:
        """Like Go, this passes over an empty match that touches the match before it."""
        content = self._encoded(text)
        at, previous_end, count = 0, -1, 0
        while count != most and at <= len(content):
            found = self.compiled.search(content, at)
            if found is None:
                return
            start, end = found.span()
            if end > start or start != previous_end:
                count += 1
                bound(count, _MAX_MATCHES)
                yield found
            previous_end, at = end, end + (end == start)
            while at < len(content) and content[at] & 0xC0 == 0x80:
                at += 1


expression = lru_cache(128)(Expression)


def _submatches(pattern: Any, text: Any, most: Any) -> list[list[str]]:
    count = values.integer(most)
    return [
        [text_of(group or b"") for group in (found.group(0), *found.groups())]
        for found in expression(expect(pattern, str)).find(expect(text, str), count)
    ]


def _split(pattern: str, text: str) -> list[str]:
    matches = list(expression(pattern).find(text))
    if pattern and not text:
        return [""]
    content, pieces, start, end = text.encode(), [], 0, 0
    for found in matches:
        end = found.start()
        if found.end():
            pieces.append(content[start:end])
        start = found.end()
    if end != len(content):
        pieces.append(content[start:])
    return [text_of(piece) for piece in pieces]


def _replace(text: str, pattern: str, template: str) -> str:
    compiled = expression(pattern)
    names = {name.decode(): number for name, number in compiled.compiled.groupindex.items()}
    names |= {str(number): number for number in range(compiled.compiled.groups + 1)}
    if not all(each[0].isascii() for each in _REFERENCE.finditer(template)):
        raise UnsupportedOperand("a `$` before text that is not ASCII")

    def expanded(found: Any) -> str:
        def group(reference: re.Match[str]) -> str:
            name = reference[1] or reference[2]
            if name is None:
                return "$"
            return text_of(found.group(names[name]) or b"") if name in names else ""

        return _REFERENCE.sub(group, template)

    content, result, copied = text.encode(), bytearray(), 0
    for found in compiled.find(text):
        result += content[copied : found.start()] + expanded(found).encode()
        bound(len(result), values.MAX_TEXT_CHARACTERS)
        copied = found.end()
    return text_of(bytes(result) + content[copied:])


def _template_match(template: str, text: str, opening: str, closing: str) -> bool:
    if len(opening.encode()) != 1 or len(closing.encode()) != 1:
        raise Undefined
    pattern, depth, copied = "^", 0, 0
    for at, character in enumerate(template):
        if character == opening:
            depth += 1
            if depth == 1:
                pattern += _literal(template[copied:at])
                copied = at + 1
        elif character == closing:
            depth -= 1
            if depth < 0:
                break
            if depth == 0:
                expression(f"^{template[copied:at]}$")
                pattern += f"({template[copied:at]})"
                copied = at + 1
    if depth:
        raise Undefined
    return expression(f"{pattern}{_literal(template[copied:])}$").matches(text)


def _literal(text: str) -> str:
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)


BUILTINS: dict[str, Callable[..., Any]] = {
    "regex.find_all_string_submatch_n": _submatches,
    "regex.find_n": lambda *operands: [groups[0] for groups in _submatches(*operands)],
    "regex.is_valid": values.succeeds(expression),
    "regex.match": on_text(lambda pattern, text: expression(pattern).matches(text)),
    "regex.replace": on_text(_replace),
    "regex.split": on_text(_split),
    "regex.template_match": on_text(_template_match),
}
