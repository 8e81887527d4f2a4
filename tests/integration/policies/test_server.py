"""The server engine, against a real OPA."""

import asyncio
import ipaddress
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from effectgate_adapters.credentials import TokenFile
from effectgate_policies import InvalidPolicy, PolicyUnavailable
from effectgate_policies.build.bundle import pack_bundle
from effectgate_policies.loading import build_bundle
from tests.integration.policies.inputs import policy_input
from tests.support.opa import OpaServer
from tests.support.waiting import PATIENCE_S

pytestmark = pytest.mark.anyio

PATIENT = {"timeout_ms": 30_000}


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    rego = """package effectgate
decision := input.manifest.arguments.answer
decision := "private" if input.manifest.arguments.conflict
"""
    with OpaServer(tmp_path_factory.mktemp("echo"), rego=rego) as server:
        yield server


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ({}, "undefined"),
        ({"answer": {}}, "missing required field `allow`"),
        ({"answer": {"alow": True}}, "unknown field `alow`"),
        ({"answer": {"allow": "false"}}, r"Expected `bool`, got `str`"),
        ({"answer": {"allow": 1}}, r"Expected `bool`, got `int`"),
        ({"answer": True}, r"Expected `object`, got `bool`"),
        ({"answer": None}, r"got `null`"),
        ({"answer": {"allow": True, "approval_required": 2}}, "unknown field `approval_required`"),
        *[
            ({"answer": {"allow": True, "approvals_required": count}}, r"\$\.approvals_required")
            for count in ("1", True, None, -1, 0.5, 1e99)
        ],
        ({"answer": {"allow": True, "reasons": ["fine"]}}, r"\$\.reasons\[0\]"),
        ({"answer": 1, "conflict": True}, r"500: eval_conflict_error at policy\.rego:\d$"),
    ],
)
async def test_anything_but_a_decision_names_the_fault(opened, echo, arguments, fault):
    policy = await opened(server=echo.url, **PATIENT)
    with pytest.raises(PolicyUnavailable, match=fault):
        await policy.decide(policy_input(arguments))


async def test_allow_alone_is_a_decision_and_a_denial_always_has_a_reason(opened, echo):
    policy = await opened(server=echo.url, **PATIENT)
    allowed = await policy.decide(policy_input({"answer": {"allow": True}}))
    denied = await policy.decide(policy_input({"answer": {"allow": False}}))
    assert (allowed.allow, allowed.approvals_required, allowed.revision) == (True, 0, "unversioned")
    assert not denied.allow
    assert "gave no reason" in denied.reasons[0].message


async def test_an_outage_refuses_and_a_return_needs_no_reload(opened, tmp_path):
    with OpaServer(tmp_path) as opa:
        opa.kill()
        policy = await opened(server=opa.url, **PATIENT)
        with pytest.raises(PolicyUnavailable, match="cannot be reached"):
            await policy.decide(policy_input())
        opa.start()
        assert (await policy.decide(policy_input())).allow
        opa.freeze()
        with pytest.raises(PolicyUnavailable, match="did not answer within 50 ms"):
            await (await opened(server=opa.url, timeout_ms=50)).decide(policy_input())


async def test_the_token_is_sent_and_read_again_when_it_rotates(opened, tmp_path):
    token_file = tmp_path / "token"
    token_file.write_text("outdated\n")
    with OpaServer(tmp_path, token="s3cret") as opa:
        policy = await opened(server=opa.url, read_token=TokenFile(token_file).token, **PATIENT)
        with pytest.raises(PolicyUnavailable, match="HTTP 401") as refusal:
            await policy.decide(policy_input())
        assert "outdated" not in str(refusal.value)
        token_file.write_bytes("s3cret\r\n".encode("utf-8-sig"))
        assert (await policy.decide(policy_input())).allow
        fixed = await opened(server=opa.url, token="s3cret", **PATIENT)
        assert (await fixed.decide(policy_input())).allow


def self_signed(folder):
    key = ec.generate_private_key(ec.SECP256R1())
    name, now = x509.Name.from_rfc4514_string("CN=opa"), datetime.now(UTC)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    day = timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(loopback, critical=False).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / "cert").write_bytes(certificate.public_bytes(pem))
    (folder / "key").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    return folder / "cert", folder / "key"


