"""A stand-in for an OpenID Connect provider, for the answers that a real one cannot be made to give."""

import base64
import hashlib
import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import ECKey

CLIENT_ID, CLIENT_SECRET = "wheelyard", "the-client-secret"


def new_key():
    return ECKey.generate_key("P-256", {"kid": "only"})


class Provider:
    """`replies` maps a path to a (status, body) that replaces the usual answer."""

    def __init__(self):
        self.key = self.signing_key = new_key()
        self.replies, self.userinfo, self.metadata, self._codes = {}, {}, {}, {}
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                form = dict(parse_qsl(self.rfile.read(int(self.headers.get("content-length", 0))).decode()))
                status, body = provider.replies.get(self.path) or provider._answer(self.path, self.headers, form)
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

            do_POST = do_GET  # noqa: N815

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.settings = {"oidc_issuer": self.url, "oidc_client_id": CLIENT_ID, "oidc_client_secret": CLIENT_SECRET}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def approve(self, authorization_url, **claims):
        """Act as the provider's login page, and return the address to which it sends the browser back."""
        asked, code = dict(parse_qsl(urlsplit(authorization_url).query)), secrets.token_hex()
        usual = {"iss": self.url, "aud": CLIENT_ID, "sub": "17", "nonce": asked["nonce"], "preferred_username": "dev"}
        usual |= {"iat": int(time.time()), "exp": int(time.time()) + 60}
        self._codes[code] = asked, {name: value for name, value in (usual | claims).items() if value is not None}
        return f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state']})}"

    def _answer(self, path, headers, form):
        if path == "/token":
            return self._token(headers, form)
        endpoints = {f"{name}_endpoint": f"{self.url}/{name}" for name in ("authorization", "token", "userinfo")}
        endpoints |= {"jwks_uri": f"{self.url}/keys", "id_token_signing_alg_values_supported": ["ES256"]}
        return 200, {
            "/.well-known/openid-configuration": {"issuer": self.url, **endpoints, **self.metadata},
            "/keys": {"keys": [self.key.as_dict(private=False)]},
            "/userinfo": {"sub": "17", **self.userinfo},
        }[path]

    def _token(self, headers, form):
        basic = "client_secret_basic" in self.metadata.get(
            "token_endpoint_auth_methods_supported", ["client_secret_basic"]
        )
        in_header = base64.b64decode(headers.get("authorization", "").removeprefix("Basic ")).decode().partition(":")[2]
        if (in_header if basic else form.get("client_secret")) != CLIENT_SECRET:
            return 401, {"error": "invalid_client"}
        asked, claims = self._codes.pop(form["code"], ({}, {}))
        challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
        if (asked.get("code_challenge"), asked.get("redirect_uri")) != (challenge.decode(), form["redirect_uri"]):
            return 400, {"error": "invalid_grant"}
        id_token = jwt.encode({"alg": "ES256", "kid": "only"}, claims, self.signing_key)
        return 200, {"access_token": secrets.token_hex(), "token_type": "Bearer", "id_token": id_token}
