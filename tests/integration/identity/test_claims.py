from dataclasses import replace

import pytest
from pydantic import ValidationError

from effectgate.identity import Directory, InvalidIdentity
from effectgate.identity.settings import PrincipalSettings
from tests.integration.identity.issuer import jwk, jwks, refusal, settings, signed

pytestmark = pytest.mark.anyio

CLUSTER = "https://kubernetes.default.svc.cluster.local"
SERVICE_ACCOUNT = {
    "iss": CLUSTER,
    "aud": ["effectgate"],
    "sub": "system:serviceaccount:acme:support-agent",
    "iat": 1_700_000_000,
    "nbf": 1_700_000_000,
    "jti": "0f6d0b1e-58a4-4d0a-9a4e-2f3c1c7a9b10",
    "kubernetes.io": {
        "namespace": "acme",
        "node": {"name": "node-1", "uid": "1"},
        "pod": {"name": "support-agent-7d9f", "uid": "2"},
        "serviceaccount": {"name": "support-agent", "uid": "3"},
    },
}
BOT = PrincipalSettings(subject="bot", tenant="globex", roles=["agent"], token_sha256="a" * 64)


async def test_kubernetes_service_account_keeps_only_the_claims_in_use(trusting, jwks_file):
    jwks_file.write_text(jwks(jwk(algorithm="RS256", use="sig", alg="RS256")))
    directory = trusting(
        issuer=CLUSTER,
        tenants=["acme", "globex"],
        tenant_claim=["kubernetes.io", "namespace"],
        keep_claims=[["kubernetes.io", "pod", "name"], "absent"],
    )
    principal = await directory.authenticate(signed(algorithm="RS256", **SERVICE_ACCOUNT))
    assert (principal.subject, principal.tenant) == (SERVICE_ACCOUNT["sub"], "acme")
    assert principal.claims == {
        "sub": SERVICE_ACCOUNT["sub"],
        "kubernetes.io": {"namespace": "acme", "pod": {"name": "support-agent-7d9f"}},
    }
    assert directory.current(principal) == principal


async def test_dotted_name_is_one_claim_and_says_how_to_nest(trusting):
    directory = trusting(roles_claim="realm.roles")
    assert (await directory.authenticate(signed(**{"realm.roles": "agent"}))).roles == {"agent"}
    assert "as a list" in await refusal(directory, signed(realm={"roles": ["agent"]}))


@pytest.mark.parametrize("tenant", ["globex", "*", "ACME", "", ["acme"], None])
async def test_issuer_cannot_name_a_tenant_beyond_its_own(trusting, tenant):
    assert await refusal(trusting(tenant_claim="org", roles=["operator"]), signed(org=tenant))


@pytest.mark.parametrize(
    ("claim", "value", "role_map", "roles"),
    [
        ("roles", ["agent", "operator", 7], None, {"agent"}),
        ("roles", ["operator"], None, None),
        ("roles", {"agent": False}, None, None),
        ("roles", "not approver", None, None),
        ("scope", "openid agent approver", None, {"agent", "approver"}),
        ("groups", ["Finance Leads", "agent"], {"Finance Leads": "approver"}, {"approver"}),
        ("groups", ["agent"], {}, None),
    ],
)
async def test_claim_picks_only_among_the_issuers_roles(trusting, claim, value, role_map, roles):
    directory = trusting(roles=["agent", "approver"], roles_claim=claim, role_map=role_map)
    token = signed(**{claim: value})
    if roles is None:
        assert "role" in await refusal(directory, token)
    else:
        assert (await directory.authenticate(token)).roles == roles


async def test_fleet_wide_token_is_never_an_agent(trusting):
    directory = trusting(tenants=["acme", "*"], tenant_claim="org", roles=["agent", "operator"])
    assert (await directory.authenticate(signed(org="*"))).roles == {"operator"}


async def test_issuer_cannot_name_a_static_or_another_issuers_subject(trusting):
    directory = trusting(settings(issuer="ci", subject_prefix="ci:"), principals=[BOT])
    for subject in "bot", "ci:bot":
        assert "may name" in await refusal(directory, signed(sub=subject))
    assert (await directory.authenticate(signed(iss="ci"))).subject == "ci:bot"


async def test_unverified_email_names_nobody(trusting):
    directory, email = trusting(subject_claim="email"), "lead@example.com"
    assert "not verified" in await refusal(directory, signed(email=email, email_verified=False))
    assert (await directory.authenticate(signed(email=email, email_verified=True))).subject == email


