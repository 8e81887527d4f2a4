import hmac
import json
import time
from types import SimpleNamespace

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from hypothesis import HealthCheck, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from jwt.utils import base64url_encode

from effectgate.identity import Directory, InvalidIdentity, Principal, Unauthenticated, oidc
from tests.integration.identity.issuer import (
    ISSUER,
    claims,
    jwk,
    jwks,
    private_key,
    refusal,
    settings,
    signed,
)

pytestmark = pytest.mark.anyio


def assembled(header, payload, sign=lambda text: b""):
    text = b".".join(base64url_encode(json.dumps(part).encode()) for part in (header, payload))
    return (text + b"." + base64url_encode(sign(text))).decode()


@pytest.mark.parametrize("algorithm", ["RS256", "PS256", "ES256", "EdDSA"])
async def test_valid_token_becomes_a_principal(trusting, jwks_file, algorithm):
    jwks_file.write_text(jwks(jwk(algorithm=algorithm)))
    token = signed(algorithm=algorithm, exp=4_000_000_000, aud=["other", "effectgate"])
    assert await trusting(algorithms=[algorithm]).authenticate(token) == Principal(
        "bot", "acme", frozenset({"agent"}), ISSUER, {"sub": "bot"}, 4_000_000_000_000
    )


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"exp": 1}, "has expired"),
        ({"exp": None}, "no valid expiry"),
        ({"exp": "4000000000"}, "no valid expiry"),
        ({"exp": float("nan")}, "no valid expiry"),
        ({"exp": float("inf")}, "no valid expiry"),
        ({"nbf": 4_000_000_000}, "not valid yet"),
        ({"aud": "effectgate-staging"}, "audience"),
        ({"aud": None}, "audience"),
        ({"iss": ISSUER + "/"}, "issuer is not trusted"),
        ({"iss": [ISSUER]}, "issuer is not trusted"),
        ({"iss": None}, "issuer is not trusted"),
        ({"sub": None}, "lacks the claim sub"),
        ({"sub": 7}, "malformed claim"),
        ({"sub": "bot\x1b[2J"}, "not plain text"),
        ({"key": "two"}, "not signed"),
        ({"key": "two", "headers": {"kid": "one"}}, "not signed"),
        ({"key": "two", "headers": {"jwk": jwk("two")}}, "not signed"),
        ({"algorithm": "EdDSA"}, "algorithm is not allowed"),
        ({"padding": "x" * 20_000}, "malformed"),
    ],
)
async def test_faulty_token_is_refused_with_its_cause(trusting, overrides, cause):
    assert cause in await refusal(trusting(), signed(**overrides))


async def test_fast_issuer_clock_is_tolerated_and_late_expiry_is_not(trusting):
    soon = time.time() + 10
    assert (await trusting().authenticate(signed(iat=soon, nbf=soon))).subject == "bot"
    assert "has expired" in await refusal(trusting(), signed(exp=time.time() - 0.5))


@pytest.mark.parametrize("algorithm", ["none", "None", "ES256", None, ["ES256"]])
async def test_unsigned_token_is_refused(trusting, algorithm):
    assert await refusal(trusting(), assembled({"alg": algorithm, "kid": "one"}, claims()))


async def test_changed_claims_are_refused(trusting):
    signature = signed().rpartition(".")[2]
    altered = signed(sub="boss").rpartition(".")[0]
    assert "not signed" in await refusal(trusting(), f"{altered}.{signature}")


@pytest.mark.parametrize("claimed", ["HS256", "RS256"])
async def test_public_key_does_not_work_as_a_shared_secret(trusting, jwks_file, claimed):
    pem = private_key("one", "RS256").public_key()
    pem = pem.public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    shared = {"kty": "oct", "kid": "one", "k": base64url_encode(pem).decode()}
    jwks_file.write_text(jwks(shared, jwk(algorithm="RS256")))
    token = assembled(
        {"alg": claimed, "kid": "one"}, claims(), lambda text: hmac.digest(pem, text, "sha256")
    )
    assert await refusal(trusting(), token)


@pytest.mark.parametrize("limit", [{"use": "enc"}, {"alg": "ES384"}, {"d": "AA"}])
async def test_key_not_meant_for_this_signature_is_not_used(trusting, jwks_file, limit):
    jwks_file.write_text(jwks(jwk(**limit), jwk("two")))
    assert "not signed" in await refusal(trusting(), signed())


