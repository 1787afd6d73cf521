"""Streams that last long enough to be read at intervals."""

import random
import ssl
from base64 import b64encode
from contextlib import aclosing, suppress
from itertools import pairwise

import httpx2
import pytest
import trio
import trustme
from hypothesis import given
from hypothesis import strategies as st
from trio.testing import MockClock

from aether_orchestra import Job, TextDelta, open_orchestra
from aether_orchestra._providers.apis.sse import EventReader
from aether_orchestra._providers.http import pool as pool_module
from aether_orchestra._providers.http import transport
from aether_orchestra._providers.http.connection import Route
from aether_orchestra._providers.http.pool import Pool
from aether_orchestra._providers.http.read_timer import ReadTimer
from support.model_server import raw, sse, turns
from support.waiting import until

HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
TOKEN, END = b"1\r\nx\r\n", b"0\r\n\r\n"
GAP = 0.02


class Provider:
    """Answers over TLS with `tokens` records at 50 a second, and then does as `ending` says."""

    def __init__(self, tls, tokens, ending="whole", token=TOKEN):
        self.tls, self.tokens, self.ending, self.token = tls, tokens, ending, token
        self.connections, self.sent, self.ended, self.left = 0, [], [], []

    async def start(self, nursery):
        [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
        self.port = listener.socket.getsockname()[1]
        await nursery.start(trio.serve_listeners, self._serve, [listener])
        return self

    async def _serve(self, plain):
        self.connections += 1
        stream = trio.SSLStream(plain, self.tls, server_side=True, https_compatible=True)
        with suppress(trio.BrokenResourceError):
            while await stream.receive_some():
                await stream.send_all(HEAD)
                for _ in range(self.tokens):
                    await trio.sleep(GAP)
                    await stream.send_all(self.token)
                    self.sent.append(trio.current_time())
                self.ended.append(trio.current_time())
                match self.ending:
                    case "whole":
                        await stream.send_all(END)
                    case "not HTTP":
                        await stream.send_all(b"no size\r\n")
                    case "not TLS":
                        await plain.send_all(b"\x17\x03\x03\x00\x20" + bytes(32))
                    case "goodbye":
                        await stream.unwrap()
                    case "hang-up":
                        return
        self.left.append(trio.current_time())


class Reader:
    def __init__(self, pool, provider, idle_seconds=60):
        url = httpx2.URL(f"https://127.0.0.1:{provider.port}/v1")
        self.pool, self.route = pool, Route(url, {}, 60, idle_seconds)
        self.body, self.times = b"", []

    def take(self, chunk):
        self.body += chunk
        self.times.append(trio.current_time())

    async def run(self, body=b"{}"):
        connection = await self.pool.borrow(self.route)
        try:
            await connection.post(self.route, bytearray(body))
            await connection.read(self.take)
        finally:
            await self.pool.give_back(self.route, connection)
        return trio.current_time()


@pytest.fixture
def tls(tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return context


@pytest.fixture
def clock():
    """Virtual time on real sockets: both ends are in one loop, and loopback delivers at once."""
    return MockClock(autojump_threshold=0.0001)


@pytest.fixture
async def pool():
    async with aclosing(Pool({})) as pool:
        yield pool


async def test_a_long_stream_is_read_seldom_and_no_token_waits_long(clock, pool, nursery, tls):
    provider = await Provider(tls, 400).start(nursery)
    reader = Reader(pool, provider)
    await reader.run()
    assert reader.body == b"x" * 400
    assert len(reader.times) < 90
    assert max(later - earlier for earlier, later in pairwise(reader.times)) < 0.3


@pytest.mark.parametrize(("tokens", "count"), [(20, 20), (100, 12)])
async def test_the_end_of_a_turn_is_seen_soon_on_average(clock, pool, nursery, tls, tokens, count):
    provider, late = await Provider(tls, tokens).start(nursery), []
    pool._timer._random.seed(1)
    for _ in range(count):
        late.append(await Reader(pool, provider).run() - provider.ended[-1])
    assert sum(late) / count <= max(0.03, 0.03 * tokens * GAP)
    assert provider.connections == 1


@pytest.mark.parametrize(("tokens", "size"), [(4, 1), (20, 60_000)], ids=["brief", "fast"])
async def test_a_brief_or_a_fast_stream_is_not_held_up(clock, pool, nursery, tls, tokens, size):
    token = b"%x\r\n%b\r\n" % (size, bytes(size))
    provider = await Provider(tls, tokens, token=token).start(nursery)
    reader, began = Reader(pool, provider), trio.current_time()
    ended = await reader.run()
    assert len(reader.body) == tokens * size
    assert ended - began <= tokens * GAP + (0.06 if size > 1 else 0.001)


async def test_once_the_end_is_near_the_rest_is_read_as_it_comes(clock, pool, nursery, tls):
    provider = await Provider(tls, 100).start(nursery)
    reader = Reader(pool, provider)
    take = reader.take
    reader.take = lambda chunk: take(chunk) or ("near" if len(reader.body) > 80 else None)
    assert await reader.run() == provider.ended[0]


async def test_thinking_is_read_less_often_and_delays_no_answer(clock, pool, nursery, tls):
    provider = await Provider(tls, 60).start(nursery)
    reader = Reader(pool, provider)
    take = reader.take
    reader.take = lambda chunk: take(chunk) or ("far" if len(reader.body) <= 50 else None)
    assert await reader.run() - provider.ended[0] <= 0.061
    assert len(reader.times) < 22


async def test_a_stream_that_stalls_is_noticed(clock, pool, nursery, tls):
    provider = await Provider(tls, 100, "stall").start(nursery)
    reader = Reader(pool, provider, idle_seconds=30)
    with pytest.raises(httpx2.ReadTimeout):
        await reader.run()
    assert reader.body == b"x" * 100
    assert 30 <= trio.current_time() - provider.ended[0] < 31


@pytest.mark.parametrize(
    ("ending", "error"),
    [
        ("hang-up", httpx2.RemoteProtocolError),
        ("goodbye", httpx2.RemoteProtocolError),
        ("not HTTP", httpx2.RemoteProtocolError),
        ("not TLS", ssl.SSLError),
    ],
)
async def test_a_break_comes_after_all_that_was_sent_and_spares_other_streams(
    clock, pool, nursery, tls, ending, error
):
    sound = Reader(pool, await Provider(tls, 40).start(nursery))
    broken = Reader(pool, await Provider(tls, 20, ending).start(nursery))
    async with trio.open_nursery() as both:
        both.start_soon(sound.run)
        await trio.sleep(0.1)
        with pytest.raises(error):
            await broken.run()
    assert (len(sound.body), len(broken.body)) == (40, 20)


@pytest.mark.parametrize("which", [0, 1], ids=["the one that keeps time", "another"])
async def test_a_cancel_is_immediate_and_the_other_stream_goes_on(clock, pool, nursery, tls, which):
    provider = await Provider(tls, 60).start(nursery)
    readers = [Reader(pool, provider) for _ in range(2)]

    async def cancelled():
        with trio.move_on_after(0.71) as scope:
            await readers[which].run()
        assert trio.current_time() == scope.deadline
        await trio.sleep(3 * GAP)
        assert len(provider.left) == 1

    async with trio.open_nursery() as both:
        for index, reader in enumerate(readers):
            both.start_soon(cancelled if index == which else reader.run)
            await trio.sleep(0.1)
    assert len(readers[1 - which].body) == 60
    assert max(b - a for a, b in pairwise(readers[1 - which].times)) < 0.11


@pytest.mark.parametrize("size", [4097, 100_000, 3_000_000])
async def test_a_large_request_and_its_echo_cross_tls_whole(pool, nursery, tls, size):
    body = random.Random(size).randbytes(size)

    async def echo(plain):
        stream, got = trio.SSLStream(plain, tls, server_side=True), b""
        while len(got.partition(b"\r\n\r\n")[2]) < size:
            got += await stream.receive_some()
        await stream.send_all(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % size + got[-size:])
        await trio.sleep_forever()

    provider = Provider(tls, 0)
    provider._serve = echo
    reader = Reader(pool, await provider.start(nursery))
    await reader.run(body)
    assert reader.body == body


async def test_handshakes_take_turns_and_a_silent_server_holds_up_no_other(
    clock, pool, nursery, tls, monkeypatch
):
    monkeypatch.setattr(transport, "_MOST_HANDSHAKES", 2)
    sound, silent, ended = await Provider(tls, 2).start(nursery), Provider(tls, 0), []
    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")  # Nobody accepts.
    silent.port = listener.socket.getsockname()[1]

    async def time_out():
        with pytest.raises(httpx2.ConnectTimeout):
            await Reader(pool, silent).run()
        ended.append(round(trio.current_time()))

    readers = [Reader(pool, sound) for _ in range(5)]
    async with listener, trio.open_nursery() as everyone:
        for _ in range(3):
            everyone.start_soon(time_out)
        for reader in readers:
            everyone.start_soon(reader.run)
    assert ended == [60, 60, 120]
    assert [reader.body for reader in readers] == [b"xx"] * 5
    assert max(reader.times[-1] for reader in readers) < 1


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0, 0.4), st.floats(0, 2)), max_size=5))
def test_every_stream_is_polled_in_time_whoever_comes_and_goes(streams):
    async def stream(timer, start, interval, lasts):
        await trio.sleep(start)
        times = [trio.current_time()]

        def poll(now):
            times.append(now)
            return interval if len(times) < 8 else None

        with trio.move_on_after(lasts):
            await timer.keep_polling(poll, interval)
        times.append(trio.current_time())
        assert len(times) <= 9
        assert max(b - a for a, b in pairwise(times)) <= min(max(interval, 0.04), 0.24) + 0.021

    async def main():
        timer = ReadTimer()
        async with trio.open_nursery() as nursery:
            for each in streams:
                nursery.start_soon(stream, timer, *each)

    trio.run(main, clock=MockClock(autojump_threshold=0))


