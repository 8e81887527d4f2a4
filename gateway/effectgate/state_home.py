"""Finds the user's state folder. It imports little, because the MCP relay needs it as it starts."""

import os
from contextlib import suppress
from pathlib import Path

NEEDS_VOLUME = "EFFECTGATE_STATE_NEEDS_VOLUME"
"""Set by the image, where a folder that is not mounted goes with the container."""


def state_home() -> Path | None:
    """Return effectgate's part of the folder, or None if the user has no home."""
    named = Path(os.environ.get("XDG_STATE_HOME", ""))
    if named.is_absolute():  # the XDG specification has a relative one ignored
        return named / "effectgate"
    with suppress(RuntimeError):
        if (home := Path.home()).is_absolute():
            return home / ".local/state/effectgate"
    return None
