"""Small files that rotate under a running gateway.

They are opened by name and read whole on each use. That costs microseconds, and unlike comparing
timestamps it cannot miss a symlink swap or two writes in one clock tick.
"""

import os
from pathlib import Path

from effectgate.identity.tokens import MAX_TOKEN_LENGTH, parse_token


def read_text(path: Path, max_bytes: int) -> str:
    """Raises ValueError, with words that can follow the file's name."""
    try:
        # Without O_NONBLOCK a named pipe in the file's place would stop the event loop.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            content = os.read(descriptor, max_bytes + 1)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}") from None
    if len(content) > max_bytes:
        raise ValueError(f"is larger than {max_bytes} bytes")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("is not UTF-8 text") from None


def read_token(path: Path) -> str:
    """Raises ValueError, with words that can follow the file's name."""
    return parse_token(read_text(path, 2 * MAX_TOKEN_LENGTH))
