"""An OAuth authorization server at which "ada" is signed in already, and consents to anything.

It registers any client, checks PKCE, and signs tokens for the resource that the client names
(RFC 8707), unless it has a fixed `audience`.
"""

import base64
import hashlib
import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode

from tests.integration.identity.issuer import jwk, jwks, signed


class AuthorizationServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.issuer = f"http://127.0.0.1:{self.server_port}/realms/acme"
        self.audience = None
        self.codes = {}
        self.granted = []
        """The query of each authorization request that led to a token."""
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer, (path, _, query) = self.server.issuer, self.path.partition("?")
        if path == "/realms/acme/.well-known/openid-configuration":
            names = ("authorization", "token", "registration")
            metadata = {f"{name}_endpoint": f"{issuer}/{name}" for name in names}
            metadata |= {"issuer": issuer, "response_types_supported": ["code"]}
            self._answer(200, metadata | {"code_challenge_methods_supported": ["S256"]})
        elif path == "/realms/acme/keys":
            self._answer(200, json.loads(jwks(jwk())))
        elif path == "/realms/acme/authorization":
            asked, code = dict(parse_qsl(query)), secrets.token_hex()
            self.server.codes[code] = asked
            back = urlencode({"code": code, "state": asked["state"]})
            self._answer(302, {}, Location=f"{asked['redirect_uri']}?{back}")
        else:
            self._answer(404, {})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path.endswith("/registration"):
            public = {"client_id": secrets.token_hex(), "token_endpoint_auth_method": "none"}
            return self._answer(201, json.loads(body) | public)
        form = dict(parse_qsl(body))
        asked = self.server.codes.pop(form["code"])
        proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
        if proof.decode().rstrip("=") != asked["code_challenge"]:
            return self._answer(400, {"error": "invalid_grant"})
        self.server.granted.append(asked)
        audience = self.server.audience or form["resource"]
        token = signed(iss=self.server.issuer, sub="ada", aud=audience, scope=asked.get("scope"))
        return self._answer(200, {"access_token": token, "token_type": "Bearer"})

    def _answer(self, status, document, **headers):
        body = json.dumps(document).encode()
        self.send_response_only(status)
        headers |= {"Content-Type": "application/json", "Content-Length": len(body)}
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)
