"""`web_fetch` and `web_search`. Every connection here is to a server of these tests."""

import gzip
import json
import socket
import ssl
import threading
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_network
from urllib.parse import parse_qs, urlsplit

import pytest
import trio
import trustme

from aether_orchestra import Job, SettingsError, open_orchestra
from aether_orchestra._tools.web.addresses import is_permitted
from support.model_server import call, report, turns

KEY = "brave-Zq7Zq7-key"
HTML = {"Content-Type": "text/html"}
TEXT = {"Content-Type": "text/plain"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self)
        status, headers, body = self.server.pages[urlsplit(self.path).path]
        with suppress(OSError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            while body is None and not self.server.closing.wait(0.02):  # drips for ever
                self.wfile.write(b".")
            self.wfile.write(body.encode() if isinstance(body, str) else body or b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def serve():
    """Start a site. Its `pages` map paths to (status, headers, body)."""
    with ExitStack() as stack:

        def start(address="127.0.0.1", tls=None):
            site = stack.enter_context(ThreadingHTTPServer((address, 0), Handler))
            if tls:
                site.socket = tls.wrap_socket(site.socket, server_side=True)
            site.pages, site.seen, site.closing = {}, [], threading.Event()
            site.url = f"http://{address}:{site.server_port}"
            threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(site.shutdown)
            stack.callback(site.closing.set)
            return site

        yield start


@pytest.fixture
def site(project, serve):
    site = serve()
    web = {"allowNetworks": ["127.0.0.1"], "searchUrl": f"{site.url}/search"}
    project.orchestra_json(web=web)
    return site


def fetch(url, **more):
    return "web_fetch", {"url": url, **more}


def search(query="q", **more):
    return "web_search", {"query": query, **more}


def test_a_page_becomes_markdown(site, use):
    page = (
        '<head><meta charset="shift_jis"><title>手引き</title><meta name="author" content="Ann">'
        "<style>p{}</style></head><nav>Menu</nav><form><h1>Start</h1><script>run()</script>"
        '<p>See <a href="next">世界</a>.</p><pre><code>a &lt; 1</code></pre></form>'
    )
    site.pages = {
        "/old": (301, {"Location": "/docs/start"}, ""),
        "/docs/start": (
            200,
            HTML | {"Content-Encoding": "gzip"},
            gzip.compress(page.encode("sjis")),
        ),
        "/data": (404, {"Content-Type": "application/json"}, '\ufeff{"a": "<b>é</b>"}'),
    }
    html, data = use(fetch(f"{site.url}/old", prompt="unused"), fetch(f"{site.url}/data"))
    assert html == (
        f"finalUrl: {site.url}/docs/start\nstatusCode: 200\ntitle: 手引き\nbyline: Ann\ncontent:\n"
        f"# Start\n\nSee [世界]({site.url}/docs/next).\n\n```\na < 1\n```\n"
    )
    assert data.endswith('statusCode: 404\ncontent:\n{"a": "<b>é</b>"}')


def test_size_decompression_time_and_redirects_are_bounded(site, use):
    bomb = gzip.compress(b"x" * 2**20) * 2000
    site.pages = {
        "/bomb": (200, TEXT | {"Content-Encoding": "gzip"}, bomb),
        "/stacked": (200, TEXT | {"Content-Encoding": "gzip, gzip"}, gzip.compress(bomb)),
        "/long": (200, TEXT, b"x" * 6 * 2**20),
        "/drip": (200, TEXT, None),
        "/loop": (302, {"Location": "/loop"}, None),
    }
    long, cut, stacked, slow, loop = use(
        fetch(f"{site.url}/long"),
        fetch(f"{site.url}/bomb"),
        fetch(f"{site.url}/stacked"),
        fetch(f"{site.url}/drip", timeout=200),
        fetch(f"{site.url}/loop"),
    )
    assert "5,210,880 bytes omitted" in long
    assert "truncated: true" in cut
    assert "first 5,242,880 bytes were fetched" in cut
    assert "5,210,880 bytes omitted; the full output is in" in cut
    assert "unsupported encoding" in stacked
    assert "within 200 ms" in slow
    assert "after 10 redirects" in loop
    assert sum(seen.path == "/loop" for seen in site.seen) == 11


def test_what_cannot_be_fetched_says_why(project, site, use):
    own = project.write("own.txt", "private").as_uri()
    site.pages = {
        "/image": (200, {"Content-Type": "image/png"}, b"\x89PNG"),
        "/blob": (200, {}, b"a\0b"),
        "/file": (302, {"Location": own}, ""),
        "/nowhere": (302, {"Location": "http://127.0.0.1:oops/"}, ""),
        "/broken": (200, TEXT | {"Content-Encoding": "gzip"}, b"not gzip"),
        "/short": (200, TEXT | {"Content-Length": "100"}, b"half"),
    }
    cases = {
        f"{site.url}/image": "image/png",
        f"{site.url}/blob": "binary",
        f"{site.url}/file": "not a whole http",
        f"{site.url}/nowhere": "Could not fetch",
        f"{site.url}/broken": "Could not fetch",
        f"{site.url}/short": "Could not fetch",
        f"{site.url}/a\r\nX: y": "Could not fetch",
        own: "not a whole http",
        "docs/start": "not a whole http",
        "http://127.0.0.1:99999": "port",
        site.url.replace("//", "//me:word@"): "password",
    }
    for result, why in zip(use(*map(fetch, cases)), cases.values(), strict=True):
        assert why in result


def test_loopback_is_refused_by_default_however_it_is_spelt(serve, use):
    site = serve()
    hosts = ("127.0.0.1", "localhost", "2130706433", "127.1", "[::ffff:127.0.0.1]")
    for result in use(*(fetch(f"http://{host}:{site.server_port}/") for host in hosts)):
        assert "web.allowNetworks" in result
    assert site.seen == []


def test_every_hop_is_checked(site, serve, use):
    other = serve("127.0.0.2")
    site.pages["/"] = (307, {"Location": other.url}, "")
    assert "127.0.0.2 is not a public address" in use(fetch(site.url))[0]
    assert (len(site.seen), other.seen) == (1, [])


async def test_the_checked_address_is_used_and_the_name_is_verified(
    project, model, site, serve, monkeypatch
):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("docs.test").configure_cert(tls)
    monkeypatch.setenv("SSL_CERT_FILE", str(project.write("ca.pem", authority.cert_pem.bytes())))
    secure = serve(tls=tls)
    secure.pages["/"] = (200, TEXT, "hello")
    asked = []

    class Rebinding(trio.abc.HostnameResolver):
        async def getaddrinfo(self, host, port, *_):
            address = "127.0.0.2" if host in asked else "127.0.0.1"
            asked.append(host)
            return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, port or 0))]

        async def getnameinfo(self, *_):
            raise AssertionError

    trio.socket.set_custom_hostname_resolver(Rebinding())
    names = ("docs.test", "other.test", "docs.test")
    urls = (f"https://{name}:{secure.server_port}/" for name in names)
    model.script = turns(*(call("coding__web_fetch", url=url) for url in urls), report("done"))
    async with open_orchestra(project.root) as orchestra:
        await (await orchestra.start([Job("worker", "Go.")])).wait()
    good, impostor, rebound = model.requests[-1].results
    assert good.endswith("content:\nhello")
    assert "CERTIFICATE_VERIFY_FAILED" in impostor
    assert "127.0.0.2 is not a public address" in rebound
    assert [seen.headers["Host"] for seen in secure.seen] == [f"docs.test:{secure.server_port}"]