async def test_a_private_ca_is_trusted_only_when_named(opened, tmp_path):
    tls = self_signed(tmp_path)
    with OpaServer(tmp_path, tls=tls) as opa:
        trusting = await opened(server=opa.url, ca_file=tls[0], **PATIENT)
        assert (await trusting.decide(policy_input())).allow
        with pytest.raises(PolicyUnavailable, match="TLS handshake"):
            await (await opened(server=opa.url, **PATIENT)).decide(policy_input())


@pytest.mark.parametrize(
    "source",
    [
        {"server": "127.0.0.1:8181"},
        {"server": "http://user:s3cret@127.0.0.1"},
        {"server": "http://127.0.0.1:s3cret"},
        {"server": "http://127.0.0.1", "token": "s3cret\nX: y"},
    ],
)
async def test_an_unusable_address_or_token_is_refused_without_being_quoted(opened, source):
    with pytest.raises(InvalidPolicy) as refusal:
        await opened(**source)
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize("reply", ["502", "307", "page", "list", "bad json", "hang up"])
async def test_whatever_else_answers_is_asked_once_and_never_believed(opened, reply):
    paths = []

    async def answer(request):
        paths.append(request.path)
        if reply == "hang up":
            request.transport.abort()
        if reply.isdigit():
            allow = {"result": {"allow": True}}
            return web.json_response(allow, status=int(reply), headers={"Location": "/other"})
        text = {"list": "[]", "bad json": "{"}.get(reply)
        return web.json_response(text=text) if text else web.Response(text="<html>")

    async with RawTestServer(answer) as proxy:
        policy = await opened(server=str(proxy.make_url("/opa/")), **PATIENT)
        with pytest.raises(PolicyUnavailable, match="the policy server"):
            await policy.decide(policy_input())
    assert paths == ["/opa/v1/data/effectgate/decision"]


async def until(policy, wanted):
    """Asks until the revision that decides, or the fault, has `wanted` in it."""
    async with asyncio.timeout(PATIENCE_S):
        while True:
            try:
                seen = (await policy.decide(policy_input())).revision
            except PolicyUnavailable as error:
                seen = str(error)
            if wanted in seen:
                return
            await asyncio.sleep(0.05)


async def test_a_bundle_that_cannot_be_refreshed_goes_stale_and_recovers(opened, tmp_path):
    published = {"name": "first", "content": build_bundle(None, "first").content}
    unchanged = []

    async def serve(request):
        if published["content"] is None:
            return web.Response(status=503)
        if request.headers.get("If-None-Match") == published["name"]:
            unchanged.append(published["name"])
            return web.Response(status=304, headers={"ETag": published["name"]})
        return web.Response(body=published["content"], headers={"ETag": published["name"]})

    async with RawTestServer(serve) as store:
        polling = {"min_delay_seconds": 1, "max_delay_seconds": 1}
        config = {
            "services": {"store": {"url": str(store.make_url(""))}},
            "bundles": {"rules": {"service": "store", "polling": polling}},
            "status": {"prometheus": True},
        }
        opa = OpaServer(tmp_path, config=config, token="s3cret")
        try:
            await asyncio.to_thread(opa.start)
            server = {"server": opa.url, "token": "s3cret", **PATIENT}
            limited = await opened(max_bundle_age_ms=1200, **server)
            unlimited = await opened(**server)
            async with asyncio.timeout(PATIENCE_S):
                while len(unchanged) < 2:
                    await asyncio.sleep(0.05)
            await until(limited, "first")  # older than the limit, but confirmed since

            published.update(name="broken", content=pack_bundle({"a.rego": b"package a\nb := c"}))
            await until(limited, "bundle rules is stale")
            assert (await unlimited.decide(policy_input())).revision == "first"

            published.update(name="first", content=build_bundle(None, "first").content)
            await until(limited, "first")  # rolled back, so OPA has nothing to activate

            published.update(name="second", content=build_bundle(None, "second").content)
            await until(limited, "second")

            published.update(content=None)
            await until(limited, "bundle rules is stale")
        finally:
            opa.close()


async def test_an_age_limit_that_cannot_be_checked_refuses(opened, echo, tmp_path):
    limited = {"max_bundle_age_ms": 60_000, **PATIENT}
    policy = await opened(server=echo.url, **limited)
    with pytest.raises(PolicyUnavailable, match="has loaded none"):
        await policy.decide(policy_input({"answer": {"allow": True}}))
    with OpaServer(tmp_path) as opa, pytest.raises(PolicyUnavailable, match="status plugin"):
        await (await opened(server=opa.url, **limited)).decide(policy_input())
