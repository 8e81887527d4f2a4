"""A signed token that does not hold is a 401 at every door, and proposes nothing."""

import time
from contextlib import closing

import jwt

from tests.integration.identity.issuer import ISSUER, claims, jwk, jwks, signed
from tests.support.configs import base_config, grant, refund
from tests.support.ports import Port


def test_faulty_tokens_and_unreachable_keys_let_nobody_in(gateways, target):
    with closing(Port()) as nobody_listens:
        issuer = {"audience": "effectgate", "tenants": ["acme"], "roles": ["agent"]}
        unreachable = {"jwks_url": f"http://127.0.0.1:{nobody_listens.number}/keys"}
        oidc = [
            {**issuer, "issuer": ISSUER, "jwks_file": "jwks.json"},
            {**issuer, "issuer": "down", "subject_prefix": "down:", **unreachable},
        ]
        config = base_config(oidc=oidc, grants=[grant("refund", subjects=["*"])])
        gateway = gateways(config, files={"jwks.json": jwks(jwk())})
        causes = {
            signed(exp=int(time.time()) - 1): "has expired",
            jwt.encode(claims(), None, "none"): "algorithm is not allowed",
            signed(aud="another"): "not for this audience",
            signed(iss="https://other.example.com"): "issuer is not trusted",
            signed(iss="down"): "keys are unavailable",
        }
        for token, cause in causes.items():
            caller = gateway.caller(token=token)
            for reply in caller.propose("refund", refund()), caller.request("POST", "/mcp"):
                scheme = reply.headers["WWW-Authenticate"].split()[0]
                assert (reply.status_code, scheme) == (401, "Bearer")
                assert cause in reply.json()["detail"]
    assert target.requests == []
    assert gateway.caller(token=signed()).propose("refund", refund()).status_code == 200
