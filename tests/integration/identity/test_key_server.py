"""Keys fetched from a real server, which runs on the test's own event loop.

A fetch that blocked that loop could never be answered, so every test here also shows it does not.
"""

import asyncio
import contextlib
import ssl

import pytest
import trustme
from aiohttp import web

from effectgate.identity import jwks as fetching
from tests.integration.identity.issuer import jwk, jwks, refusal, signed
from tests.support.ports import Port

pytestmark = pytest.mark.anyio


class Provider:
    def __init__(self):
        self.reply = {"text": jwks(jwk())}
        self.bearers = []
        self.asked = asyncio.Event()
        self.may_answer = asyncio.Event()
        self.may_answer.set()

    async def answer(self, request):
        self.bearers.append(request.headers.get("Authorization"))
        self.asked.set()
        await self.may_answer.wait()
        return web.Response(**self.reply)

    @contextlib.asynccontextmanager
    async def serving(self, tls=None):
        runner = web.ServerRunner(web.Server(self.answer))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}/keys"
        try:
            yield self
        finally:
            self.may_answer.set()
            await runner.cleanup()


@pytest.fixture
async def provider():
    async with Provider().serving() as provider:
        yield provider


@pytest.fixture(autouse=True)
def advance(monkeypatch):
    """Time stands still for the key cache until a test moves it on by some seconds."""
    steps = []
    monkeypatch.setattr(fetching, "monotonic", lambda: sum(steps))
    monkeypatch.setattr(fetching, "FETCH_TIMEOUT_S", 30)
    return steps.append


async def test_many_first_callers_share_one_fetch(trusting, provider):
    directory = trusting(jwks_url=provider.url)
    tokens = [signed(sub=f"bot-{number}") for number in range(20)]
    principals = await asyncio.gather(*map(directory.authenticate, tokens))
    assert (len(set(principals)), len(provider.bearers)) == (20, 1)


async def test_caller_who_hangs_up_does_not_end_the_fetch_for_others(trusting, provider):
    directory = trusting(jwks_url=provider.url)
    provider.may_answer.clear()
    leaving, staying = (asyncio.create_task(directory.authenticate(signed())) for _ in range(2))
    await provider.asked.wait()
    leaving.cancel()
    provider.may_answer.set()
    assert (await staying).subject == "bot"


async def test_new_key_is_fetched_and_the_withdrawn_one_stops_working(trusting, provider, advance):
    directory, old = trusting(jwks_url=provider.url), signed()
    await directory.authenticate(old)
    provider.reply = {"text": jwks(jwk("two"))}
    advance(1)
    assert (await directory.authenticate(signed("two"))).subject == "bot"
    assert "not signed" in await refusal(directory, old)


@pytest.mark.parametrize("status", [200, 500])
async def test_unknown_keys_cause_one_fetch_a_second(trusting, provider, advance, status):
    directory = trusting(jwks_url=provider.url)
    provider.reply["status"] = status
    for _ in range(2):
        for number in range(10):
            await refusal(directory, signed("two", headers={"kid": str(number)}))
        advance(1)
    assert len(provider.bearers) == 2


async def test_renewal_keeps_nobody_waiting(trusting, provider, advance):
    directory, token = trusting(jwks_url=provider.url), signed()
    await directory.authenticate(token)
    provider.asked.clear()
    provider.may_answer.clear()
    provider.reply = {"text": jwks()}
    advance(300)
    await directory.authenticate(token)
    await provider.asked.wait()
    assert (await directory.authenticate(signed(sub="other"))).subject == "other"
    provider.may_answer.set()
    await refusal(directory, signed("two"))  # returns once the renewal has ended
    assert "keys are unavailable" in await refusal(directory, token)


async def test_outage_is_ridden_out_only_until_the_keys_are_too_old(trusting, provider, advance):
    directory, token = trusting(jwks_url=provider.url, jwks_max_age="1m"), signed()
    await directory.authenticate(token)
    provider.reply["status"] = 503
    advance(59)
    await refusal(directory, signed("two"))
    assert (await directory.authenticate(token)).subject == "bot"
    advance(1)
    assert "keys are unavailable" in await refusal(directory, token)
    provider.reply["status"] = 200
    advance(1)
    assert (await directory.authenticate(token)).subject == "bot"


@pytest.mark.parametrize(
    ("reply", "logged"),
    [
        ({"status": 302, "headers": {"Location": "/elsewhere"}}, "answered 302"),
        ({"text": "<html>"}, "is not JSON"),
        ({"text": "[" * 100_000}, "is not JSON"),
        ({"text": '{"keys": {}}'}, "is not a JWKS"),
        ({"text": jwks(*[jwk()] * 101)}, "more than 100 keys"),
        ({"text": jwks(jwk()) + " " * 300_000}, "is larger than"),
        ({"body": b"\xff"}, "utf-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_bad_answer_lets_nobody_in_and_is_logged(trusting, provider, caplog, reply, logged):
    provider.reply = reply
    assert "keys are unavailable" in await refusal(trusting(jwks_url=provider.url), signed())
    assert logged in caplog.text
    assert len(provider.bearers) == 1


async def test_silent_server_lets_nobody_in(trusting, provider, monkeypatch, caplog):
    monkeypatch.setattr(fetching, "FETCH_TIMEOUT_S", 0.2)
    provider.may_answer.clear()
    assert "keys are unavailable" in await refusal(trusting(jwks_url=provider.url), signed())
    assert "Timeout" in caplog.text


async def test_unreachable_server_lets_nobody_in(trusting):
    with contextlib.closing(Port()) as port:
        directory = trusting(jwks_url=f"http://127.0.0.1:{port.number}/keys")
        assert "keys are unavailable" in await refusal(directory, signed())


async def test_cluster_is_asked_over_its_own_ca_with_the_current_token(trusting, tmp_path, advance):
    (tmp_path / "token").write_text("first\n")
    async with Provider().serving(privately_certified(tmp_path / "ca.crt")) as cluster:
        suspicious = trusting(jwks_url=cluster.url, token_file="token")
        assert "keys are unavailable" in await refusal(suspicious, signed())
        directory = trusting(jwks_url=cluster.url, token_file="token", ca_file="ca.crt")
        await directory.authenticate(signed())
        (tmp_path / "token").write_text("second\n")
        advance(600)
        await directory.authenticate(signed())
    assert cluster.bearers == ["Bearer first", "Bearer second"]
    assert directory.secrets() == {"second"}


def privately_certified(ca_file):
    """Write a new authority's certificate, and return a loopback server's context under it."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.cert_pem.write_to_path(ca_file)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context
