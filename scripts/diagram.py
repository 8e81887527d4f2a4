"""Draws the ordinary path and the table of transitions into the architecture page."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from effectgate_journal.model import events
from effectgate_journal.model.reducer import TRANSITIONS
from effectgate_journal.model.states import State

PAGE = Path(__file__).parents[1] / "docs/explanation/architecture.md"

_ORDINARY_PATH = (
    (State.DISPATCH_PENDING, events.AttemptStarted, State.IN_FLIGHT),
    (State.IN_FLIGHT, events.AttemptFinished, State.APPLIED_UNVERIFIED),
    (State.IN_FLIGHT, events.AttemptFinished, State.OUTCOME_UNKNOWN),
    (State.OUTCOME_UNKNOWN, events.LookedUp, State.APPLIED_UNVERIFIED),
    (State.APPLIED_UNVERIFIED, events.Verified, State.OUTCOME_VERIFIED),
)


def _diagram() -> Iterator[str]:
    yield "stateDiagram-v2"
    yield f"    [*] --> {State.DISPATCH_PENDING}: proposed"
    for before, event, after in _ORDINARY_PATH:
        assert after in TRANSITIONS[before][event]
        yield f"    {before} --> {after}: {event.__struct_config__.tag}"


def _table() -> Iterator[str]:
    yield "| State | Event | Next state |"
    yield "|---|---|---|"
    for before, row in TRANSITIONS.items():
        tags = defaultdict(list)
        for event, allowed in row.items():
            after = ", ".join(f"`{each}`" for each in State if each in allowed - {before})
            tags[after].append(f"`{event.__struct_config__.tag}`")
        for after, names in tags.items():
            yield f"| `{before}` | {', '.join(names)} | {after} |"


def redrawn() -> str:
    page = PAGE.read_text(encoding="utf-8")
    page = re.sub(r"(?s)stateDiagram-v2.*?(?=\n```)", "\n".join(_diagram()), page)
    return re.sub(r"\| State \| Event \|.*(\n\|.*)*", "\n".join(_table()), page)


if __name__ == "__main__":
    PAGE.write_text(redrawn(), encoding="utf-8")
