import gzip
import json
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trio
from trio.testing import MockClock

from aether_orchestra import Answer, open_orchestra
from support.external import SDK, attach, job, results, run
from support.processes import pids_in, until_pids
from support.raw_mcp_server import Server

# The SDK leaves its SSE readers for trio to finalize, which Python reports only when asked to.
pytestmark = pytest.mark.filterwarnings("ignore:Async generator 'http:ResourceWarning")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        site = self.server
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        site.authorizations.add(self.headers["authorization"])
        if site.status:
            self.reply(site.status)
        elif self.headers["mcp-session-id"] not in (None, site.session):
            self.reply(site.forgotten)
        elif message.get("params", {}).get("name") == "die":
            self.close_connection = True
        elif message.get("params", {}).get("arguments", {}).get("say") == "flood":
            self.flood(**message["params"]["arguments"]["how"])
        elif message.get("params", {}).get("name") == "ask":
            self.ask(message)
        elif response := site.mcp.answer(message):
            self.reply(200, f"data: {json.dumps(response)}\n\n".encode())
        else:
            self.reply(202)

    def ask(self, request):
        """A question on the call's own response, once the test lets it go."""

        def send(**message):
            self.wfile.write(f"data: {json.dumps({'jsonrpc': '2.0', **message})}\n\n".encode())

        mcp = self.server.mcp
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        mcp.note("calls", 0)
        mcp.wait("go")
        send(id=request["id"], **mcp.question(send, request["params"]["arguments"]["message"]))

    def flood(self, status, encoding):
        """A plain JSON body that never ends."""
        block = b" " * 2**20
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-encoding", encoding)
            self.end_headers()
            out = gzip.GzipFile(fileobj=self.wfile, mode="wb") if encoding == "gzip" else self.wfile
            with out:
                while True:
                    out.write(block)
                    out.flush()

    def do_DELETE(self):
        self.server.deleted.append(self.headers["mcp-session-id"])
        self.reply(200)

    def reply(self, status, body=b""):
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("content-type", "text/event-stream")
            self.send_header("content-length", str(len(body)))
            self.send_header("mcp-session-id", self.server.session)
            if status == 403:
                self.send_header("x-amzn-errortype", "MissingAuthenticationTokenException")
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def site(project, model):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        site.mcp = Server(project.root)
        site.status, site.forgotten, site.session = None, 404, "first"
        site.authorizations, site.deleted = set(), []
        site.entry = {"type": "http", "url": f"http://127.0.0.1:{site.server_port}/mcp?key=hush"}
        attach(project, model, site.entry)
        thread = threading.Thread(target=site.serve_forever, args=(0.01,))
        thread.start()
        yield site
        site.shutdown()
        thread.join()


@pytest.fixture
def clock():
    return MockClock(rate=1)


def test_a_server_on_the_sdk_speaks_the_modern_protocol(project, model):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd, port = listener.fileno(), listener.getsockname()[1]
        attach(project, model, {"type": "http", "url": f"http://127.0.0.1:{port}/mcp"})
        with subprocess.Popen([sys.executable, SDK, str(fd)], pass_fds=[fd]) as server:
            try:
                assert run(project, ("add", {"a": 2, "b": 3}), "era") == ["5", "2026-07-28"]
            finally:
                server.kill()


