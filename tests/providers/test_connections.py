"""HTTP as servers and proxies really speak it, and what a crowd of children shares."""

import gzip
import resource
import ssl
from contextlib import aclosing, suppress

import httpx2
import pytest
import trio
import trustme

from aether_orchestra import Job, Limits, open_orchestra
from aether_orchestra._models import portable
from aether_orchestra._providers.http import pool as pool_module
from aether_orchestra._providers.http.connection import Route
from aether_orchestra._providers.http.pool import Pool, proxy_for
from aether_orchestra._util.open_files import most_connections
from support.model_server import call, fail, report, turns
from support.waiting import until

BODY = b"data: one\n\ndata: two\n\n"
OK = b"HTTP/1.1 200 OK\r\n"
SIZED = OK + b"Content-Length: %d\r\n\r\n%b" % (len(BODY), BODY)
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n" % (len(BODY), BODY)
PACKED = gzip.compress(BODY)


class Server:
    """Gives every request the same bytes."""

    def __init__(self, answer, *, hang_up=False, step=None, tls=None):
        self.answer, self.hang_up, self.step, self.tls = answer, hang_up, step, tls
        self.requests, self.connections, self.open = [], 0, 0

    async def start(self, nursery):
        [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
        self.url = (
            f"{'https' if self.tls else 'http'}://127.0.0.1:{listener.socket.getsockname()[1]}"
        )
        await nursery.start(trio.serve_listeners, self._serve, [listener])
        return self

    async def _serve(self, stream):
        self.connections += 1
        self.open += 1
        if self.tls:
            stream = trio.SSLStream(stream, self.tls, server_side=True, https_compatible=True)
        request, step = b"", self.step or len(self.answer)
        with suppress(trio.BrokenResourceError):
            async for data in stream:
                if (request := request + data).endswith(b"{}"):
                    self.requests.append(request)
                    request = b""
                    for at in range(0, len(self.answer), step):
                        await stream.send_all(self.answer[at : at + step])
                    if self.hang_up:
                        break
        await stream.aclose()
        self.open -= 1


async def post(pool, url, got=None, body=b"{}"):
    route, got = Route(httpx2.URL(f"{url}/v1?a=b"), {"x-key": "k"}, 10, 10), got or bytearray()
    connection = await pool.borrow(route)
    try:
        await connection.post(route, bytearray(body))
        await connection.read(got.extend)
        return connection.status, bytes(got)
    finally:
        await pool.give_back(route, connection)


@pytest.fixture
async def pool():
    async with aclosing(Pool({})) as pool:
        yield pool


@pytest.mark.parametrize("step", [None, 1])
@pytest.mark.parametrize(
    "answer",
    [
        SIZED,
        CHUNKED + b"0\r\n\r\n",
        CHUNKED + b"0\r\nContent-Encoding: in a trailer\r\n\r\n",
        b"HTTP/1.1 103 Early Hints\r\nContent-Encoding: gzip\r\n\r\n" + SIZED,
        SIZED.replace(b"\r\n", b"\n"),
        SIZED.replace(OK, OK + b"a: folded\r\n line\r\n"),
        OK + b"Content-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%b" % (len(PACKED), PACKED),
    ],
    ids=["sized", "chunked", "trailer", "interim", "bare newlines", "folded", "gzip"],
)
async def test_any_framing_gives_the_body_and_keeps_the_connection(pool, nursery, answer, step):
    server = await Server(answer, step=step).start(nursery)
    assert [await post(pool, server.url) for _ in range(2)] == [(200, BODY)] * 2
    assert server.connections == 1
    host = server.url.removeprefix("http://")
    head = f"POST /v1?a=b HTTP/1.1\r\nhost: {host}\r\nx-key: k\r\ncontent-length: 2"
    assert server.requests == [f"{head}\r\n\r\n{{}}".encode()] * 2


@pytest.mark.parametrize("answer", [SIZED, b"HTTP/1.0 200 OK\r\n\r\n" + BODY])
async def test_a_connection_that_the_server_closed_is_replaced(pool, nursery, answer):
    server = await Server(answer, hang_up=True).start(nursery)
    for _ in range(2):
        assert await post(pool, server.url) == (200, BODY)
        await until(lambda: not server.open)


@pytest.mark.parametrize(
    ("answer", "why", "passed_on"),
    [
        (CHUNKED, "middle of its answer", BODY),
        (SIZED[:-1], "middle of its answer", BODY[:-1]),
        (CHUNKED + b"no size\r\n", "not valid HTTP", BODY),
        (b"SSH-2.0-OpenSSH\r\n", "not valid HTTP", b""),
        (OK, "without answering", b""),
        (OK + b"a: b\r\n" * 40_000, "too long", b""),
        (CHUNKED + b"0\r\na: " + b"b" * 300_000, "too long", BODY),
    ],
    ids=range(7),
)
async def test_a_broken_answer_is_an_error_after_its_good_part(
    pool, nursery, answer, why, passed_on
):
    server, got = await Server(answer, hang_up=True).start(nursery), bytearray(b">")
    with pytest.raises(httpx2.RemoteProtocolError, match=why):
        await post(pool, server.url, got)
    assert got == b">" + passed_on


@pytest.mark.parametrize("name", ["127.0.0.1", "other.test"])
async def test_tls_checks_the_name_and_is_kept_alive(pool, nursery, tmp_path, monkeypatch, name):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    server = await Server(SIZED, tls=tls).start(nursery)
    if name == "other.test":
        with pytest.raises(httpx2.ConnectError):
            await post(pool, server.url)
        assert not server.requests
    else:
        assert [await post(pool, server.url) for _ in range(2)] == [(200, BODY)] * 2
        assert server.connections == 1


@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize("then", ["hangs up", "stops reading", "reads on"])
async def test_an_answer_that_comes_before_the_request_is_read_counts(
    pool, nursery, tmp_path, monkeypatch, secure, then
):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    status, size = 200 if then == "reads on" else 413, 16 * 2**20

    class Hasty(Server):
        async def _serve(self, plain):
            stream = trio.SSLStream(plain, tls, server_side=True) if secure else plain
            received = len(await stream.receive_some())
            await stream.send_all(SIZED.replace(b"200", b"%d" % status).removesuffix(BODY))
            while then == "reads on" and received < size:
                received += len(await stream.receive_some())
            await stream.send_all(BODY)
            if then == "stops reading":
                await trio.sleep_forever()

    server = await Hasty(b"", tls=secure).start(nursery)
    for _ in range(1 if then == "reads on" else 2):
        assert await post(pool, server.url, body=bytes(size)) == (status, BODY)


async def test_a_body_compressed_twice_is_not_unpacked(pool, nursery):
    answer = OK + b"Content-Encoding: gzip, gzip\r\n\r\n" + gzip.compress(PACKED)
    server = await Server(answer, hang_up=True).start(nursery)
    with pytest.raises(httpx2.DecodingError, match="more than once"):
        await post(pool, server.url)


@pytest.mark.parametrize("exempt", ["fd00::1", "[fd00::1]", "[fd00::1]:81", "fd00::2"])
def test_no_proxy_takes_ipv6_addresses(exempt):
    proxy = proxy_for(httpx2.URL("http://[fd00::1]:81"), {"HTTP_PROXY": "p", "NO_PROXY": exempt})
    assert proxy == ("http://p" if exempt == "fd00::2" else None)


def test_a_proxy_that_refuses_is_named(project, model, monkeypatch):
    async def refuse(*_):
        raise httpx2.ProxyError("407 Proxy Authentication Required")

    monkeypatch.setattr(pool_module, "is_local", lambda host: False)
    monkeypatch.setattr(pool_module.ProxiedConnection, "post", refuse)
    monkeypatch.setenv("http_proxy", model.url)
    monkeypatch.setenv("no_proxy", "")
    assert "through the proxy in HTTP_PROXY" in project.run().error


def test_an_error_that_quotes_the_url_shows_none_of_its_credentials(project, model):
    url = model.url.replace("//", "//user-token@") + "/v1?api-version=7&api-key=se%2Fcret-1"
    project.configure(providers={"llamacpp": {"url": url}})
    model.script = turns(fail(404, "user-token api-version=7 se%2Fcret-1 se/cret-1"))
    assert project.run().error.endswith("[hidden] api-version=7 [hidden] [hidden]")


async def test_a_proxy_is_asked_for_the_whole_url(nursery, monkeypatch):
    proxy, server = await Server(SIZED).start(nursery), await Server(SIZED).start(nursery)
    monkeypatch.setattr(pool_module, "is_local", lambda host: False)
    async with aclosing(Pool({"http_proxy": proxy.url})) as pool:
        assert [await post(pool, server.url) for _ in range(2)] == [(200, BODY)] * 2
    assert proxy.requests[0].startswith(f"POST {server.url}/v1?a=b ".encode())
    assert (proxy.connections, server.connections) == (1, 0)


async def test_an_idle_connection_gives_way_when_files_are_short(nursery, monkeypatch):
    monkeypatch.setattr(pool_module, "most_connections", lambda: 1)
    first, second = await Server(SIZED).start(nursery), await Server(SIZED).start(nursery)
    async with aclosing(Pool({})) as pool:
        await post(pool, first.url)
        await post(pool, second.url)
        await until(lambda: (first.open, second.open) == (0, 1))


async def test_requests_wait_for_their_share_of_the_open_files(project, model, monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (10, 10))
    model.script = turns(call("coding__list_files").after(0.02), report("done"))
    async with open_orchestra(project.root, limits=Limits(max_concurrency=1000)) as orchestra:
        outcomes = await orchestra.run([Job("worker", "Go.")] * 20)
    assert {outcome.reason for outcome in outcomes} == {"done"}
    assert model.connections <= most_connections() == 5


async def test_siblings_share_the_work_on_their_tools_schemas(project, model, monkeypatch):
    seen = []
    monkeypatch.setattr(portable, "portable", lambda schema: seen.append(schema) or (schema, ""))
    monkeypatch.setattr(portable, "_portable_tool", portable.by_identity(_fresh_portable_tool))
    model.script = turns(report("done"))
    async with open_orchestra(project.root) as orchestra:
        await orchestra.run([Job("worker", "Go.")] * 5)
    assert len(seen) == len(model.requests[0].body["tools"]) > 1


_fresh_portable_tool = portable._portable_tool.__wrapped__
