"""The REST reference says what the gateway does."""

import re

from effectgate.views.statuses import PROBLEMS
from tests.integration.docs.rest_reference import PAGE, current_page


def test_route_tables_are_current():
    page = PAGE.read_text(encoding="utf-8")
    assert "| `POST /v1/journal/prune` | operator of " in page
    assert page == current_page(), "run: make generate"


def test_every_problem_code_is_listed_with_its_status():
    rows = re.findall(r"(?m)^\| (\d{3}) \| `([a-z_]+)` \| ", PAGE.read_text(encoding="utf-8"))
    assert {code: int(status) for status, code in rows} == PROBLEMS
