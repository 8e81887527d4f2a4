"""Writes a number with its noun, for messages."""


def counted(number: int, noun: str) -> str:
    """Such as `1 tool` or `2 tools`. The noun's plural must end in a plain `s`."""
    return f"{number} {noun}{'' if number == 1 else 's'}"
