"""What the server knows of the host at the other end."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from attrs import frozen

from aether_orchestra import Caller, ParentCall
from aether_orchestra_mcp.tasks.foreground import RequestContext
from aether_orchestra_mcp.tasks.store import Json

# Of a host's limit on a call, the most that is kept for writing and sending the answer.
_MARGIN_SECONDS = 20


@frozen
class _Limits:
    """The size at which a host cuts a result, and the time at which it cancels a call."""

    max_bytes: int | None = None
    seconds: float | None = None


# By the start of the name that the client gives. In all of these, a model reads the result.
_KNOWN = {
    "claude-code": _Limits(),
    "codex": _Limits(39_000, 300),
    "gemini-cli": _Limits(39_000, 600),
    "opencode": _Limits(50_000),
    "cursor": _Limits(),
    "visual studio code": _Limits(),
}


@frozen(kw_only=True)
class HostOptions:
    """The server's flags, which replace what a host's name implies. `local` is true on stdio."""

    local: bool
    results: Literal["short", "full"] | None = None
    timeout: float | None = None

    def caller(self, context: RequestContext) -> Caller:
        params = context.session.client_params
        name = params.client_info.name.lower() if params else ""
        known = next((limits for start, limits in _KNOWN.items() if name.startswith(start)), None)
        limits = known or _Limits()
        seconds = self.timeout or limits.seconds
        return Caller(
            short=self.results == "short" if self.results else known is not None,
            max_bytes=limits.max_bytes,
            max_seconds=seconds and seconds - min(seconds / 4, _MARGIN_SECONDS),
            read_only=_codex_turn(context).get("sandbox_mode") == "read-only",
            local=self.local,
        )


def workspaces(context: RequestContext) -> list[Path]:
    """The repositories that Codex is open in. It has no roots."""
    found = _codex_turn(context).get("workspaces")
    return list(map(Path, found)) if isinstance(found, dict) else []


def tool_result(result: Json, context: RequestContext | None) -> Json:
    """Most hosts show their model one of the two copies. A script in Codex prints both."""
    text = ParentCall.text(result)
    if context and "model" in _codex_turn(context):
        text = "See structuredContent."
    content = [{"type": "text", "text": text}]
    return {"content": content, "structuredContent": result, "isError": False}


def _codex_turn(context: RequestContext) -> Mapping[str, Any]:
    meta: Mapping[str, Any] = context.meta or {}
    turn = meta.get("x-codex-turn-metadata")
    return turn if isinstance(turn, dict) else {}
