"""A token that expires ends its streams of notifications, and not the calls that it made."""

import asyncio
from types import SimpleNamespace

import pytest
from starlette.requests import Request

from effectgate.identity import Directory
from effectgate.mcp.exchange import Credential
from tests.integration.identity.issuer import jwk, jwks, settings, signed


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("is_stream", "claims", "is_good"),
    [(True, {}, True), (True, {"exp": 1}, False), (False, {"exp": 1}, True)],
)
async def test_only_a_stream_minds_expiry(tmp_path, is_stream, claims, is_good):
    (tmp_path / "jwks.json").write_text(jwks(jwk()))
    directory = Directory([], [settings()], env={}, folder=tmp_path)
    setup = SimpleNamespace(config=SimpleNamespace(directory=directory), acts_for_users=False)
    user = SimpleNamespace(caller=await directory.authenticate(signed()))
    headers = [(b"authorization", f"Bearer {signed(**claims)}".encode())]
    request = Request({"type": "http", "headers": headers, "user": user})
    credential = Credential(SimpleNamespace(setup=setup), request)
    credential.minds_expiry, credential.gone = is_stream, asyncio.Future()
    assert (await credential.is_good(), credential.gone.done()) == (is_good, not is_good)