@pytest.mark.parametrize("proof", [None, False, "false", "False", 1, "yes", [True]])
@pytest.mark.parametrize(
    "use",
    [
        {"subject_claim": "email"},
        {"subject_claim": ["email"]},
        {"tenant_claim": "email", "tenants": ["lead@example.com"]},
        {"roles_claim": "email", "role_map": {"lead@example.com": "agent"}},
    ],
)
async def test_email_gives_no_authority_without_proof_or_the_owners_word(trusting, use, proof):
    email = {"email": "lead@example.com"}
    token = signed(**email, **({} if proof is None else {"email_verified": proof}))
    assert "not verified" in await refusal(trusting(**use), token)
    assert await trusting(**use).authenticate(signed(**email, email_verified="true"))
    assert await trusting().authenticate(token)

    vouched = trusting(**use, verified_claims=["email"])
    if proof is None:
        assert await vouched.authenticate(token)
    else:
        assert "not verified" in await refusal(vouched, token)


@pytest.mark.parametrize("claim", ["https://example.com/email", "mail", "phone_number"])
async def test_proof_of_one_address_does_not_cover_another(trusting, claim):
    directory, own = trusting(subject_claim=claim), {claim: "lead"}
    assert "not verified" in await refusal(directory, signed(**own, email="x", email_verified=True))
    assert await directory.authenticate(signed(**own, **{f"{claim}_verified": True}))


@pytest.mark.parametrize("key", ["subject_claim", "tenant_claim", "roles_claim"])
@pytest.mark.parametrize("claim", ["preferred_username", "upn", "unique_name", "name"])
def test_name_that_a_user_may_change_needs_the_owners_word(key, claim):
    with pytest.raises(ValueError, match="verified_claims"):
        settings(**{key: claim})
    assert settings(**{key: claim}, verified_claims=[claim])
    assert settings(**{key: ["kubernetes.io", "serviceaccount", "name"]})


@pytest.mark.parametrize("value", [2**60, float("nan"), "\ud800"])
async def test_claim_that_the_journal_would_alter_is_refused_only_if_kept(trusting, value):
    assert "recorded" in await refusal(trusting(keep_claims=["extra"]), signed(extra=value))
    assert (await trusting().authenticate(signed(extra=value))).claims == {"sub": "bot"}


async def test_recorded_principal_is_mapped_again_under_todays_settings(trusting, tmp_path):
    both = {"roles": ["agent", "approver"], "roles_claim": "roles"}
    fresh = await trusting(**both).authenticate(signed(roles=["agent", "approver"]))
    recorded = replace(fresh, expires_ms=1)
    assert trusting(**both).current(recorded) == recorded
    assert trusting(roles_claim="roles").current(recorded) == replace(recorded, roles={"agent"})
    for change in (
        {"issuer": "another"},
        {"tenants": ["globex"]},
        {"subject_prefix": "sso:"},
        {"roles_claim": "groups"},
        {"roles": ["auditor"]},
        {"principals": [BOT]},
    ):
        assert trusting(**both | change).current(recorded) is None, change
    namesake = BOT.model_copy(update={"tenant": "acme"})
    assert Directory([namesake], [], env={}, folder=tmp_path).current(recorded) is None


@pytest.mark.parametrize(
    ("second", "cause"),
    [({"subject_prefix": "x:"}, "listed twice"), ({"issuer": "ci"}, "subject_prefix of its own")],
)
def test_issuers_that_could_be_confused_are_an_error(trusting, second, cause):
    with pytest.raises(InvalidIdentity, match=cause) as invalid:
        trusting(settings(**second))
    assert invalid.value.location == ("oidc", 1, "issuer")


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"algorithms": ["HS256"]}, "RS256"),
        ({"algorithms": ["none"]}, "RS256"),
        ({"jwks_file": None}, "exactly one of"),
        ({"jwks_url": "http://login.example.com/keys"}, "must be https"),
        ({"jwks_url": "https://me:pw@login.example.com/"}, "cannot hold credentials"),
        ({"jwks_url": "login.example.com/keys"}, "must be a URL"),
        ({"ca_file": "ca.pem"}, "for fetching jwks_url"),
        ({"jwks_max_age": "30d"}, "between 10s and 24h"),
        ({"tenants": ["a", "b"]}, "need a tenant_claim"),
        ({"tenants": ["*"]}, "role agent cannot"),
        ({"role_map": {"staff": "agent"}}, "needs a roles_claim"),
        ({"roles_claim": "groups", "role_map": {"sre": "operator"}}, "roles does not list"),
    ],
)
def test_unsafe_issuer_settings_name_their_fault(overrides, cause):
    with pytest.raises(ValidationError, match=cause):
        settings(**overrides)