def test_short_rsa_key_is_not_usable(trusting, jwks_file):
    short = rsa.generate_private_key(65537, 1024).public_key()
    jwks_file.write_text(jwks(jwt.get_algorithm_by_name("RS256").to_jwk(short, True)))
    with pytest.raises(InvalidIdentity, match="no usable public key"):
        trusting()


async def test_token_without_a_key_id_is_tried_against_each_key(trusting, jwks_file):
    jwks_file.write_text("\ufeff" + jwks("junk", {"kty": "RSA", "n": 1}, jwk("two"), jwk()))
    assert (await trusting().authenticate(signed(headers={}))).subject == "bot"


async def test_one_issuers_key_does_not_sign_for_another(trusting, tmp_path):
    (tmp_path / "other.json").write_text(jwks(jwk("two")))
    other = settings(issuer="other", jwks_file="other.json", subject_prefix="other:")
    assert "not signed" in await refusal(trusting(other), signed("two"))


async def test_remembered_token_still_expires(trusting, monkeypatch):
    directory, token = trusting(), signed(exp=4_000_000_000)
    assert await directory.authenticate(token) is await directory.authenticate(token)
    monkeypatch.setattr(oidc, "time", SimpleNamespace(time=lambda: 4_000_000_000))
    assert "has expired" in await refusal(directory, token)


async def test_only_so_many_tokens_are_remembered(trusting, monkeypatch):
    monkeypatch.setattr(oidc, "MAX_REMEMBERED", 2)
    directory, tokens = trusting(), [signed(jti=str(number)) for number in range(3)]
    first = [await directory.authenticate(token) for token in tokens]
    assert await directory.authenticate(tokens[2]) is first[2]
    assert await directory.authenticate(tokens[0]) is not first[0]


async def test_key_file_rotates_at_once_and_its_loss_lets_nobody_in(trusting, jwks_file):
    directory, old, new = trusting(), signed(), signed("two")
    await directory.authenticate(old)
    jwks_file.write_text(jwks(jwk("two")))
    assert "not signed" in await refusal(directory, old)
    await directory.authenticate(new)
    jwks_file.unlink()
    assert "keys are unavailable" in await refusal(directory, new)


@pytest.mark.parametrize(
    ("key", "overrides"),
    [
        ("jwks_file", {}),
        ("ca_file", {"jwks_url": "https://127.0.0.1/keys"}),
        ("token_file", {"jwks_url": "https://127.0.0.1/keys"}),
    ],
)
def test_mistyped_path_is_found_at_load(tmp_path, key, overrides):
    issuers = [settings(**overrides, **{key: "typo"})]
    with pytest.raises(InvalidIdentity, match="typo cannot be read") as invalid:
        Directory([], issuers, env={}, folder=tmp_path)
    assert invalid.value.location == ("oidc", 0, key)
    Directory([], issuers, env={}, folder=tmp_path, need_secrets=False)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=3,
)


def changes(*names):
    return st.dictionaries(st.sampled_from(names), JSON, max_size=2)


@hypothesis_settings(suppress_health_check=list(HealthCheck))
@given(
    header=changes("alg", "kid", "crit", "b64", "typ"),
    payload=changes("iss", "aud", "sub", "exp", "nbf", "iat", "jti", "roles", "extra"),
    key=changes("kty", "crv", "x", "y", "n", "e", "alg", "use", "kid"),
)
async def test_no_token_or_key_raises_anything_but_a_refusal(
    trusting, jwks_file, header, payload, key
):
    jwks_file.write_text(jwks(jwk(**key), jwk(algorithm="RS256") | key, jwk()))
    directory = trusting(roles_claim="roles", keep_claims=["extra"])
    token = assembled(
        {"alg": "ES256", "kid": "one", **header},
        {**claims(roles="agent"), **payload},
        lambda text: jwt.get_algorithm_by_name("ES256").sign(text, private_key("one", "ES256")),
    )
    try:
        principal = await directory.authenticate(token)
    except Unauthenticated as refused:
        assert header or payload
        assert str(refused).isascii()
    else:
        recorded = json.dumps(principal.claims, allow_nan=False, ensure_ascii=False).encode()
        assert json.loads(recorded) == principal.claims
