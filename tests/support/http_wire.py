"""A client of Streamable HTTP that hides nothing, for either era."""

import itertools
import json
import socket

import httpx2

from support.wire import MODERN, TASKS_EXTENSION

TOKEN = "the-tests-own-bearer-token"
VARIABLE = "AETHER_ORCHESTRA_TOKEN"
SPAWN = "spawn_subagent"


def batch(*prompts, agent="worker", **arguments):
    return {"tasks": [{"agentName": agent, "prompt": p} for p in prompts], **arguments}


def sleeper(pid_file):
    """A prompt for `support.asking.script`."""
    return f"bash echo $$ >> '{pid_file}'; sleep 600"


def answer(response):
    """The last message of a response, be it JSON or a stream."""
    if response.headers["content-type"].startswith("application/json"):
        return response.json()
    return json.loads(response.text.rpartition("\ndata: ")[2].partition("\n")[0])


class HttpClient:
    def __init__(self, url, protocol, name="wire"):
        self.url = httpx2.URL(url)
        self.modern = protocol == MODERN
        self._protocol = protocol
        self._info = {"name": name, "version": "1"}
        self._ids = itertools.count()
        headers = {
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
            "Authorization": f"Bearer {TOKEN}",
            "Mcp-Protocol-Version": protocol,
        }
        self.http = httpx2.Client(headers=headers, timeout=60, trust_env=False, verify=False)

    def __enter__(self):
        if not self.modern:
            hello = {"protocolVersion": self._protocol, "capabilities": {}}
            hello["clientInfo"] = self._info
            response = self.http.send(self.build("initialize", hello))
            self.http.headers["Mcp-Session-Id"] = response.headers["Mcp-Session-Id"]
            self.http.post(self.url, json={"jsonrpc": "2.0", "method": "notifications/initialized"})
        return self

    def __exit__(self, *_):
        self.http.close()

    def build(self, method, params=None, headers=None, body=lambda data: data):
        """A request. `body` may change its bytes."""
        params, headers = dict(params or {}), dict(headers or {})
        if self.modern:
            capabilities = {"extensions": {TASKS_EXTENSION: {}}}
            params["_meta"] = params.get("_meta", {}) | {
                "io.modelcontextprotocol/clientInfo": self._info,
                "io.modelcontextprotocol/protocolVersion": MODERN,
                "io.modelcontextprotocol/clientCapabilities": capabilities,
            }
            headers["Mcp-Method"] = method
            if name := params.get("name") or params.get("taskId"):
                headers["Mcp-Name"] = name
        message = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}
        content = body(json.dumps(message).encode())
        return self.http.build_request("POST", self.url, content=content, headers=headers)

    def request(self, method, params=None):
        return answer(self.http.send(self.build(method, params)))

    def start_task(self, *prompts):
        params = {"name": SPAWN, "arguments": batch(*prompts, runInBackground=True), "task": {}}
        params["_meta"] = {"progressToken": 1}
        result = self.request("tools/call", params)["result"]
        return result.get("task", result)["taskId"]

    def send_unread(self, request, *, cut=None, version="1.1"):
        """Send on a socket of its own, which is returned. `cut` ends the body early."""
        connection = socket.socket(socket.AF_INET6 if ":" in self.url.host else socket.AF_INET)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.settimeout(60)
        connection.connect((self.url.host, self.url.port))
        head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
        start = f"{request.method} {self.url.path} HTTP/{version}\r\n{head}\r\n"
        connection.sendall(start.encode() + request.content[:cut])
        return connection
