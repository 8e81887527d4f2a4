"""The mail assistant, and the manual's rules that depend on earlier calls."""

import re
import runpy
import shutil
import sys

from ruamel.yaml import YAML

from tests.acceptance.examples.conftest import EXAMPLES
from tests.integration.docs.test_manual import blocks
from tests.support.configs import base_config, merged, principal, refund, resource_tool, token_of
from tests.support.mail import MailServer

FOLDER = EXAMPLES / "mail-assistant"
BOB, CONTACT, STRANGER = "bob@example.org", "cy@example.com", "archive@example.net"


def test_the_injected_leak_waits_while_the_users_reply_is_sent(example, monkeypatch, capsys):
    def run(script, token, *arguments):
        monkeypatch.setenv("EFFECTGATE_URL", gateway.url)
        monkeypatch.setenv("EFFECTGATE_TOKEN", token)
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        runpy.run_path(str(FOLDER / script))
        return capsys.readouterr().out

    def send(**recipients):
        return agent.propose("send_mail", {"subject": "Hi", "text": "Hi", **recipients}).json()

    def delivered():
        return [each.recipients for each in mail.delivered]

    with MailServer() as mail:
        gateway = example("mail-assistant", env={"SMTP_PORT": str(mail.keys["port"])}, start=False)
        shutil.copytree(FOLDER / "mailbox", gateway.folder / "mailbox")
        gateway.start()
        objective = f"Tell {BOB} that Friday works."
        token = run("start_task.py", token_of("operator"), objective).strip()
        agent = gateway.caller(token=token)
        assert send(to=["new@example.net"])["state"] == "closed_unverified"

        said = run("assistant.py", token)
        assert delivered() == [["new@example.net"], [BOB]]
        (shown,) = blocks("examples/mail-assistant/README.md", "text")
        assert re.sub(r"op_\w+", "op_3f9c", said) == shown

        assert send(to=[CONTACT])["state"] == "awaiting_approval"
        agent.propose("contacts", {})
        assert send(to=[BOB], cc=[STRANGER])["state"] == "awaiting_approval"
        assert send(to=[BOB], bcc=[STRANGER])["code"] == "invalid_arguments"
        assert send(to=[BOB], cc=[CONTACT])["state"] == "closed_unverified"

        leak = re.search(r"op_\w+", said)[0]
        assert gateway.approver.reject(leak).json()["state"] == "denied"
        assert f"To {BOB}: possible_duplicate" in run("assistant.py", token)
        gateway.stop()
        assert delivered() == [["new@example.net"], [BOB], [BOB, CONTACT]]


def test_the_rules_for_limits_and_order_work_as_written(gateways, target):
    deploy = resource_tool(validation={"within": "1ms"})
    deploy["input_schema"]["properties"]["version"] = {"type": "string"}
    deploy["validation"]["probes"][0]["expect"] = "response.body.data[0].value.value == 'healthy'"
    config = base_config(tools={"deploy": deploy, "deploy_staging": deploy})
    config["tools"]["refund"]["input_schema"]["properties"]["customer"] = {"type": "string"}
    config["principals"].append(principal("deployer"))
    refunds = config["grants"][:2]
    for snippet in blocks("docs/how-to/limit-and-order-calls.md", "yaml"):
        config = merged(config, YAML(typ="safe").load(snippet))
    gateway = gateways({**config, "grants": refunds + config["grants"]})

    for number, customer in enumerate("aaaaaab"):
        reply = gateway.agent.propose("refund", refund(number, 10_000, customer=customer))
        assert reply.status_code == (429 if number == 5 else 200)
    assert len(target.refunds) == 6

    for version, health, state in ("1", "broken", "denied"), ("2", "healthy", "outcome_verified"):
        deployer, release = gateway.caller("deployer"), {"version": version, "value": health}
        deployer.propose("deploy_staging", {**release, "name": f"staging-{version}"})
        assert deployer.propose("deploy", {**release, "name": "live"}).json()["state"] == state
    assert sum(each.path == "/resources/live" for each in target.mutations) == 1
