"""The request bodies that are made from the table of operator actions."""

import pytest

from effectgate.actions import ACTIONS
from effectgate.api.bodies import action_body
from effectgate.api.context import validated
from effectgate.engine import operator_actions
from effectgate_journal.errors import Refused


def test_every_action_has_its_handler():
    assert [
        each.name for each in ACTIONS.values() if not hasattr(operator_actions, each.handler)
    ] == []


def test_a_result_is_taken_only_with_the_finding_applied():
    model, given = action_body("Resolution"), {"evidence": "I looked", "result": 0}
    assert validated(model, {**given, "finding": "applied"}).result == 0
    for finding in "not_applied", "close":
        with pytest.raises(Refused, match="a result goes only with the finding `applied`"):
            validated(model, {**given, "finding": finding})
