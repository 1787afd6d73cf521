"""What bounds a connection, a session and the server itself."""

import signal
import socket
from contextlib import ExitStack

import pytest
import trio
import trio.testing
from mcp import types
from mcp.server import Server

from aether_orchestra_mcp.transports import http, http_connections
from aether_orchestra_mcp.transports.http_address import open_endpoint
from support.http_server import serving
from support.http_wire import SPAWN, TOKEN, VARIABLE, HttpClient, batch, sleeper
from support.processes import living_tasks, open_descriptors, wait_for_pids, wait_until_gone
from support.project import SERVER
from support.waiting import until
from support.wire import LEGACY, MODERN

in_thread = trio.to_thread.run_sync


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.parametrize(
    ("host", "stop", "code"), [("127.0.0.1", signal.SIGTERM, 143), ("[::1]", signal.SIGINT, 130)]
)
def test_a_signal_stops_everything_with_streams_open(root, tmp_path, host, stop, code):
    if host == "[::1]" and not has_ipv6():
        pytest.skip("this machine has no IPv6 loopback")
    prompt = sleeper(tmp_path / "pids")
    server = serving(SERVER, "--dir", root, "--http", f"{host}:0", env={VARIABLE: TOKEN})
    with server as served, ExitStack() as stack:
        assert served.url.startswith(f"http://{host}:")
        for protocol in (MODERN, LEGACY):
            client = stack.enter_context(HttpClient(served.url, protocol))
            client.start_task(prompt)
            call = client.build("tools/call", {"name": SPAWN, "arguments": batch(prompt)})
            stack.enter_context(client.send_unread(call))
            stack.enter_context(client.send_unread(client.build("tools/list"), cut=5))
        stack.enter_context(client.send_unread(client.http.build_request("GET", client.url)))
        pids = wait_for_pids(tmp_path / "pids", 4)
        served.process.send_signal(stop)
        assert served.process.wait(30) == code
    wait_until_gone(*pids)


@pytest.fixture
def start():
    """Serves in this process. The tool list is far larger than a socket's buffers."""

    async def listing(_context, _params):
        tool = types.Tool(name="big", description="x" * 2**24, input_schema={"type": "object"})
        return types.ListToolsResult(tools=[tool])

    def start(nursery):
        endpoint = open_endpoint("0", {VARIABLE: TOKEN})
        nursery.start_soon(http.serve_http, Server("big", on_list_tools=listing), endpoint)
        return f"http://{endpoint.address}/mcp"

    return start


async def test_a_client_that_stops_reading_does_not_hold_up_the_exit(start, monkeypatch):
    monkeypatch.setattr(http_connections, "_STALL_SECONDS", 3600)
    with ExitStack() as stack:
        async with trio.open_nursery() as nursery:
            client = stack.enter_context(HttpClient(start(nursery), MODERN))
            connection = stack.enter_context(client.send_unread(client.build("tools/list")))
            assert await in_thread(connection.recv, 12) == b"HTTP/1.1 200"
            await trio.sleep(0.1)
            nursery.cancel_scope.cancel()
        with connection.makefile("rb") as rest:
            assert len(rest.read()) < 2**24


async def test_no_connection_leaves_a_task_or_a_socket_behind(start, nursery, monkeypatch, caplog):
    monkeypatch.setattr(http_connections, "_STALL_SECONDS", 0.2)
    url = start(nursery)
    await trio.testing.wait_all_tasks_blocked()
    tasks, descriptors = living_tasks(), open_descriptors()

    def visit():
        with HttpClient(url, MODERN) as client:
            assert "result" in client.request("server/discover")
            large = client.build("tools/list", headers={"Host": "a.test"}, body=lambda d: d * 20000)
            assert client.http.send(large).status_code == 421
            client.send_unread(client.build("tools/list"), cut=5).close()
            stalled = client.send_unread(client.build("tools/list"))
            assert stalled.recv(12) == b"HTTP/1.1 200"
            return stalled

    with await in_thread(visit):
        await until(lambda: living_tasks() <= tasks and open_descriptors() <= descriptors + 1)
    assert [record.getMessage() for record in caplog.records] == ["Invalid Host header: 'a.test'"]


async def test_a_body_that_never_ends_is_refused(start, nursery, monkeypatch):
    monkeypatch.setattr(http, "_BODY_SECONDS", 0.05)
    with (
        HttpClient(start(nursery), MODERN) as client,
        client.send_unread(client.build("tools/list"), cut=5) as connection,
    ):
        assert await in_thread(connection.recv, 12) == b"HTTP/1.1 408"


async def test_sessions_are_limited_and_an_idle_one_makes_room(start, nursery, monkeypatch):
    monkeypatch.setattr(http, "_MAX_SESSIONS", 1)
    monkeypatch.setattr(http, "_IDLE_SESSION_SECONDS", 1)
    url = start(nursery)
    await trio.testing.wait_all_tasks_blocked()
    tasks = living_tasks()
    with ExitStack() as stack:
        client = await in_thread(stack.enter_context, HttpClient(url, LEGACY))
        close = {"Connection": "close"}
        extra = client.build("initialize", headers=close)
        del extra.headers["Mcp-Session-Id"]
        assert (await in_thread(client.http.send, extra)).status_code == 503
        await until(lambda: living_tasks() <= tasks)
        assert (await in_thread(client.http.send, client.build("ping"))).status_code == 404
        await in_thread(stack.enter_context, HttpClient(url, LEGACY))