def test_the_guard_as_a_pure_function():
    private = """0.0.0.0 10.1.2.3 100.64.0.1 127.9.9.9 169.254.169.254 172.31.0.1 192.0.0.192
        192.168.0.1 198.18.0.1 168.63.129.16 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 fe80::1%1
        fec0::1 fd00:ec2::254 ff0e::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a9fe:a9fe 64:ff9b:1::1
        2002:7f00:1:: 2001::1"""
    public = "8.8.8.8 172.32.0.1 2606:4700::1 ::ffff:8.8.8.8 64:ff9b::808:808"
    assert [address for address in private.split() if is_permitted(address, [])] == []
    assert [address for address in public.split() if not is_permitted(address, [])] == []
    allowed = [ip_network("10.0.0.0/8"), ip_network("::1")]
    assert [address for address in private.split() if is_permitted(address, allowed)] == [
        "10.1.2.3",
        "::1",
        "::ffff:10.0.0.1",
    ]


@pytest.mark.parametrize(
    ("web", "place"),
    [
        ({"allowNetworks": ["localhost"]}, "web.allowNetworks[0]"),
        ({"allowNetworks": ["10.0.0.1/8"]}, "web.allowNetworks[0]"),
        ({"allowNetworks": True}, "web.allowNetworks"),
        ({"searchUrl": "search.test"}, "web.searchUrl"),
        ([], "web"),
    ],
)
def test_a_malformed_setting_names_its_place(project, web, place):
    project.orchestra_json(web=web)
    with pytest.raises(SettingsError) as raised:
        project.run()
    assert f"$.{place}:" in str(raised.value)


