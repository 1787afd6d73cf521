"""One session with a server, through the official client."""

import json
import logging
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import trio
from attrs import evolve
from mcp import Client, InputRequiredRoundsExceededError, types
from mcp.client.oauth import AuthorizationRequiredError
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import ValidationError

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import ToolError
from aether_orchestra._core.events import Notice
from aether_orchestra._core.messages import Json, ToolResult, ToolSpec
from aether_orchestra._settings.definitions import HttpServer, SigV4, StdioServer
from aether_orchestra._tools.mcp import resources
from aether_orchestra._tools.mcp.calls import (
    MAX_QUESTIONS,
    SILENCE_SECONDS,
    PendingCall,
    PendingCalls,
)
from aether_orchestra._tools.mcp.convert import tool_result, well_formed_json
from aether_orchestra._tools.mcp.errors import ServerError, SessionLostError, SignInError
from aether_orchestra._tools.mcp.http import HttpTransport
from aether_orchestra._tools.mcp.listing import Listing
from aether_orchestra._tools.mcp.oauth import Account, uses_oauth
from aether_orchestra._tools.mcp.sigv4 import SigV4Auth
from aether_orchestra._tools.mcp.stdio import StdioTransport
from aether_orchestra._tools.mcp.transport import Transport
from aether_orchestra._tools.toolset import ToolEnvironment
from aether_orchestra._util.groups import lone
from aether_orchestra._util.secrets import Secrets
from aether_orchestra._util.text import one_line, well_formed

START_SECONDS = 120  # `npx` and `uvx` may have to download the server first

