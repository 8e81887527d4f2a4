"""A client that knows only the gateway's URL finds out where to sign in."""

import grp
import os
import pwd
import ssl
from contextlib import closing, contextmanager

import httpx2
import pytest
import trustme
from mcp import Client
from mcp.client.auth import OAuthClientProvider
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata

from tests.acceptance.mcp.authorization_server import AuthorizationServer
from tests.acceptance.mcp.clients import operation, post
from tests.integration.identity.issuer import ISSUER, jwk, jwks, signed
from tests.support.configs import base_config, grant, refund
from tests.support.ports import Port
from tests.support.processes import Process
from tests.support.programs import program
from tests.support.waiting import PATIENCE_S

WELL_KNOWN = "/.well-known/oauth-protected-resource"
PATHS = (f"{WELL_KNOWN}/mcp", WELL_KNOWN)
PING = b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}'
AGENTS = {"audience": "effectgate", "tenants": ["acme"], "roles": ["agent"]}
FROM_FILE = {**AGENTS, "issuer": ISSUER, "jwks_file": "jwks.json"}

NGINX_CONF = """
daemon off;
user %(user)s %(group)s;
pid nginx.pid;
error_log stderr notice;
events {}
http {
    access_log off;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
    scgi_temp_path tmp; uwsgi_temp_path tmp;
    server {
        listen 127.0.0.1:%(port)d ssl;
        ssl_certificate server.pem;
        ssl_certificate_key server.pem;
        location / {
            proxy_pass %(gateway)s;
            proxy_set_header Host $http_host;
            proxy_set_header X-Forwarded-Proto $scheme;
        }
        location /gate/ { proxy_pass %(gateway)s/; }
    }
}
"""


