"""The lab by hand, and the distance between a serving gateway and the failure points."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import Process
from tests.support.programs import program

BIN = Path(sys.executable).parent


def test_lab_does_what_it_prints_and_leaves_nothing(tmp_path):
    program("curl")
    lab = Process(tmp_path / "log")
    lab.spawn([BIN / "effectgate", "lab"], cwd=tmp_path)
    try:
        lab.wait_for_log("Ctrl-C")
        script = re.sub(r"(?m)^#   ", "", lab.log)
        env = {"PATH": os.pathsep.join([str(BIN), os.environ["PATH"]])}
        done = subprocess.run(["sh", "-ec", script], env=env, capture_output=True, text=True)
    finally:
        lab.stop()
    assert done.returncode == 0, done.stdout + done.stderr
    assert "outcome_verified" in done.stdout
    assert '"mutation_requests": 1' in done.stdout
    variables = dict(re.findall(r"export (\w+)=(.*)", lab.log))
    assert not Path(variables["LAB_FOLDER"]).exists()
    for name in ("EFFECTGATE", "PAYMENTS", "CERTIFICATES", "FILES", "MAIL"):
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", variables[f"{name}_URL"].rpartition(":")[2]))


def test_serving_gateway_never_imports_the_failure_points(gateways):
    command = [sys.executable, "-X", "importtime", BIN / "effectgate"]
    gateway = gateways(command=command)
    assert "effectgate.engine.driver" in gateway.log
    assert not re.search(r"effectgate\.(drills|lab)\b", gateway.log)
