"""What `check` claims of a tool is no more than its configuration gives."""

import pytest
from typer.testing import CliRunner

from effectgate.cli import app
from effectgate.config.checks.guarantees import guarantees
from tests.support.configs import principal
from tests.unit.config.conftest import ENV, LOOK, PROBE, REFUNDS, with_tool

LOOKUP = {"call": LOOK, "applied_when": "response.status == 200"}
ABSENCE = {**LOOKUP, "absent_when": "response.status == 404", "absent_after": "5m"}
HALT_AFTER = {"validation_failures": 2, "per": "1h"}
AUDITOR = ["auditor"]
ISSUER = {
    "issuer": "https://login.test",
    "audience": "effectgate",
    "jwks_url": "http://127.0.0.1:1/keys",
    "tenants": ["*"],
    "roles": ["operator", "auditor"],
}


@pytest.mark.parametrize(
    ("keys", "resend", "said"),
    [
        ({}, "never", "never sent again; handed to an operator"),
        ({"resend": "always"}, "always", "declares that harmless"),
        ({"resend": {"within": "1h"}}, "within", "under the same key for 1h"),
        ({"reconcile": LOOKUP}, "never", "looked up; if not found, never sent again"),
        ({"reconcile": ABSENCE}, "once_absent", "absent for 5m"),
    ],
)
def test_the_fate_of_a_lost_reply_is_told(load, keys, resend, said):
    (tool,) = guarantees(load(with_tool(**keys)))
    (step,) = tool.steps

    assert (step.resend, step.lookup, tool.verifiable) == (resend, "reconcile" in keys, False)
    assert said in step.after_lost_reply


@pytest.mark.parametrize(
    ("reader", "separate"),
    [
        ({"headers": {"Authorization": "Bearer writer-key-ro"}}, True),
        ({"token_file": "effectgate.yaml"}, True),
        ({"url": "http://me:reader-key@127.0.0.1:1"}, True),
        ({"headers": {"Authorization": "Bearer writer-key", "Accept": "text/plain"}}, False),
        ({"headers": {"X-Api-Key": "writer-key"}}, False),
        ({"headers": {"Accept": "text/plain"}}, False),
    ],
)
def test_a_credential_is_separate_only_if_it_differs(load, reader, separate):
    url = "http://127.0.0.1:1"
    writer = {"url": url, "headers": {"Authorization": "Bearer writer-key"}}
    targets = {"api": {"http": writer}, "other": {"http": {"url": url, **reader}}}

    (tool,) = guarantees(load(with_tool({"targets": targets}, validation={"probes": [PROBE]})))

    assert (tool.verifiable, tool.separate_credential) == (True, separate)


def test_two_variables_are_separate_credentials_only_once_their_values_are_seen(load):
    def separate(env, **options):
        return guarantees(load(REFUNDS, env, **options))[0].separate_credential

    assert separate(ENV) is True
    assert separate({**ENV, "PAYMENTS_READ_KEY": ENV["PAYMENTS_KEY"]}) is False
    assert separate({}, need_secrets=False) is None
    assert separate({"PAYMENTS_URL": ENV["PAYMENTS_URL"]}, need_secrets=False) is None


@pytest.mark.parametrize(
    ("service", "keys", "said"),
    [
        ({}, {}, ["once 5 in a row have failed; recovery is tested with one real call"]),
        ({"breaker": {"failures": 2}}, {"reconcile": LOOKUP}, ["once 2 in a row", "with a read"]),
        ({"breaker": "none"}, {}, ["no circuit breaker"]),
        ({"pace": {"count": 3, "per": "1s"}}, {}, ["at most 3 requests in 1s"]),
        ({"halt_after": HALT_AFTER}, {}, ["2 failed validations in 1h; this tool has no probes"]),
        ({}, {"retry_when": "response.status == 503"}, ["retried, when response.status == 503"]),
    ],
)
def test_check_says_what_happens_in_an_outage(load, service, keys, said):
    load(with_tool({"services": {"s": service}}, service="s", **keys))

    printed = CliRunner().invoke(app, ["check", "--config", str(load.path)]).output

    assert [each for each in said if each not in printed] == [], printed


@pytest.mark.parametrize("key", ["rejected_when", "retry_when"])
def test_taking_every_error_as_proof_gets_a_warning(load, key):
    server = {"targets": {"api": {"mcp": {"url": "http://127.0.0.1:1"}}}}
    call = {"target": "api", "tool": "pay"}

    (warning,) = load(with_tool(server, call=call, **{key: "response.is_error"})).warnings

    assert f"`{key}: response.is_error` takes every error" in warning.cause


@pytest.mark.parametrize(
    ("callers", "can_lift"),
    [
        ({"principals": [principal("a", "*", ["operator"])]}, True),
        (
            {"principals": [principal("a", "acme", ["operator"]), principal("b", "*", AUDITOR)]},
            False,
        ),
        ({"oidc": [ISSUER]}, True),
        ({"oidc": [{**ISSUER, "tenants": ["acme"]}]}, False),
        ({"oidc": [{**ISSUER, "roles": AUDITOR}]}, False),
        ({"oidc": [{**ISSUER, "roles_claim": "groups", "role_map": {"g": "auditor"}}]}, False),
    ],
)
def test_a_halt_after_that_nobody_could_lift_gets_a_warning(load, callers, can_lift):
    sections = {"services": {"s": {"halt_after": HALT_AFTER}}, **callers}

    warned = [each.cause for each in load(with_tool(sections, service="s")).warnings]

    assert any('operator of tenant "*"' in each for each in warned) is not can_lift