@contextmanager
def tls_proxy(folder, gateway):
    """Yields the URL of an nginx in front of the gateway, and a context that trusts it."""
    authority, trust = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(trust)
    certificate = authority.issue_cert("127.0.0.1")
    certificate.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    account = {
        "user": pwd.getpwuid(os.getuid()).pw_name,
        "group": grp.getgrgid(os.getgid()).gr_name,
    }
    with closing(Port()) as port:
        values = {**account, "port": port.number, "gateway": gateway.url}
        (folder / "nginx.conf").write_text(NGINX_CONF % values)
        nginx = Process(folder / "nginx.log")
        nginx.spawn([program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"])
        try:
            nginx.wait_for_log("start worker process ")
            yield f"https://127.0.0.1:{port.number}", trust
        finally:
            nginx.stop()


class NoStorage:
    async def get_tokens(self, *stored):
        return None

    set_tokens = get_client_info = set_client_info = get_tokens


@pytest.mark.anyio
@pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")
async def test_the_official_client_signs_in_from_the_url_alone(gateways, target, tmp_path):
    def configured(mcp=None, **keys):
        issuer = {**AGENTS, "issuer": login.issuer, "jwks_url": f"{login.issuer}/keys", **keys}
        return base_config(oidc=[issuer], grants=[grant("refund", subjects=["ada"])], mcp=mcp)

    def http(**options):
        return httpx2.AsyncClient(verify=trust, trust_env=False, timeout=PATIENCE_S, **options)

    async def browse(url):
        async with http(follow_redirects=True) as browser:
            await browser.get(url)

    def older_provider(url):
        """The client's earlier OAuth code, which many programs still use."""
        answers = []

        async def visit(page):
            async with http() as browser:
                answers.append(httpx2.URL((await browser.get(page)).headers["Location"]).params)

        async def callback():
            return AuthorizationCodeResult(**answers.pop())

        about = OAuthClientMetadata(redirect_uris=["http://127.0.0.1/never-opened"])
        return OAuthClientProvider(url, about, NoStorage(), visit, callback)

    async def signs_in(url, mode, auth=None):
        """Makes one refund, and returns the scope that the client asked for."""
        made = len(target.refunds)
        auth = auth or BrowserAuth("a test", open_url=browse, http_client_factory=http)
        async with (
            http(auth=auth) as connection,
            Client(streamable_http_client(url, http_client=connection), mode=mode) as client,
        ):
            result = await client.call_tool("refund", refund(made + 1))
        assert operation(result)["verified"]
        assert operation(result)["subject"] == "ada"
        assert len(target.refunds) == len(login.granted) == made + 1
        assert login.granted[-1]["resource"] == url
        return login.granted[-1].get("scope")

    with closing(AuthorizationServer()) as login:
        gateway = gateways(configured())
        with tls_proxy(tmp_path, gateway) as (proxy, trust):
            # An issuer that puts the configured audience in every token needs no other setting.
            login.audience = "effectgate"
            assert await signs_in(f"{gateway.url}/mcp", "auto") is None
            assert await signs_in(f"{proxy}/mcp", "legacy") is None

            # From here on, the audience is whatever resource the client asks for.
            login.audience = None
            assert gateway.reload(configured(audience=f"{proxy}/mcp", scopes=["openid", "mcp"]))
            assert await signs_in(f"{proxy}/mcp", "auto") == "openid mcp"
            older = older_provider(f"{proxy}/mcp")
            assert await signs_in(f"{proxy}/mcp", "legacy", older) == "openid mcp"

            # This route of the proxy hides the host, the scheme and a part of the path.
            roles = {"roles": ["agent", "approver"], "roles_claim": "scope"}
            role_map = {"gate:approve": "approver", "gate:call": "agent"}
            assert gateway.reload(
                configured({"url": f"{proxy}/gate/mcp"}, role_map=role_map, **roles)
            )
            assert await signs_in(f"{proxy}/gate/mcp", "auto") == "gate:call"


def test_only_the_configuration_decides_what_is_advertised_and_accepted(gateways):
    gateway = gateways(base_config(oidc=[FROM_FILE]), files={"jwks.json": jwks(jwk())})
    stranger, own = gateway.caller(), f"{gateway.url}/mcp"

    def resource(**headers):
        replies = [stranger.request("GET", path, headers=headers) for path in PATHS]
        assert replies[0].json() == replies[1].json()
        assert {each.headers["Cache-Control"] for each in replies} == {"no-store"}
        return replies[0].json()["resource"]

    def challenge(caller=stranger, method="POST", **headers):
        reply = caller.request(method, "/mcp", headers=headers)
        assert (reply.status_code, reply.json()["code"]) == (401, "unauthenticated")
        return reply.headers["WWW-Authenticate"]

    def accepts(audience, **headers):
        return post(gateway.caller(token=signed(aud=audience)), PING, headers).status_code == 200

    assert stranger.request("GET", WELL_KNOWN).json() == {
        "resource": own,
        "authorization_servers": [ISSUER],
        "bearer_methods_supported": ["header"],
        "resource_name": "effectgate",
    }
    pointer = f'Bearer resource_metadata="{gateway.url}{PATHS[0]}"'
    assert {challenge(method=method) for method in ("POST", "GET", "DELETE")} == {pointer}
    assert challenge(gateway.caller(token=signed(exp=1))) == f'{pointer}, error="invalid_token"'
    assert stranger.request("GET", "/v1/tools").headers["WWW-Authenticate"] == "Bearer"

    # A request's headers shape its own answer, and nobody else's.
    other = "other.example"
    assert resource(Host=other.upper()) == f"http://{other}/mcp"
    assert resource(Host=other, Forwarded="for=a;proto=https, proto=http") == f"https://{other}/mcp"
    assert resource(Host=other, Forwarded="for=a, for=b;proto=https") == f"http://{other}/mcp"
    assert resource() == resource(**{"X-Forwarded-Host": other}) == own
    for host in 'a", scope="admin', "a/b", "a@b", "[1]", "[:::]", "a:99999":
        assert (resource(Host=host), challenge(Host=host)) == (own, pointer), host
    assert accepts("effectgate", Host=other)
    assert not accepts(f"http://{other}/mcp", Host=other)
    assert not accepts(own)

    # An audience that is this host's address is the resource. Another address is not.
    public = "https://gate.example.com"
    assert gateway.reload(base_config(oidc=[{**FROM_FILE, "audience": public}]))
    assert (resource(Host="gate.example.com"), resource()) == (public, own)
    assert f'"{public}{PATHS[0]}"' in challenge(Host="gate.example.com")

    url = f"{public}/mcp"
    assert gateway.reload(base_config(oidc=[FROM_FILE], mcp={"url": url}))
    assert resource(Host=other) == url
    assert challenge(Host=other) == f'Bearer resource_metadata="{public}{PATHS[0]}"'
    assert [accepts(each) for each in (url, "effectgate", public, own)] == [
        True,
        True,
        False,
        False,
    ]

    # An agent holds the token for that address, even if its user is an operator.
    people = {**FROM_FILE, "roles": ["agent", "operator"], "roles_claim": "groups"}
    assert gateway.reload(base_config(oidc=[people], mcp={"url": url}))
    for audience, status in [(url, 403), ([url], 403), ("effectgate", 200)]:
        user = gateway.caller(token=signed(aud=audience, groups=["agent", "operator"]))
        assert post(user, PING).status_code == 200
        assert user.request("GET", "/v1/events").status_code == status
    no_agent = gateway.caller(token=signed(aud=url, groups=["operator"]))
    assert no_agent.request("GET", "/v1/events").status_code == 401

    for issuers in [{**FROM_FILE, "sign_in": False}], []:
        assert gateway.reload(base_config(oidc=issuers, mcp={"url": url}))
        assert [stranger.request("GET", path).status_code for path in PATHS] == [404, 404]
        assert challenge() == "Bearer"
        assert not accepts(url)
