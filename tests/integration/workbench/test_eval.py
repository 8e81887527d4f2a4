"""`effectgate policy eval`."""

import json

import jsonschema_rs
import pytest

from tests import ROOT
from tests.integration.workbench.desk import Desk

SCHEMA = ROOT / "docs" / "policy-input.schema.json"
REFUND = ("eval", "refund", "customer=cus_1", "charge=123")
AGENT = ("--subject", "support-agent")


@pytest.mark.parametrize(
    ("amount", "exit_code", "verdict", "reason"),
    [
        (500, 0, "allow", "granted: allowed by grant small"),
        (
            500_000,
            0,
            "allow with 2 approvals",
            "approval_required: grant large needs 2 approvals from finance-*",
        ),
        (
            5_000_000,
            1,
            "deny",
            "grant_not_met: grant large would allow this, with 2 approvals, if amount were a "
            "number of at least 1 and at most 1000000",
        ),
    ],
)
def test_it_names_the_deciding_grant_or_the_nearest(tiers, amount, exit_code, verdict, reason):
    result = tiers.run(*REFUND, f"amount={amount}", *AGENT)
    assert (result.exit_code, result.stdout.splitlines()[:2]) == (
        exit_code,
        [verdict, f"  {reason}"],
    )
    assert not list(tiers.folder.glob("effectgate.db*"))


@pytest.mark.parametrize(
    ("phase", "subject"),
    [(phase, AGENT) for phase in ("propose", "dispatch", "resume", "revalidate", "list")]
    + [("approve", ("--subject", "finance-lead", "--proposer", "support-agent"))],
)
def test_the_input_it_shows_follows_the_published_schema(tiers, phase, subject):
    shown = tiers.data(*REFUND, "amount=500", *subject, "--phase", phase)
    jsonschema_rs.validate(json.loads(SCHEMA.read_text()), shown["input"])
    assert (shown["input"]["phase"], shown["input"]["principal"]["subject"]) == (phase, subject[1])
    assert shown["decision"]["allow"]


def test_it_can_stand_in_for_a_caller_with_a_signed_token(tmp_path, monkeypatch):
    desk = Desk(tmp_path, monkeypatch, "on-behalf-of")
    call = (*REFUND, "amount=500", "--subject", "chat-agent")
    assert "give its tenant and roles" in desk.refusal(*call)

    call += ("--tenant", "acme", "--role", "agent", "--issuer", "https://login.example.com")
    assert desk.run(*call, "--claim", "on_behalf_of=cus_1").exit_code == 0
    other = desk.run(*call, "--claim", "on_behalf_of=cus_2")
    assert other.stdout == "deny\n  custom_denied: the token was not issued for this customer\n"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["amount"], "name=value"),
        (["amount=1", "amount=2"], "amount"),
        (["amount=9007199254740993"], "9007199254740993|integer"),
        (["amount=NaN"], "NaN|nan|amount"),
        ([], "amount"),
        (["amount=1", "--phase", "propse"], "'propose'"),
        (["amount=1", "--role", "admin"], "'approver'"),
        (["amount=1", "--at", "tomorrow"], "a time with its zone"),
        (["amount=1", "--policy", "nowhere"], "nowhere"),
        (["amount=1", "--config", "nowhere.yaml"], "nowhere.yaml"),
    ],
)
def test_a_call_that_cannot_be_tried_is_not_a_denial(tiers, words, cause):
    message = tiers.refusal(*REFUND, *AGENT, *words)
    assert any(each in message for each in cause.split("|"))


def test_an_unset_server_is_not_replaced_by_the_built_in_pack(freeze, monkeypatch):
    monkeypatch.delenv("OPA_URL", raising=False)
    freeze.edit("effectgate.yaml", "rego: policy", "server: ${env.OPA_URL}")
    assert "policy.server uses a variable that is not set" in freeze.refusal("test")
    assert freeze.run("test", "--policy", "policy").stdout == "9 passed\n"
