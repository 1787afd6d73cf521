"""Our side of a model's subprocess: starting it, following its preparation, sharing its slots.

The process belongs to `Server.run`, in the orchestra's nursery, so no child's cancellation
touches it. Once `run` has ended, for any reason, `failure` is set and nobody is left waiting.
"""

import json
import math
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import trio
from attrs import field, frozen

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import ModelError, SetupError
from aether_orchestra._core.events import Emit, Notice
from aether_orchestra._core.messages import Request, Response
from aether_orchestra._core.protocols import Model
from aether_orchestra._process import Capture, describe_exit, open_process
from aether_orchestra._providers.rate_limiter import RateLimiter
from aether_orchestra._util.text import one_line

STALL_SECONDS = 600  # loading shows no progress, and may read tens of gigabytes
_WORKER = "aether_orchestra._providers.local.worker"


@frozen
class LocalAddress:
    """A server that is ready. `takes_tools` is false if its chat template ignores them."""

    url: str
    key: str = field(repr=False)
    slots: RateLimiter = field(converter=RateLimiter)
    tiny: bool
    takes_tools: bool


class Server:
    def __init__(self, model_id: str, root: Path, environ: Mapping[str, str]) -> None:
        self.failure: str | None = None
        self._model_id = model_id
        self._root = root
        self._environ = environ
        self._log = Capture(head=0, tail=4096)
        self._endpoint: LocalAddress | None = None
        self._notice = Notice(f"{model_id}: starting")
        self._changed = trio.Event()

    async def wait_ready(self, context: ChildContext) -> LocalAddress:
        """Show the preparation to a child's watchers, with its clock stopped."""
        with context.waiting():
            while self.failure is None:
                if self._endpoint is not None:
                    return self._endpoint
                context.emit(self._notice)
                await self._changed.wait()
        raise SetupError(self.failure)

    async def run(self) -> None:
        # -P keeps the project's own files from shadowing modules.
        argv = [sys.executable, "-P", "-m", _WORKER, self._model_id, str(self._root)]
        failure = "the model's server was stopped"
        try:
            async with open_process(argv, cwd=self._root, env=self._environ) as process:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._log.drain, process.stderr)
                    failure, show_log = await self._follow(process)
                    nursery.cancel_scope.deadline = trio.current_time() + 1  # for its last words
                if show_log and (lines := self._log.data.decode(errors="replace").splitlines()):
                    failure += "; its log ends: " + " | ".join(map(one_line, lines[-5:]))
        except (OSError, ValueError) as error:
            failure = f"the model's server cannot start: {error}"
        finally:
            self.failure = failure
            self._changed.set()

    async def _follow(self, process: trio.Process) -> tuple[str, bool]:
        """Relay the worker's messages. Return how it failed, and whether its log may say why."""
        assert process.stdout is not None
        pending = b""
        with trio.move_on_after(STALL_SECONDS) as stall:
            async for chunk in process.stdout:
                *lines, pending = (pending + chunk).split(b"\n")
                # Python's start-up hooks can print before the worker takes over stdout.
                for message in (json.loads(line) for line in lines if line.startswith(b'{"')):
                    if "error" in message:
                        return message["error"], message.get("show_log", False)
                    if "progress" in message:
                        text = f"{self._model_id}: {message['progress']}"
                        self._notice = Notice(text, message["fraction"])
                        stall.deadline = trio.current_time() + STALL_SECONDS
                    else:
                        self._endpoint = LocalAddress(**message)
                        stall.deadline = math.inf
                    self._changed.set()
                    self._changed = trio.Event()
            return f"the model's server {describe_exit(await process.wait())}", True
        step = self._notice.message.removeprefix(f"{self._model_id}: ")
        return f"no progress for {STALL_SECONDS} s while {step}; try again", True


@frozen
class Served:
    """Says what the server cannot do, and why it is gone if it is."""

    _model: Model
    _server: Server
    _endpoint: LocalAddress
    _warn: Callable[[str], None]

    async def respond(self, request: Request, emit: Emit, /) -> Response:
        if request.tools and not self._endpoint.takes_tools:
            self._warn("this model's chat template ignores tools; use one made for tool calls")
        if self._server.failure is not None:
            raise ModelError(self._server.failure)
        return await self._model.respond(request, emit)
