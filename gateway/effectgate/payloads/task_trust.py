"""Which values the text of a task trusts: each whole word or phrase of its objective and input.

Words end only at white space. Brackets and quotes around a word, and the punctuation that follows
it, need not be part of the value. So `Write to <bob@example.com>.` trusts `bob@example.com`, and
trusts neither `example.com` nor `bob@example.co`. Characters are compared exactly.
"""

from collections.abc import Iterator

from effectgate_journal.model.operation import Json
from effectgate_journal.model.scopes import LONGEST_VALUE_BYTES, Trusted

MOST_CHARACTERS = 128 * 2**10
"""Of the objective and the input's values together. A text that does not fit trusts nothing."""

_PAIRS = dict(
    zip(
        "([{<\"'`\u201c\u2018\u201e\u00ab\uff08\u300c",
        ")]}>\"'`\u201d\u2019\u201c\u00bb\uff09\u300d",
        strict=True,
    )
)
_BEFORE = "".join(_PAIRS)
_AFTER = "".join(_PAIRS.values()) + ".,;:!?\u2026\u3001\u3002\uff01\uff0c\uff1f"


class TaskTrust:
    """Call it with a value to learn whether the text trusts that value."""

    def __init__(self, objective: str | None, input: Json) -> None:
        self._texts: set[str] = set()
        room = MOST_CHARACTERS
        for text in _texts([objective, input]):
            if text.strip() and len(text) <= room and text not in self._texts:
                self._texts.add(text)
                room -= len(text)
        self._by_word: dict[str, list[str]] = {}
        for text in self._texts:
            for word in set(_bare_words(text)):
                self._by_word.setdefault(word, []).append(text)

    def __call__(self, value: Trusted) -> bool:
        phrase = _as_text(value)
        if phrase in self._texts:
            return True
        if not _could_be_a_phrase(phrase):
            return False
        fewest = min((self._by_word.get(each, []) for each in _bare_words(phrase)), key=len)
        return any(_stands_alone(phrase, text) for text in fewest)


def _texts(value: Json) -> Iterator[str]:
    """Its strings and numbers, in order. The keys of an object are names, and not values."""
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, list | dict):
            waiting += reversed(value.values() if isinstance(value, dict) else value)
        elif isinstance(value, str | int | float) and not isinstance(value, bool):
            yield _as_text(value)


def _as_text(value: Trusted) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _bare_words(text: str) -> Iterator[str]:
    return (each.strip(_BEFORE + _AFTER) for each in text.split())


def _could_be_a_phrase(phrase: str) -> bool:
    """Half a pair of quotes is none: `'bob@example.com` is another mailbox than Bob's."""
    if len(phrase) > LONGEST_VALUE_BYTES or phrase != phrase.strip():
        return False
    return any(map(str.isalnum, phrase)) and _PAIRS.get(phrase[0], "") in phrase[1:]


def _stands_alone(phrase: str, text: str) -> bool:
    start = text.find(phrase)
    while start >= 0:
        before, after = start - 1, start + len(phrase)
        while before >= 0 and text[before] in _BEFORE:
            before -= 1
        while after < len(text) and text[after] in _AFTER:
            after += 1
        if (before < 0 or text[before].isspace()) and (after == len(text) or text[after].isspace()):
            return True
        start = text.find(phrase, start + 1)
    return False
