"""Draws the state table into the architecture page."""

import re
from pathlib import Path

from effectgate_journal.model.states import diagram

PAGE = Path(__file__).parents[1] / "docs/explanation/architecture.md"


def redrawn() -> str:
    page = PAGE.read_text(encoding="utf-8")
    return re.sub(r"(?s)(?<=```mermaid\n).*?(?=```)", diagram() + "\n", page)


if __name__ == "__main__":
    PAGE.write_text(redrawn(), encoding="utf-8")
