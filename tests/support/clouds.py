"""Loopback stand-ins for the services that issue Google's and Microsoft's tokens."""

import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        tenant = f"{self.server.url}/tenant"
        paths = {"token_endpoint": "token", "authorization_endpoint": "authorize", "issuer": "v2.0"}
        self.answer(200, {name: f"{tenant}/{path}" for name, path in paths.items()})

    def do_POST(self):
        server = self.server
        server.asked.append(parse_qs(self.rfile.read(int(self.headers["content-length"])).decode()))
        if server.refusing:
            return self.answer(400, {"error": "invalid_grant", "error_description": "Revoked."})
        token = {"access_token": f"issued-token-{len(server.asked)}", "token_type": "Bearer"}
        return self.answer(200, token | {"expires_in": server.lifetime})

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def token_server(authority=None):
    """Its Nth token is `issued-token-N`, and `asked` holds the forms. HTTPS with a trustme CA."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        if authority:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert("127.0.0.1").configure_cert(tls)
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = f"http{'s' if authority else ''}://127.0.0.1:{server.server_port}"
        server.asked, server.lifetime, server.refusing = [], 3600, False
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
