"""Under any seed every promise holds, and a seed is the same run in any process."""

import os
import subprocess
import sys
from collections import Counter

import pytest

from effectgate_journal.model.states import State
from tests import ROOT
from tests.simulation.chance import FAULTS
from tests.simulation.outages import KINDS, SCOPES
from tests.simulation.restores import RESTORES
from tests.simulation.run import simulate
from tests.simulation.tight import REACHED
from tests.simulation.world import JUMPS, UPHEAVALS

RARE = (
    *("taken_over", "approval_withdrawn", "compensated", "holds_released", "joined"),
    *("answer_owed", "answer_given", "closed", "ruled_out", "finding_filed", "rechecked"),
    *("reopened", "approvals_voided", "handoff_accepted", "clock_jumped"),
    *("input_released", "dropped: no_answer", "dropped: timed_out", "dropped: halted"),
)
OUTAGES = (
    *(f"outage: {each}" for each in KINDS),
    *(f"outage of {each}" for each in SCOPES),
    *("outage_began", "outage_ended", "attempts_excused", "reached_again"),
    *("breaker_open", "paced", "retry_budget_exhausted", "lifted by effectgate"),
)


@pytest.mark.timeout(900)
def test_two_hundred_seeds_break_no_promise_and_reach_every_state():
    seen = Counter()
    for run in map(simulate, range(200)):
        assert not run.violations, str(run)
        seen += run.seen
    wanted = (*FAULTS, *UPHEAVALS, *JUMPS, *RESTORES, *State, *RARE, *REACHED, *OUTAGES)
    assert [each for each in wanted if not seen[each]] == []


def test_seeds_that_pick_up_an_approved_read_break_no_promise():
    for run in map(simulate, (381, 1411)):
        assert not run.violations, str(run)


def test_printed_command_replays_a_seed_exactly_in_another_process():
    # Backwards here, so that no seed can lean on the one before it.
    runs = [simulate(seed) for seed in reversed(range(10))][::-1]
    _, _, *arguments = str(runs[0]).splitlines()[-1].split()
    replay = subprocess.run(
        [sys.executable, *arguments, "--count", "10"],
        cwd=ROOT,
        env=os.environ | {"PYTHONHASHSEED": "random", "PYTHONUTF8": "1"},
        capture_output=True,
        encoding="utf-8",
        check=True,
    )
    assert replay.stdout.split("\n")[:-2] == [line for run in runs for line in run.story.lines()]
