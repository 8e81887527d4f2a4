"""Makes untrusted text safe to print in a terminal or a one-line message."""

import re

# Python calls these printable, and they draw nothing: fillers, joiners and variation selectors.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    r"\U000e0100-\U000e01ef]"
)


def printable(text: str) -> str:
    """Replace line breaks, control characters and invisible characters with their escapes."""
    if not text.isprintable():
        text = "".join(char if char.isprintable() else _spelled(char) for char in text)
    return _BLANK.sub(lambda found: _spelled(found[0]), text)


def _spelled(char: str) -> str:
    return ascii(char)[1:-1]