def test_headers_are_sent_and_the_session_is_closed(project, model, site):
    attach(project, model, site.entry | {"headers": {"Authorization": "Bearer t\n"}})
    assert run(project, ("echo", {"say": "hi"})) == ["hi"]
    assert site.authorizations == {"Bearer t"}
    assert site.deleted == ["first"]


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_server_on_this_machine_is_reached_without_the_proxy(
    project, model, site, monkeypatch, host
):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{refusing.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        attach(project, model, {"url": site.entry["url"].replace("127.0.0.1", host)})
        assert run(project, ("echo", {"say": "hi"})) == ["hi"]


def test_an_event_of_several_megabytes_arrives(project, site):
    assert run(project, ("big", {"size": 5_000_000}))[0].endswith("TAIL")


async def test_a_slow_call_is_not_cut_short(project, site, clock):
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start([job(("wait", {"until": "go"}))])
        await until_pids(project.root / "calls")
        await trio.testing.wait_all_tasks_blocked(0.1)
        clock.jump(400)
        await trio.testing.wait_all_tasks_blocked(0.1)
        project.write("go", "")
        assert results((await batch.wait())[0]) == ["waited"]


def test_a_dropped_connection_costs_one_call(project, site):
    dropped, later = run(project, "die", ("echo", {"say": "hi"}))
    assert "dropped the connection" in dropped
    assert later == "hi"


async def test_a_forgotten_session_is_replaced_and_the_call_runs_once(project, site):
    async with open_orchestra(project.root) as orchestra:
        pending = await orchestra.start([job(("wait", {"until": "go"}))])
        await until_pids(project.root / "calls")
        site.session = "second"
        [outcome] = await orchestra.run([job(("echo", {"say": "hi"}))])
        project.write("go", "")
        assert results((await pending.wait())[0]) == ["waited"]
    assert results(outcome) == ["hi"]
    assert len(pids_in(project.root / "calls")) == 2


async def test_a_session_refused_with_400_is_replaced_for_later_calls(project, site):
    async with open_orchestra(project.root) as orchestra:
        await orchestra.run([job()])
        site.session, site.forgotten = "second", 400
        [outcome] = await orchestra.run([job(*[("echo", {"say": "hi"})] * 2)])
    refused, later = results(outcome)
    assert "HTTP 400" in refused
    assert later == "hi"


@pytest.mark.parametrize(
    ("status", "fields", "cause"),
    [
        (401, {}, "aether-orchestra login ext --dir"),
        (401, {"headers": {"Authorization": "Bearer hush"}}, "HTTP 401 Unauthorized"),
        (403, {}, 'add "sigv4"'),
        (404, {}, 'check that its "url"'),
        (503, {}, "HTTP 503"),
        (401, {"headers": {"X-Key": "hush"}}, 'needs other "headers", or a sign-in'),
        (None, {"oauth": {"clientMetadataUrl": "hush"}}, '"clientMetadataUrl" that is not'),
        (None, {"headers": {"X-Key": "hush\r\nX-Other: 1"}}, "X-Key"),
    ],
)
def test_a_refusal_is_explained_without_secrets(project, model, site, status, fields, cause):
    site.status = status
    attach(project, model, site.entry | fields)
    [warning] = project.run("[]").warnings
    assert cause in warning
    assert "hush" not in warning


def test_an_endless_plain_body_costs_only_that_call(project, site):
    ways = [(200, "identity"), (200, "gzip"), (500, "identity")]
    floods = [("echo", {"say": "flood", "how": {"status": s, "encoding": e}}) for s, e in ways]
    plain, packed, failed, later = run(project, *floods, ("echo", {"say": "hi"}))
    assert "more than 64 MiB" in plain
    assert "more than 64 MiB" in packed
    assert "HTTP 500" in failed
    assert later == "hi"


def test_an_unreachable_server_is_named(project, model):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        attach(project, model, {"type": "http", "url": f"http://{address}/mcp"})
        assert f"could not be reached at {address}" in project.run("[]").warnings[0]


def test_a_dropped_connection_puts_no_traceback_on_our_stderr(project, site):
    done = project.cli("run", "-t", "worker", job("die", ("echo", {"say": "hi"})).prompt)
    assert done.returncode == 0
    assert "Traceback" not in done.stderr
    assert "generator" not in done.stderr


def test_an_answer_that_the_sdk_cannot_decode_costs_only_that_call(project, site):
    undecodable, later = run(project, "surrogate", ("echo", {"say": "hi"}))
    assert "error -32700" in undecodable
    assert later == "hi"


async def test_an_older_servers_question_goes_to_the_child_whose_response_carries_it(project, site):
    async def person(question):
        return Answer("accept", {"name": f"{question.task_id} {question.message}"})

    async with open_orchestra(project.root, on_question=person) as orchestra:
        batch = await orchestra.start([job(("ask", {"message": f"{n}?"})) for n in range(4)])
        await until_pids(project.root / "calls", 4)
        project.write("go", "")
        names = [json.loads(results(each)[0])["content"]["name"] for each in await batch.wait()]
    assert names == [f'task_{n} MCP server "ext" asks: {n}?' for n in range(4)]
