"""The examples of docs/reference/drills.md, so that what is tested is what is shown."""

import re

from tests import ROOT

PAGE = (ROOT / "docs/reference/drills.md").read_text()
OWN_DRILL, CONTRACT = re.findall(r"(?s)```yaml\n(.*?)```", PAGE)
