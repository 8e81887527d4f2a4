"""Where the client connects, whom it trusts, and what it imports."""

import subprocess
import sys

import pytest
import trustme

from effectgate.client import Client, NoAnswer
from tests.support.configs import base_config, token_of
from tests.support.ports import Port


def test_the_client_imports_nothing_of_the_server():
    script = "import sys, effectgate.client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    ours = {name.split(".")[1] for name in loaded if name.startswith("effectgate.")}
    assert ours == {"actions", "client", "errors", "json_shape", "wire"}
    heavy = {"aiohttp", "fastapi", "jwt", "mcp", "pydantic", "sqlalchemy", "uvicorn", "wasmtime"}
    server = ("effectgate_journal", "effectgate_policies", "effectgate_adapters.kinds.")
    assert not [name for name in loaded if name in heavy or name.startswith(server)]


def test_settings_come_from_the_environment_and_proxies_do_not(world, monkeypatch):
    nobody = Port()
    monkeypatch.setenv("EFFECTGATE_URL", f"{world.gateway.url}/")
    monkeypatch.setenv("EFFECTGATE_TOKEN", f"{token_of('agent')}\r\n")
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{nobody.number}")
    monkeypatch.setenv("no_proxy", "")
    with Client() as client:
        assert "refund" in [each["name"] for each in client.tools()]
    nobody.close()


@pytest.mark.parametrize(
    ("url", "token", "cause"),
    [
        (None, "s3cret", "set EFFECTGATE_URL"),
        ("http://127.0.0.1:1", None, "set EFFECTGATE_TOKEN"),
        ("127.0.0.1:1", "s3cret", "must be http://"),
        ("http://127.0.0.1:port", "s3cret", "must be http://"),
        ("http://127.0.0.1:99999", "s3cret", "must be http://"),
        ("http://me:s3cret@127.0.0.1:1", "t", "no credentials"),
        ("http://127.0.0.1:1", "s3cret\nX: y", "one token"),
    ],
)
def test_a_bad_setting_is_named_and_not_quoted(url, token, cause, monkeypatch):
    for name in ("URL", "TOKEN", "TOKEN_FILE"):
        monkeypatch.delenv(f"EFFECTGATE_{name}", raising=False)
    with pytest.raises(ValueError, match=cause) as caught:
        Client(url, token)
    assert "s3cret" not in str(caught.value)


def test_an_id_or_key_that_cannot_travel_is_refused(world):
    with Client(*world.settings()) as client:
        for name in ("", "..", "a/events", "a?b", "a\n"):
            with pytest.raises(ValueError, match="is not an id"):
                client.cancel(name)
        for key in ("", " k", "k\r\nX: y", "clé"):
            with pytest.raises(ValueError, match="a key is"):
                client.call("refund", world.refund(), key=key)


def test_a_private_authority_is_trusted_only_when_named(gateways, monkeypatch):
    monkeypatch.setattr("effectgate.client.exchange._FIRST_PAUSE_S", 0.001)
    authority = trustme.CA()
    files = {
        "ca.pem": authority.cert_pem.bytes().decode(),
        "both.pem": authority.issue_cert("127.0.0.1")
        .private_key_and_cert_chain_pem.bytes()
        .decode(),
    }
    listen = {"address": "127.0.0.1:0", "cert_file": "both.pem", "key_file": "both.pem"}
    gateway = gateways(base_config(listen=listen), files=files, ca_file="ca.pem")
    settings = gateway.url, token_of("agent")

    with Client(*settings) as client, pytest.raises(NoAnswer, match=r"(?i)certificate"):
        client.tools()
    for name, cause in [("absent.pem", "No such file"), ("effectgate.yaml", "no PEM")]:
        with pytest.raises(ValueError, match=cause):
            Client(*settings, ca_file=gateway.folder / name)
    monkeypatch.setenv("EFFECTGATE_CA_FILE", str(gateway.folder / "ca.pem"))
    with Client(*settings) as client:
        assert client.tools()
