"""Where the server agrees to listen. Only loopback is ever bound."""

import socket
import subprocess
import sys

import pytest
from mcp.server.transport_security import TransportSecurityMiddleware
from starlette.requests import Request

from aether_orchestra_mcp.transports.http import header_rules
from aether_orchestra_mcp.transports.http_address import parse_address
from support.project import SERVER

VARIABLE = "AETHER_ORCHESTRA_TOKEN"
LOOPBACK = ["0", "localhost:1", "127.0.0.1:1", "127.8.9.10:1", "[::1]:1"]
ELSEWHERE = ["0.0.0.0:1", "[::]:1", "192.0.2.1:1", "box.test:1", "localhost.test:1", "0x7f.1:1"]


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("8000", "127.0.0.1:8000"),
        (":8000", "127.0.0.1:8000"),
        (" LocalHost:0\r\n", "127.0.0.1:0"),
        ("[0:0:0:0:0:0:0:1]:65535", "[::1]:65535"),
        ("box.test:80", "box.test:80"),
    ],
)
def test_addresses(text, meant):
    assert str(parse_address(text)) == meant


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((text, "Write PORT") for text in ["", "localhost", "::1:80", "[::1]", "-1", "a:b"]),
        ("http://127.0.0.1:8000/mcp", "Write PORT"),
        ("65536", "between 0 and 65535"),
        *((text, "malformed IP") for text in ["127.1:80", "0:80", "1.2.3.999:80", "[box]:80"]),
    ],
)
def test_malformed_addresses(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_address(text)


@pytest.mark.parametrize("text", LOOPBACK + ELSEWHERE)
def test_only_an_address_of_loopback_counts_as_one(text):
    assert parse_address(text).is_loopback == (text in LOOPBACK)


@pytest.mark.parametrize(
    ("address", "headers", "status"),
    [
        ("127.8.9.10:1", {b"host": b"127.8.9.10:1"}, None),
        ("127.8.9.10:1", {b"host": b"box.test:1"}, 421),
        ("0.0.0.0:1", {b"host": b"box.test:1"}, None),
        ("0.0.0.0:1", {b"host": b"box.test:1", b"origin": b"http://box.test:1"}, 403),
    ],
)
async def test_header_rules_follow_the_address(address, headers, status):
    rules = TransportSecurityMiddleware(header_rules(parse_address(address)))
    refusal = await rules.validate_request(Request({"type": "http", "headers": [*headers.items()]}))
    assert (refusal and refusal.status_code) == status


def run(project, *arguments, python=()):
    command = [sys.executable, *python, SERVER, "--dir", project.root, *arguments]
    return subprocess.run(command, input="", capture_output=True, text=True, timeout=90)


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("nonsense", "Write PORT"),
        ("{taken}", "Cannot listen on 127.0.0.1:{taken}: Address already in use"),
    ],
)
def test_the_server_refuses_to_start(project, monkeypatch, address, cause):
    monkeypatch.delenv(VARIABLE, raising=False)
    project.write(".aether/settings.json", "{")  # so that nothing is served if the check fails
    with socket.create_server(("127.0.0.1", 0)) as other:
        taken = other.getsockname()[1]
        done = run(project, "--http", address.format(taken=taken))
    assert done.returncode == 2
    assert cause.format(taken=taken) in done.stderr
    assert "Traceback" not in done.stderr


def test_stdio_does_not_load_hypercorn(project):
    done = run(project, python=["-X", "importtime"])
    assert done.returncode == 0
    assert "mcp.server" in done.stderr
    assert "hypercorn" not in done.stderr
