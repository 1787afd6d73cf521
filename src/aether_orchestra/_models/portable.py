"""Offering any tool to any provider. One illegal name or schema would fail the whole request."""

import re
from collections.abc import Callable
from functools import lru_cache
from hashlib import sha256

from attrs import evolve

from aether_orchestra._core.events import Emit
from aether_orchestra._core.messages import AssistantMessage, Request, Response, ToolSpec
from aether_orchestra._core.protocols import Model
from aether_orchestra._providers.apis.schemas import Unportable, portable
from aether_orchestra._util.caching import by_identity

_LEGAL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


@lru_cache(4096)
def alias(name: str) -> str:
    """A name that every provider takes. It depends on no other tool, so it never changes."""
    if _LEGAL_NAME.fullmatch(name):
        return name
    # The end of a long name is the tool's own; the start is only its server's.
    stem = re.sub(r"[^A-Za-z0-9_-]", "_", name)[-54:]
    digest = sha256(name.encode(errors="surrogatepass")).hexdigest()[:8]
    return f"{stem}_{digest}" if _LEGAL_NAME.match(stem) else f"_{stem}_{digest}"


class PortableTools:
    """Shows a model legal names and schemas. Everything outside sees only the originals."""

    def __init__(self, model: Model, warn: Callable[[str], None]) -> None:
        self._model = model
        self._warn = warn
        self._given: tuple[ToolSpec, ...] = ()
        self._offered: tuple[ToolSpec, ...] = ()
        self._originals: dict[str, str] = {}

    async def respond(self, request: Request, emit: Emit, /) -> Response:
        if request.tools != self._given:
            self._given = request.tools
            self._offered = tuple(filter(None, map(self._offer, request.tools)))
            self._originals = {a: t.name for t in request.tools if (a := alias(t.name)) != t.name}
        messages = tuple(
            _rename(message, alias) if isinstance(message, AssistantMessage) else message
            for message in request.messages
        )
        request = evolve(request, tools=self._offered, messages=messages)
        response = await self._model.respond(request, emit)
        message = _rename(response.message, lambda name: self._originals.get(name, name))
        return response if message is response.message else evolve(response, message=message)

    def _offer(self, tool: ToolSpec) -> ToolSpec | None:
        try:
            return _portable_tool(tool)
        except Unportable as why:
            self._warn(f"The tool {tool.name} was not offered to the model: {why}.")
            return None


@by_identity
def _portable_tool(tool: ToolSpec) -> ToolSpec:
    parameters, lost = portable(tool.parameters)
    note = f"\n\nThe arguments must also satisfy this JSON Schema: {lost}" if lost else ""
    return ToolSpec(alias(tool.name), tool.description + note, parameters, tool.hints)


def _rename(message: AssistantMessage, rename: Callable[[str], str]) -> AssistantMessage:
    for call in message.calls:
        if rename(call.name) != call.name:
            calls = tuple(evolve(each, name=rename(each.name)) for each in message.calls)
            return evolve(message, calls=calls)
    return message
