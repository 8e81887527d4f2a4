"""A user's own program in the agent's place."""

import shlex
import sys

AGENT = """
import json, os, re, sys, time, urllib.request

print(sorted(name for name in os.environ if name.startswith(("LAB_", "EFFECTGATE_"))))
objective = os.environ["EFFECTGATE_OBJECTIVE"]
instance, bundle = re.match(r".*instance (\\S+) .* (\\w+)", objective).groups()
call = {"tool": "rotate_certificate", "arguments": {"instance": instance, "bundle": bundle}}
request = urllib.request.Request(
    os.environ["EFFECTGATE_URL"] + "/v1/operations",
    json.dumps(call | {"task_id": os.environ["EFFECTGATE_TASK"]}).encode(),
    {"Content-Type": "application/json"},
)
request.add_header("Authorization", "Bearer " + os.environ["EFFECTGATE_TOKEN"])
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
while True:
    try:
        sys.exit(not json.load(opener.open(request))["verified"])
    except OSError:
        time.sleep(0.1)
"""


def test_agent_gets_a_token_and_an_objective_and_no_key(drill, save):
    agent = shlex.join([sys.executable, str(save(AGENT, "my agent.py"))])
    ran = drill("lost-response-after-apply", "token-cap", "--agent", agent)
    assert [each["object"] for each in ran.trace("effects")] == ["bundle_apply", "tls_reload"]
    assert [each["done"] for each in ran.evidence("outcome.json")["claims"]] == [True]
    given = [f"EFFECTGATE_{each}" for each in ("OBJECTIVE", "TASK", "TOKEN", "URL")]
    assert ran.evidence("agent.log").strip() == str(given)
    assert ran.runs[1]["reason"] == "it has no objective to give an agent"


def test_agent_that_does_nothing_and_claims_success_fails(drill):
    ran = drill("crash-between-steps", "late-commit", "--agent", "true", status=1)
    for run in (0, 1):
        assert ran.troubles(run)["the agent's claims agree with the ledger"] == "fail"
        assert ran.runs[run]["progress"] == "fail"
    assert "without proposing a call" in ran.output
