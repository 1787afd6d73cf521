"""An MCP server on loopback that wants OAuth tokens, and is their issuer too."""

import base64
import hashlib
import json
import secrets
import shlex
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from support.raw_mcp_server import Server

# For the variable BROWSER: a user who agrees to everything.
_VISIT = "import sys, urllib.request as u; u.build_opener(u.ProxyHandler({})).open(sys.argv[1])"
BROWSER = shlex.join([sys.executable, "-I", "-S", "-c", _VISIT]) + " %s"


class Site(ThreadingHTTPServer):
    """`refuses(request)` gives the status and challenge with which to turn an MCP request away."""

    request_queue_size = 64

    def __init__(self, directory):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/mcp"
        self.mcp = Server(directory)
        self.issuer, self.registers, self.declines = self.origin, True, False
        self.needs = {}  # the scope for a method
        self.access, self.refresh, self.codes = {}, {}, {}
        self.authorizations, self.grants, self.issued = [], [], []
        self.before_call = lambda request: None

    def refuses(self, request):
        scopes = self.access.get(request.headers.get("authorization", "").removeprefix("Bearer "))
        if scopes is None:
            return 401, 'Bearer scope="read"'
        if (needed := self.needs.get(request.message.get("method"))) and needed not in scopes:
            return 403, f'Bearer error="insufficient_scope", scope="{needed}"'
        return None


@contextmanager
def open_site(directory):
    with Site(directory) as site:
        thread = threading.Thread(target=site.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield site
        finally:
            site.shutdown()
            thread.join()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site, url = self.server, urlsplit(self.path)
        if url.path == "/.well-known/oauth-protected-resource/mcp":
            self.reply(200, {"resource": site.url, "authorization_servers": [site.issuer]})
        elif url.path == "/.well-known/oauth-authorization-server":
            paths = {"authorization": "authorize", "token": "token", "revocation": "revoke"}
            paths |= {"registration": "register"} if site.registers else {}
            found = {f"{name}_endpoint": f"{site.origin}/{path}" for name, path in paths.items()}
            self.reply(
                200, found | {"issuer": site.origin, "code_challenge_methods_supported": ["S256"]}
            )
        elif url.path == "/authorize":
            site.authorizations.append(asked := dict(parse_qsl(url.query)))
            site.codes[code := secrets.token_hex()] = asked
            answer = {"error": "access_denied"} if site.declines else {"code": code}
            query = urlencode(answer | {"state": asked["state"]})
            self.reply(302, location=f"{asked['redirect_uri']}?{query}")
        else:
            self.reply(405 if url.path == "/mcp" else 404)

    def do_POST(self):
        site = self.server
        self.body = self.rfile.read(int(self.headers["content-length"]))
        if self.path == "/register":
            self.reply(201, json.loads(self.body) | {"client_id": "registered"})
        elif self.path == "/token":
            self.token(dict(parse_qsl(self.body.decode())))
        elif self.path == "/revoke":
            site.access.clear()
            site.refresh.clear()
            self.reply(200)
        else:
            self.message = json.loads(self.body)
            if refusal := site.refuses(self):
                return self.reply(refusal[0], www_authenticate=refusal[1])
            if self.message.get("method") == "tools/call":
                site.before_call(self)
            response = site.mcp.answer(self.message)
            self.reply(200 if response else 202, response)
        return None

    def token(self, form):
        """Codes and refresh tokens work once."""
        site = self.server
        site.grants.append(form | {"authorization": self.headers["authorization"]})
        if form["grant_type"] == "refresh_token":
            scopes = site.refresh.pop(form["refresh_token"], None)
        else:
            asked = site.codes.pop(form["code"])
            digest = hashlib.sha256(form["code_verifier"].encode()).digest()
            assert base64.urlsafe_b64encode(digest).decode().rstrip("=") == asked["code_challenge"]
            scopes = asked.get("scope", "").split()
        if scopes is None:
            return self.reply(400, {"error": "invalid_grant"})
        tokens = {"access_token": secrets.token_hex(), "refresh_token": secrets.token_hex()}
        site.issued += tokens.values()
        site.access[tokens["access_token"]] = site.refresh[tokens["refresh_token"]] = scopes
        return self.reply(200, tokens | {"token_type": "Bearer", "expires_in": 3600})

    def reply(self, status, value=None, **headers):
        body = b"" if value is None else json.dumps(value).encode()
        self.send_response(status)
        headers |= {"content_type": "application/json", "content_length": len(body)}
        for name, text in headers.items():
            self.send_header(name.replace("_", "-"), str(text))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
