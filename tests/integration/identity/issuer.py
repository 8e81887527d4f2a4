"""An issuer for tests: real keys and real signatures."""

import functools
import json
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from effectgate.identity import Unauthenticated
from effectgate.identity.settings import OidcSettings

ISSUER = "https://login.example.com"

GENERATORS = {
    "RS256": lambda: rsa.generate_private_key(65537, 2048),
    "PS256": lambda: rsa.generate_private_key(65537, 2048),
    "ES256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate,
}


@functools.cache
def private_key(name, algorithm):
    return GENERATORS[algorithm]()


def jwk(name="one", algorithm="ES256", **fields):
    public = private_key(name, algorithm).public_key()
    return {**jwt.get_algorithm_by_name(algorithm).to_jwk(public, True), "kid": name, **fields}


def jwks(*keys):
    return json.dumps({"keys": keys})


def claims(**overrides):
    """Valid claims; an override of None leaves that claim out."""
    valid = {"iss": ISSUER, "aud": "effectgate", "sub": "bot", "exp": int(time.time()) + 3600}
    return {name: value for name, value in {**valid, **overrides}.items() if value is not None}


def signed(key="one", algorithm="ES256", headers=None, **overrides):
    payload = json.dumps(claims(**overrides)).encode()
    headers = {"kid": key} if headers is None else headers
    return jwt.api_jws.encode(payload, private_key(key, algorithm), algorithm, headers)


def settings(**overrides):
    base = {"issuer": ISSUER, "audience": "effectgate", "tenants": ["acme"], "roles": ["agent"]}
    source = {} if "jwks_url" in overrides else {"jwks_file": "jwks.json"}
    return OidcSettings(**{**base, **source, **overrides})


async def refusal(directory, token):
    with pytest.raises(Unauthenticated) as refused:
        await directory.authenticate(token)
    return str(refused.value)