LINES = [b"data: {1}", b"data:{2}", b"data: [DONE]", b"event: a.b", b": data: {3}", b"", b"", b"\r"]


@given(st.lists(st.lists(st.sampled_from(LINES), min_size=1, max_size=6), max_size=4))
def test_whole_events_are_read_as_they_are_byte_by_byte(groups):
    def events(chunks):
        reader = EventReader()
        return [event for chunk in [*chunks, b""] for event in reader.feed(chunk)]

    chunks = [b"\n".join(lines) + b"\n" for lines in groups]
    assert events(chunks) == events(bytes([byte]) for byte in b"".join(chunks))


async def test_a_watcher_gets_all_the_text_while_the_turn_lasts(project, model):
    words = [f"word{n} " for n in range(30)]
    events = sse(*({"choices": [{"delta": {"content": word}}]} for word in words))
    model.script = turns(raw(events).paced(0.015).stall())
    async with open_orchestra(project.root) as orchestra:
        batch, pieces = await orchestra.start([Job("worker", "Go.")]), []
        async with batch.watch() as seen:
            async for event in seen:
                pieces += [event.text] if isinstance(event, TextDelta) else []
                if "".join(pieces) == "".join(words):
                    batch.cancel()
        [outcome] = await batch.wait()
        await until(lambda: not model.in_flight)
    assert (outcome.reason, outcome.output) == ("cancelled", "".join(words))