# Without a handler, Python prints the SDK's logged tracebacks on stderr. What matters in them
# reaches the child as an error, and a program that sets up logging still gets them.
for _name in ("mcp.client", "mcp.shared", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


async def hold_connection(
    server: StdioServer | HttpServer,
    directory: Path,
    environment: ToolEnvironment,
    ready: Callable[["McpConnection"], None],
) -> None:
    """Connect, hand the connection to `ready`, and keep it open for as long as it is of use."""

    async def hold(transport: Transport, mode: str) -> None:
        await McpConnection(server.name, transport, mode, environment.secrets).hold(ready)

    if isinstance(server, HttpServer):
        await hold(HttpTransport(server, _auth(server, environment)), "auto")
        return
    try:
        await hold(StdioTransport(server, directory, environment), "auto")
    except _HandshakeCutError:
        # Some older servers exit if their first request is not `initialize`.
        await hold(StdioTransport(server, directory, environment), "legacy")


def _auth(server: HttpServer, environment: ToolEnvironment) -> Account | SigV4Auth | None:
    if isinstance(server.auth, SigV4):
        return SigV4Auth(server.auth, environment)
    if uses_oauth(server):
        return Account(server, environment.settings.root, environment.environ, environment.secrets)
    return None


class _HandshakeCutError(ServerError):
    """The server went away before the protocol's version was agreed."""


class McpConnection:
    """One task runs `hold`. Any task may then use the rest."""

    def __init__(self, name: str, transport: Transport, mode: str, secrets: Secrets) -> None:
        self.instructions = ""
        self._name = name
        self._transport = transport
        self._secrets = secrets
        self._calls = PendingCalls(name)
        self._listing = Listing(secrets)
        self._client = Client(
            transport.open(),
            mode=mode,
            client_info=types.Implementation(
                name="aether-orchestra", version=version("aether-orchestra")
            ),
            message_handler=self._listing.notice,
            elicitation_callback=self._calls.answer,
            elicitation_capabilities=types.ElicitationCapability(
                form=types.FormElicitationCapability()
            ),
            input_required_max_rounds=MAX_QUESTIONS,
            # The tool has run by then, and a model can read a result that breaks its schema.
            validate_tool_results=False,
            cache=None,
        )

    @property
    def usable(self) -> bool:
        return not self._transport.ended.is_set()

    @property
    def ending(self) -> str:
        return self._transport.ending

    async def hold(self, ready: Callable[["McpConnection"], None]) -> None:
        agreed = False
        try:
            with trio.move_on_after(START_SECONDS) as starting:
                async with self._client, trio.open_nursery() as nursery:
                    agreed = True
                    self.instructions = well_formed(self._client.instructions or "")
                    await self._listing.start(self._client, nursery)
                    starting.deadline = float("inf")
                    ready(self)
                    await self._transport.ended.wait()
                    await self._calls.drain()  # over HTTP, they can still be answered
                    nursery.cancel_scope.cancel()
        except Exception as error:
            cause = lone(error)
            if isinstance(cause, AuthorizationRequiredError):
                raise SignInError(self._explain(cause)) from error
            cut = not agreed and isinstance(cause, ConnectionClosedError)
            raise (_HandshakeCutError if cut else ServerError)(self._explain(cause)) from error
        finally:
            self._transport.end("was disconnected")
        if starting.cancelled_caught:
            raise ServerError(
                f"did not start within {START_SECONDS} s{self._transport.last_words()}"
            )

    async def tools(self, context: ChildContext) -> list[ToolSpec]:
        """The tools, listed again if they may have changed. A server's own keep their names."""
        listing = self._listing
        await listing.refresh(self._client)
        if not listing.whole:
            context.warn(
                f"MCP server {self._name!r} never ended its list of tools, "
                f"so the child has the {len(listing.tools)} that it gave"
            )
        ours = (resources.LIST, resources.READ) if listing.lists_resources else ()
        taken = {spec.name for spec in listing.tools}
        return [*listing.tools, *(spec for spec in ours if spec.name not in taken)]

    async def call(self, spec: ToolSpec, arguments: Json, context: ChildContext) -> ToolResult:
        if not self.usable:
            raise ServerError(self.ending)
        call = PendingCall(context)

        async def progress(progress: float, total: float | None, message: str | None) -> None:
            if not call.done.is_set():
                call.heard()
                share = progress / total if total and 0 <= progress <= total else None
                said = self._secrets.hide(f"{spec.name}: {message or 'working'}")
                context.emit(Notice(one_line(said), share))

        try:
            with self._calls.pending(call):
                result = await self._send(spec, well_formed_json(arguments), progress)
                return evolve(result, text="\n".join(filter(None, [result.text, *call.notes])))
        except ToolError:
            raise
        except SessionNotFoundError as error:
            raise SessionLostError(self.ending) from error
        except Exception as error:
            message = self._explain(lone(error))
            if isinstance(error, ConnectionClosedError):
                message += "\nThe call was not repeated, and may or may not have taken effect."
            raise ServerError("\n".join([message, *call.notes])) from error
        raise ServerError(
            f"was silent for {SILENCE_SECONDS} s, so the call was cancelled. "
            "It may have taken effect."
        )

    async def _send(self, spec: ToolSpec, arguments: Json, progress: ProgressFnT) -> ToolResult:
        client = self._client
        if spec is resources.LIST:
            return await resources.list_resources(client)
        if spec is resources.READ:
            return await resources.read_resource(client, arguments)
        answer = await client.call_tool(spec.name, arguments, progress_callback=progress)
        if client.server_capabilities.resources is not None and not self._listing.lists_resources:
            answer = await resources.with_linked(client, answer)
        return tool_result(answer)

    def _explain(self, error: BaseException) -> str:
        if isinstance(error, ServerError):
            return str(error)
        if known := self._transport.explain(error):
            return known
        if isinstance(error, MCPError):
            data = "" if error.data is None else f" {json.dumps(error.data, ensure_ascii=False)}"
            return f"answered with error {error.code}: {error.message}{data}"
        if isinstance(error, InputRequiredRoundsExceededError):
            return f"still wanted input after {MAX_QUESTIONS} rounds"
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            return f"sent a malformed answer: {'.'.join(map(str, first['loc']))}: {first['msg']}"
        return f"failed: {str(error) or type(error).__name__}"
