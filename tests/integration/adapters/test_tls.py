import hashlib
import ssl
from datetime import UTC, datetime

import pytest
import trustme

from effectgate_adapters import Outcome
from tests.integration.adapters.targets import Listener, Web, server_tls

pytestmark = pytest.mark.anyio


def fingerprints(certificate):
    return [
        hashlib.sha256(ssl.PEM_cert_to_DER_cert(pem.bytes().decode())).hexdigest()
        for pem in certificate.cert_chain_pems
    ]


async def look(target, certificate, ca_file, version=ssl.TLSVersion.TLSv1_3):
    context = server_tls(certificate)
    context.maximum_version = version
    async with Web(context) as server:
        keys = {"host": "127.0.0.1", "port": server.port, "server_name": "service.test"}
        return await target("tls", ca_file=ca_file, **keys).send()


async def test_the_chain_is_reported_as_served(target, authority, ca_file):
    certificate = authority.create_child_ca().issue_cert(
        "service.test", common_name="leaf", not_after=datetime(2099, 1, 2, 3, 4, 5, tzinfo=UTC)
    )
    response = (await look(target, certificate, ca_file)).response

    assert (response["verified"], response["error"]) == (True, None)
    assert [link["sha256"] for link in response["chain"]] == fingerprints(certificate)
    assert len(response["chain"]) == 2
    assert "CN=leaf" in response["chain"][0]["subject"]
    assert response["chain"][0]["not_after"] == "2099-01-02T03:04:05Z"


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
@pytest.mark.parametrize("fault", ["issuer", "expired", "mismatch"])
async def test_a_failed_verification_is_an_answer(target, authority, ca_file, fault, version):
    certificate = (trustme.CA() if fault == "issuer" else authority).issue_cert(
        "other.test" if fault == "mismatch" else "service.test",
        not_after=datetime(2001 if fault == "expired" else 2099, 1, 1, tzinfo=UTC),
    )
    reply = await look(target, certificate, ca_file, version)

    assert (reply.outcome, reply.response["verified"]) == (Outcome.APPLIED, False)
    assert fault in reply.response["error"]
    assert [link["sha256"] for link in reply.response["chain"]] == fingerprints(certificate)


@pytest.mark.parametrize("greeting", [b"", b"220 this is not TLS\r\n"])
async def test_a_server_that_does_not_speak_tls_gives_no_answer(target, ca_file, greeting):
    class Plain(Listener):
        async def serve(self, reader, writer):
            await reader.read(1)
            writer.write(greeting)

    async with Plain() as server:
        reply = await target("tls", host="127.0.0.1", port=server.port, ca_file=ca_file).send()
    assert (reply.outcome, reply.response) == (Outcome.UNKNOWN, None)