@pytest.mark.parametrize(
    ("answer", "why"),
    [(b"HTTP/1.0 200 OK", None), (b"HTTP/1.1 407 No", "407 Proxy Auth"), (b"?", "not valid HTTP")],
)
async def test_tls_goes_through_a_proxys_tunnel(clock, nursery, tls, monkeypatch, answer, why):
    provider, asked = await Provider(tls, 10).start(nursery), []

    async def copy(source, sink):
        with suppress(trio.BrokenResourceError):
            async for data in source:
                await sink.send_all(data)

    async def proxy(client):
        asked.append(await client.receive_some())
        await client.send_all(answer + b"\r\n\r\n")
        server = await trio.open_tcp_stream("127.0.0.1", provider.port)
        async with server, trio.open_nursery() as both:
            both.start_soon(copy, client, server)
            both.start_soon(copy, server, client)

    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    await nursery.start(trio.serve_listeners, proxy, [listener])
    monkeypatch.setattr(pool_module, "is_local", lambda host: False)
    environ = {"https_proxy": f"me:p%40ss@127.0.0.1:{listener.socket.getsockname()[1]}"}
    async with aclosing(Pool(environ)) as pool:
        reader = Reader(pool, provider)
        if why:
            with pytest.raises(httpx2.ProxyError, match=why):
                await reader.run()
        else:
            await reader.run()
            await reader.run()
            assert reader.body == b"x" * 20
    [request] = asked
    assert request.startswith(b"CONNECT 127.0.0.1:%d HTTP/1.1\r\n" % provider.port)
    assert b"Proxy-Authorization: Basic %b\r\n" % b64encode(b"me:p@ss") in request
