"""Tells an MCP client that has no token where to get one (RFC 9728).

The 401 of `/mcp` points to the protected resource metadata, which names the issuers. The metadata
must also name the resource, and a client refuses it unless that is the address which it used.

That address is `mcp.url`. If that is not set, the request's own headers give it. They shape only
the answer to that request, which may not be cached, and they play no part in checking a token.
"""

import re
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import Response

from effectgate.api.answers import answer
from effectgate.config.plans.compiled import Config
from effectgate.identity.settings import is_web_address
from effectgate_journal.errors import Refused

MCP_PATH = "/mcp"
_WELL_KNOWN = "/.well-known/oauth-protected-resource"
METADATA_PATHS = (_WELL_KNOWN + MCP_PATH, _WELL_KNOWN)

_NOT_CACHED = {"Cache-Control": "no-store"}
_FORWARDED_HTTPS = re.compile(r'(?:[^,]*;)?\s*proto="?https\b', re.IGNORECASE)


async def metadata(request: Request) -> Response:
    """Answers anybody. Raises `Refused` if there is no issuer to sign in to."""
    config: Config = request.app.state.runtime.setup.config
    if not (issuers := config.directory.sign_in):
        raise Refused("not_found", "this gateway has no issuer that MCP clients can sign in to")
    document = {
        "resource": _resource(config, request),
        "authorization_servers": [each.issuer for each in issuers],
        "bearer_methods_supported": ["header"],
        "resource_name": "effectgate",
    }
    # There is one list for all issuers, and clients take the first issuer unless told otherwise.
    if scopes := issuers[0].scopes:
        document["scopes_supported"] = scopes
    return answer(document, headers=_NOT_CACHED)


def challenge(request: Request) -> dict[str, str]:
    """The headers that a 401 gets if the client can sign in. Otherwise there are none."""
    config: Config = request.app.state.runtime.setup.config
    if request.scope["path"] != MCP_PATH or not (issuers := config.directory.sign_in):
        return {}
    fields = {"resource_metadata": _metadata_url(_resource(config, request))}
    if scopes := issuers[0].scopes:
        fields["scope"] = " ".join(scopes)
    if request.headers.get("authorization", "").lower().startswith("bearer "):
        fields["error"] = "invalid_token"
    quoted = ", ".join(f'{name}="{value}"' for name, value in fields.items())
    return {"WWW-Authenticate": f"Bearer {quoted}", **_NOT_CACHED}


def _resource(config: Config, request: Request) -> str:
    if config.mcp.url:
        return config.mcp.url
    host = _host(request)
    for each in config.directory.sign_in:
        # A client asks for a token for the resource, so this gets it one that will be accepted.
        if _names_the_endpoint(each.audience, host):
            return each.audience
    return f"{_scheme(request)}://{host}{MCP_PATH}"


def _names_the_endpoint(audience: str, host: str) -> bool:
    if not is_web_address(audience):
        return False
    _, netloc, path, _, _ = urlsplit(audience)
    return netloc.lower() == host and (path in ("", "/") or path.endswith(MCP_PATH))


def _host(request: Request) -> str:
    """The host that the client asked for, or else the address that the request came to."""
    host = request.headers.get("host", "").lower()
    if "/" not in host and is_web_address(f"http://{host}"):
        return host
    address, port = request.scope["server"]
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def _scheme(request: Request) -> str:
    """A proxy can say that the client used TLS. Nobody can say that it did not."""
    first_hop = request.headers.get("x-forwarded-proto", "").partition(",")[0].strip().lower()
    if first_hop == "https" or _FORWARDED_HTTPS.match(request.headers.get("forwarded", "")):
        return "https"
    return str(request.scope["scheme"])


def _metadata_url(resource: str) -> str:
    """It keeps a proxy's path prefix, so that the route that reaches `/mcp` reaches it too."""
    parts = urlsplit(resource)
    prefix = parts.path.removesuffix(MCP_PATH) if parts.path.endswith(MCP_PATH) else ""
    return f"{parts.scheme}://{parts.netloc}{prefix}{METADATA_PATHS[0]}"