def test_the_users_networks_add_to_the_projects(project, site, serve, use):
    project.write("../home/orchestra.json", json.dumps({"web": {"allowNetworks": ["127.0.0.2"]}}))
    other = serve("127.0.0.2")
    site.pages["/"], other.pages["/"] = (302, {"Location": other.url}, ""), (200, TEXT, "there")
    assert use(fetch(site.url))[0].endswith("there")


def test_search_is_listed_only_with_its_key(model, use, monkeypatch):
    for key, listed in ((" ", False), (KEY, True)):
        monkeypatch.setenv("BRAVE_SEARCH_API_KEY", key)
        use()
        assert ("coding__web_search" in model.requests[-1].tools) == listed


def test_search_sends_the_query_as_text_and_filters_by_domain(site, use, monkeypatch):
    monkeypatch.setenv("BRAVE_SEARCH_API_KEY", f"{KEY}\n")
    hosts = ("a.test", "docs.a.test", "not-a.test")
    snippet = "<strong>x</strong> &lt;T&gt;"
    hits = [{"title": "T", "url": f"https://{h}/", "description": snippet} for h in hosts]
    site.pages["/search"] = (200, {}, json.dumps({"web": {"results": hits}}))
    query = "é & count=1#"
    two, allowed, both, wrong = use(
        search(query, count=2),
        search(allowedDomains=["https://A.test/"]),
        search(allowedDomains=["a.test"], blockedDomains=["*.docs.a.test"]),
        search(blockedDomains=[""]),
    )
    assert parse_qs(urlsplit(site.seen[0].path).query) == {"q": [query], "count": ["2"]}
    assert site.seen[0].headers["X-Subscription-Token"] == KEY
    assert "- title: T\n  url: https://a.test/\n  snippet: x <T>" in two
    found = [[h for h in hosts if f"//{h}" in result] for result in (two, allowed, both)]
    assert found == [["a.test", "docs.a.test"], ["a.test", "docs.a.test"], ["a.test"]]
    assert "not a domain" in wrong


def test_search_failures_are_explained_and_the_key_stays_out(project, site, use, monkeypatch):
    monkeypatch.setenv("BRAVE_SEARCH_API_KEY", KEY)

    def answer(*page):
        return lambda: site.pages.update({"/search": page})

    site.pages["/page"] = (200, TEXT, f"it is {KEY}")
    refused, moved, garbled, empty, fetched, _ = use(
        *(answer(422, {}, f"bad token {KEY}"), search()),
        *(answer(302, {"Location": "/page"}, ""), search()),
        *(answer(200, {}, "<html>"), search()),
        *(answer(200, {}, "{}"), search()),
        fetch(f"{site.url}/page"),
        ("bash", {"command": "env > seen"}),
    )
    assert "HTTP 422. bad token [hidden key]" in refused
    assert "HTTP 302" in moved
    assert "not a list of results" in garbled
    assert empty.endswith("results: []")
    assert fetched.endswith("it is [hidden key]")
    assert [s.path for s in site.seen if KEY not in str(s.headers)] == ["/page"]
    assert KEY not in (project.root / "seen").read_text()
