"""The examples of docs/drills.md, so that what is tested is what is shown."""

import re
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs/drills.md").read_text()
OWN_DRILL, CONTRACT = re.findall(r"(?s)```yaml\n(.*?)```", PAGE)
