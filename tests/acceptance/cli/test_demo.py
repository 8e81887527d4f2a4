"""`effectgate demo` tells the truth, and leaves nothing behind."""

import os
import re
import signal
import subprocess
import sys

import pytest

from tests import ROOT
from tests.support.gateway import EFFECTGATE

README = ROOT / "README.md"
# A payments service whose ledger has every refund twice, though a lookup shows one.
DOUBLING = """
from effectgate.cli import main
from effectgate.lab.payments import Payments

honest = Payments.refunds.fget
Payments.refunds = property(lambda self: honest(self) * 2)
main()
"""


@pytest.fixture
def demo(tmp_path):
    """Starts the demo in a process group of its own, with one empty folder to write to."""

    def start(*command):
        return subprocess.Popen(
            [*command, "demo"],
            cwd=tmp_path,
            env=os.environ | {"TMPDIR": str(tmp_path)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    return start


def assert_nothing_is_left(process, folder):
    assert not list(folder.iterdir())
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


def test_the_demo_plays_its_six_scenes(demo, tmp_path):
    process = demo(*EFFECTGATE)
    said = process.communicate()[0]
    assert process.returncode == 0, said
    assert re.findall(r"gateway   (\w+)", said) == [
        *("outcome_verified", "denied", "awaiting_approval", "outcome_verified"),
        *("outcome_verified", "validation_failed", "halted"),
    ]
    assert "ch_4: requests received 1, refunds made 1" in said
    assert "A lookup found" in said
    scene = re.search(r"(?s)```text\n(.*?)```", README.read_text())[1]
    assert scene in said, "paste the fourth scene of `effectgate demo` into README.md"
    assert_nothing_is_left(process, tmp_path)


def test_a_wrong_count_fails_the_demo(demo, tmp_path):
    process = demo(sys.executable, "-c", DOUBLING)
    assert "refunds made 2" in process.communicate()[0]
    assert process.returncode == 1
    assert_nothing_is_left(process, tmp_path)


def test_a_demo_that_is_stopped_takes_its_gateway_with_it(demo, tmp_path):
    process = demo(*EFFECTGATE)
    next(line for line in process.stdout if line.startswith("1. "))
    process.terminate()
    process.communicate()
    assert process.returncode == 128 + signal.SIGTERM
    assert_nothing_is_left(process, tmp_path)
