"""Which issuers MCP clients are sent to, and the scopes that they ask for."""

import pytest
from pydantic import ValidationError

from effectgate.identity.sign_in import offered
from tests.integration.identity.issuer import ISSUER, settings

BOTH_ROLES = {"roles": ["agent", "approver"]}


@pytest.mark.parametrize(
    "keys",
    [
        {"sign_in": False},
        {"roles": ["approver", "operator"]},
        {"issuer": "kubernetes/serviceaccount"},
        {"issuer": "https://[::"},
        {"issuer": "https://kubernetes.default.svc.cluster.local"},
        {"jwks_url": "https://api.cluster.example/openid/v1/jwks"},
        {"tenant_claim": ["kubernetes.io", "namespace"]},
        {"keep_claims": [["kubernetes.io", "pod", "name"]]},
    ],
    ids=str,
)
def test_an_issuer_that_cannot_sign_an_agent_in_is_passed_over(keys):
    entries = [settings(**keys), settings(issuer="https://people.example.com")]
    assert [each.issuer for each in offered(entries)] == ["https://people.example.com"]


def test_the_owner_can_offer_an_issuer_that_looks_like_a_cluster():
    entry = settings(jwks_url=f"{ISSUER}/openid/v1/jwks", sign_in=True)
    assert [each.issuer for each in offered([entry])] == [ISSUER]


@pytest.mark.parametrize(
    ("keys", "scopes"),
    [
        ({}, ()),
        ({"roles_claim": "groups", "role_map": {"bots": "agent"}}, ()),
        ({"roles_claim": "scp", **BOTH_ROLES}, ("agent",)),
        (
            {"roles_claim": "scope", "role_map": {"a": "agent", "b": "approver"}, **BOTH_ROLES},
            ("a",),
        ),
        ({"roles_claim": "scope", "role_map": {'a"b': "agent"}}, ()),
        ({"roles_claim": "scp", "scopes": ["api://gate/agent"]}, ("api://gate/agent",)),
        ({"roles_claim": "scp", "scopes": []}, ()),
    ],
    ids=str,
)
def test_clients_ask_for_the_listed_scopes_or_else_only_for_an_agents(keys, scopes):
    assert offered([settings(**keys)])[0].scopes == scopes


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ({"sign_in": True, "roles": ["approver"]}, "roles must list agent"),
        ({"sign_in": True, "issuer": "cluster"}, "an http or https URL"),
        ({"scopes": ["openid email"]}, "must be one scope"),
        ({"scopes": ["a\r\nb"]}, "must be one scope"),
    ],
    ids=str,
)
def test_a_setting_that_cannot_work_is_refused(keys, fault):
    with pytest.raises(ValidationError, match=fault):
        settings(**keys)
