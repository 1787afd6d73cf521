"""Opening a session with an agent: a new one, or the one that a child's transcript names."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import trio
from attrs import frozen

from aether_orchestra._acp.connection import Connection, Rejected, as_object, as_objects, as_text
from aether_orchestra._core.errors import SetupError
from aether_orchestra._core.messages import Json
from aether_orchestra._settings.definitions import HttpServer, StdioServer

VERSION = 1
START_SECONDS = 120
_QUIET_SECONDS = 0.3
_LEAVES_UNANSWERED = {"outcome": {"outcome": "cancelled"}}


@frozen
class Session:
    """Unless it `is_loaded`, the agent knows nothing of the child's past."""

    id: str
    is_loaded: bool


async def ignore(method: str, _: Json) -> Json | None:
    return _LEAVES_UNANSWERED if method == "session/request_permission" else None


async def open_session(
    connection: Connection,
    *,
    cwd: Path,
    servers: Sequence[StdioServer | HttpServer],
    meta: Json,
    mode: str | None,
    earlier: str | None,
) -> Session:
    """Raises `Broken` or `Rejected`, or `SetupError` with what follows the agent's name."""
    with trio.move_on_after(START_SECONDS):
        hello = {"protocolVersion": VERSION, "clientCapabilities": {}}
        agent = await connection.call("initialize", hello, ignore)
        if (version := agent.get("protocolVersion")) != VERSION:
            raise SetupError(f"speaks version {version!r:.20} of ACP, and we speak {VERSION}")
        able = as_object(agent.get("agentCapabilities"))
        http = bool(as_object(able.get("mcpCapabilities")).get("http"))
        where: Json = {"cwd": str(cwd), "mcpServers": list(_entries(servers, http=http))}
        where |= {"_meta": meta} if meta else {}
        opened = None
        if earlier and able.get("loadSession"):
            with suppress(Rejected):  # It may have been killed before it saved anything.
                opened = await _load(connection, where | {"sessionId": earlier})
        if earlier and opened is not None:
            session = Session(earlier, is_loaded=True)
        else:
            opened = await connection.call("session/new", where, ignore)
            session = Session(as_text(opened.get("sessionId")), is_loaded=False)
        if not session.id:
            raise connection.abandon("gave its session no id")
        await _set_mode(connection, session, as_object(opened.get("modes")), mode)
        return session
    raise connection.abandon(f"did not start within {START_SECONDS} s")


async def _load(connection: Connection, params: Json) -> Json:
    """Its history is replayed as updates, and by Gemini CLI even after the result."""
    opened = await connection.call("session/load", params, ignore)
    with trio.move_on_after(_QUIET_SECONDS) as quiet:

        async def wait_on(method: str, params: Json) -> Json | None:
            quiet.relative_deadline = _QUIET_SECONDS
            return await ignore(method, params)

        await connection.result(None, wait_on)
    return opened


async def _set_mode(
    connection: Connection, session: Session, modes: Json, wanted: str | None
) -> None:
    """Its user's settings may have started it in a mode in which it asks nothing."""
    offered = [each.get("id") for each in as_objects(modes.get("availableModes"))]
    if wanted and offered and wanted not in offered:
        raise SetupError(f"has no mode {wanted!r}, in which it would ask before it acts")
    if (mode := wanted or "default") in offered and mode != modes.get("currentModeId"):
        await connection.call("session/set_mode", {"sessionId": session.id, "modeId": mode}, ignore)


def _entries(servers: Sequence[StdioServer | HttpServer], *, http: bool) -> Iterator[Json]:
    for server in servers:
        pairs = server.env if isinstance(server, StdioServer) else server.headers
        listed = [{"name": name, "value": value} for name, value in pairs]
        if isinstance(server, StdioServer):
            yield {
                "name": server.name,
                "command": server.command,
                "args": server.args,
                "env": listed,
            }
        elif http:
            yield {"type": "http", "name": server.name, "url": server.url, "headers": listed}
