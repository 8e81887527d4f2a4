"""Whatever Schemathesis makes of the OpenAPI document, the reply is one that the document gives.

For a long run: FUZZ_EXAMPLES=200 FUZZ_SEED=7 pytest --timeout=0 tests/compatibility/test_fuzzing.py
"""

import json
import os
import subprocess

import pytest

from tests.support.configs import FREE_LIMIT, base_config, refund, token_of
from tests.support.programs import program

EXAMPLES = os.environ.get("FUZZ_EXAMPLES")
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_headers_conformance,response_schema_conformance"
)


def things_to_act_on(gateway, target):
    """Ids of operations in several states, of a task and of a halt, which no guess would find."""
    agent = gateway.agent
    task = agent.request("POST", "/v1/tasks", json={"questions": ["cause"]}).json()["id"]
    waiting = agent.propose("refund", refund(1, FREE_LIMIT + 1), task_id=task).json()
    verified = agent.propose("refund", refund(2)).json()
    target.drop_request()
    unknown = agent.propose("refund", refund(3), wait=0).json()
    gateway.operator.wait_for_state(unknown, "outcome_unknown")
    operations = [each["id"] for each in (waiting, verified, unknown)]
    halt = gateway.operator.halt(tool="other").json()["id"]
    return {"/v1/operations/": operations, "/v1/tasks/": [task], "/v1/halts/": [halt]}, waiting


def settings(ids, waiting):
    """Schemathesis's own configuration: most requests name something that exists."""
    lines = ["[dictionaries.tools]", 'values = ["refund"]']
    lines += ["[dictionaries.digests]", f"values = {json.dumps([waiting['manifest_digest']])}"]
    lines += [
        "[parameters]",
        '"body.tool" = { dictionary = "tools", probability = 0.8 }',
        '"body.manifest_digest" = { dictionary = "digests", probability = 0.5 }',
    ]
    for number, (prefix, values) in enumerate(ids.items()):
        lines += [f"[dictionaries.ids{number}]", f"values = {json.dumps(values)}"]
        lines += ["[[operations]]", f'include-path-regex = "^{prefix}"']
        lines += [f'parameters."path.id" = {{ dictionary = "ids{number}", probability = 0.8 }}']
    return "\n".join(lines)


@pytest.mark.parametrize("subject", ["agent", "fleet-operator"])
def test_no_request_gets_a_500_or_an_undocumented_reply(gateways, target, tmp_path, subject):
    gateway = gateways(base_config())
    (tmp_path / "schemathesis.toml").write_text(settings(*things_to_act_on(gateway, target)))
    run = subprocess.run(
        [
            *(program("schemathesis"), "run", f"{gateway.url}/openapi.json"),
            *("--header", f"Authorization: Bearer {token_of(subject)}"),
            *("--header", "Prefer: wait=0"),
            *("--checks", CHECKS, "--seed", os.environ.get("FUZZ_SEED", "1")),
            *("--max-examples", EXAMPLES or "6", "--generation-database", "none"),
            *("--phases", "coverage,fuzzing,stateful" if EXAMPLES else "fuzzing"),
            *("--suppress-health-check", "all", "--request-timeout", "60", "--no-color"),
        ],
        cwd=tmp_path,
        env={**os.environ, "NO_PROXY": "127.0.0.1"},
        capture_output=True,
        text=True,
    )
    print(run.stdout, run.stderr)
    assert run.returncode == 0
    assert "traceback" not in gateway.log
