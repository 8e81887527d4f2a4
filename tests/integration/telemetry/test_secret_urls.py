"""A running gateway whose target has a secret in its URL."""

from tests.support.configs import base_config, grant, resource_tool

SECRET = "Zk3v9QpL2mXw7RtB"
ACCOUNT = "acct_8841x2"


def test_a_secret_path_reaches_the_target_and_nothing_else(gateways, target):
    url = f"{target.url}/resources/{SECRET}"
    headers = {"Authorization": "Bearer ${env.PAYMENTS_KEY}", "X-Account": "${env.ACCOUNT}"}
    call = {"target": "hook", "path": None, "query": None}
    post = resource_tool(step={"call": call, "reconcile": None}, validation="none")
    config = base_config(
        targets={"hook": {"http": {"url": "${env.HOOK_URL}", "headers": headers}}},
        tools={"post": post},
        not_secret=["ACCOUNT"],
    )
    gateway = gateways(config, env={"HOOK_URL": url, "ACCOUNT": ACCOUNT})
    echo = {"url": url, "path": f"/resources/{SECRET}", "alone": SECRET, "account": ACCOUNT}
    target.answer(200, echo, commit=True)

    answer = gateway.agent.propose("post", {"name": "a", "value": "b"})

    assert [each.path for each in target.mutations] == [echo["path"]]
    assert answer.status_code == 200 and "/resources/" in answer.text and ACCOUNT in answer.text
    shown = [answer.text, str(gateway.auditor.events(answer))]
    for command in ("check", "--json"), ("journal", "export"), ("journal", "backup", "copy"):
        ran = gateway.run(*command)
        assert ran.returncode == 0, ran.stderr
        shown.append(ran.stdout + ran.stderr)
    gateway.stop()
    assert SECRET not in "".join([*shown, gateway.log])
    files = [each for each in gateway.folder.rglob("*") if each.is_file()]
    assert [each.name for each in files if SECRET.encode() in each.read_bytes()] == []


def test_a_generated_host_that_is_the_only_credential_is_not_kept(gateways):
    label = "eo7x2k9qw4zt1vb"
    post = resource_tool(step={"call": {"target": "flow"}, "reconcile": None}, validation="none")
    config = base_config(
        targets={"flow": {"http": {"url": "${env.FLOW_URL}"}}},
        tools={"post": post},
        grants=[grant("post", approvals=1)],  # so nothing is sent
    )
    gateway = gateways(config, env={"FLOW_URL": f"http://{label}.m.localhost"})

    answer = gateway.agent.propose("post", {"name": "a", "value": "b"})

    assert answer.json()["state"] == "awaiting_approval"
    assert gateway.run("journal", "backup", "copy").returncode == 0
    shown = {"answer": answer.content, "backup": (gateway.folder / "copy").read_bytes()}
    assert [name for name, each in shown.items() if label.encode() in each] == []
