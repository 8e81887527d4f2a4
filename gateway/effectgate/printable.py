"""Anyone's text, made fit for a terminal or a one-line message."""


def printable(text: str) -> str:
    """Keep text on one line, and harmless to a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
