"""The MCP conformance suite's client mode. See "Conformance" in docs/reference/adapters.md."""

import json
import re
import shlex
import subprocess
import sys

import pytest

from tests.integration.adapters import conformance_client
from tests.support.programs import program

BOTH = ["tools_call", "json-schema-2020-12-preservation"]
SCENARIOS = {
    "2025-11-25": [*BOTH, "initialize", "sse-retry"],
    "2026-07-28": [
        *BOTH,
        *("request-metadata", "json-schema-ref-no-deref", "sep-2322-client-request-state"),
        *("http-standard-headers", "http-custom-headers", "http-invalid-tool-headers"),
    ],
}
NOT_FOR_THE_ADAPTER = ("auth/", "elicitation-", "sep-2640-")


def test_every_scenario_is_run_or_known_not_to_apply():
    suite = [program("node22"), program("mcp-conformance"), "list", "--client"]
    listed = re.findall(r"^ +- (\S+)", subprocess.check_output(suite, text=True), re.M)

    applying = {each for each in listed if not each.startswith(NOT_FOR_THE_ADAPTER)}
    assert applying == {each for names in SCENARIOS.values() for each in names}


@pytest.mark.parametrize(
    ("version", "scenario"), [(key, each) for key, names in SCENARIOS.items() for each in names]
)
def test_the_scenarios_for_a_client_of_tools_pass(version, scenario, tmp_path):
    client = shlex.join([sys.executable, conformance_client.__file__])
    suite = [program("node22"), program("mcp-conformance"), "client", "--command", client]
    options = ["--scenario", scenario, "--spec-version", version, "--timeout", "120000"]
    run = subprocess.run([*suite, *options, "-o", tmp_path], capture_output=True, text=True)

    (report,) = tmp_path.rglob("checks.json")
    checks = json.loads(report.read_text())
    assert [each for each in checks if each["status"] in ("FAILURE", "WARNING")] == []
    assert any(each["status"] == "SUCCESS" for each in checks)
    assert "Traceback" not in (report.parent / "stderr.txt").read_text()
    assert run.returncode == 0, run.stderr
