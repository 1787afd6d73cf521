"""The `web_search` tool, on the Brave Search API."""

import html
import re
from contextlib import suppress
from typing import Annotated

import httpx2
from attrs import frozen
from pydantic import BaseModel, Field, ValidationError

from aether_orchestra._core.errors import ToolError
from aether_orchestra._core.messages import Json
from aether_orchestra._settings.web import SEARCH_KEY
from aether_orchestra._tools.toolset import ToolEnvironment
from aether_orchestra._tools.typed import OPEN_WORLD, READS, tool
from aether_orchestra._tools.web.transfer import HEADERS, Trust, attempt, read_body
from aether_orchestra._util.text import one_line

_BRAVE = "https://api.search.brave.com/res/v1/web/search"
_SECONDS = 30
_MAX_COUNT = 20
_HIGHLIGHT = re.compile(r"</?strong>")

Domains = Annotated[list[str] | None, Field(max_length=100)]


class _Hit(BaseModel):
    url: str
    title: str | None = None
    description: str | None = None


class _Hits(BaseModel):
    results: list[_Hit] = []


class _Reply(BaseModel):
    web: _Hits | None = None  # absent when nothing is found


@frozen
class WebSearch:
    _host: ToolEnvironment

    @tool(READS | OPEN_WORLD)
    async def web_search(
        self,
        query: Annotated[str, Field(pattern=r"\S", max_length=400)],
        count: Annotated[int, Field(ge=1, le=_MAX_COUNT)] = 10,
        allowed_domains: Annotated[Domains, "Keep only these sites, with subdomains."] = None,
        blocked_domains: Annotated[Domains, "Drop these sites, with subdomains."] = None,
    ) -> Json:
        """Search the web. The domain lists filter the top 20 results; to search one site in
        depth, put site:example.org in the query.
        """
        allowed, blocked = _domains(allowed_domains), _domains(blocked_domains)
        hits = await self._ask(query, _MAX_COUNT if allowed or blocked else count)
        kept = [
            {
                "title": self._plain(hit.title),
                "url": hit.url,
                "snippet": self._plain(hit.description),
            }
            for hit in hits
            if (not allowed or _within(hit.url, allowed)) and not _within(hit.url, blocked)
        ]
        dropped = len(hits) - len(kept)
        note = f"The domain lists removed {dropped} results." if dropped else None
        return {"query": query, "note": note, "results": kept[:count]}

    async def _ask(self, query: str, count: int) -> list[_Hit]:
        key, own = self._host.search_key, self._host.settings.web.search_url
        if not (key.isascii() and key.isprintable()):
            raise ToolError(f"{SEARCH_KEY} has characters that no key has.")
        headers = {**HEADERS, "Accept": "application/json", "X-Subscription-Token": key}
        with attempt("search", _SECONDS):
            url = httpx2.URL(own or _BRAVE).copy_merge_params({"q": query, "count": count})
            tls = await self._host.shared(Trust).context(url)
            try:
                client = httpx2.AsyncClient(verify=tls, timeout=None, trust_env=own is None)
            except (ValueError, ImportError, httpx2.InvalidURL):
                # The cause is left out because it can quote the proxy's password.
                raise ToolError("The proxy in HTTPS_PROXY or ALL_PROXY cannot be used.") from None
            # Redirects are not followed: they would pass the key on.
            async with client, client.stream("GET", url, headers=headers) as response:
                body, _ = await read_body(response)
        if response.status_code != 200:
            said = one_line(self._host.secrets.hide(body.decode(errors="replace")), 300)
            advice = " Wait a moment, then try again." if response.status_code == 429 else ""
            raise ToolError(f"The search failed with HTTP {response.status_code}.{advice} {said}")
        try:
            found = _Reply.model_validate_json(body).web
        except ValidationError:
            raise ToolError("The search service's reply is not a list of results.") from None
        return found.results if found else []

    def _plain(self, markup: str | None) -> str:
        text = html.unescape(_HIGHLIGHT.sub("", markup or ""))
        return one_line(self._host.secrets.hide(text), 1000)


def _host_of(url: str) -> str:
    with suppress(httpx2.InvalidURL, UnicodeError):
        return httpx2.URL(url).raw_host.decode().lower().strip(".")
    return ""


def _domains(given: list[str] | None) -> list[str]:
    """Models also write a domain as a URL, or with a wildcard."""
    domains = []
    for text in given or ():
        bare = text.strip().rpartition("://")[2].removeprefix("*.")
        if not (domain := _host_of(f"https://{bare}")):
            raise ToolError(f"{one_line(text, 80)!r} is not a domain, such as example.org.")
        domains.append(domain)
    return domains


def _within(url: str, domains: list[str]) -> bool:
    host = f".{_host_of(url)}"
    return any(host.endswith(f".{domain}") for domain in domains)
