"""The `bash` tool, in the foreground and the background."""

import math
import re
import shlex
from typing import Annotated

import trio
from attrs import frozen
from pydantic import Field

from aether_orchestra._core.actions import STOPPED
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import ToolError
from aether_orchestra._core.messages import Json
from aether_orchestra._process import Capture, Completed, run_command
from aether_orchestra._tools.coding.background import Background, BackgroundCommand
from aether_orchestra._tools.coding.permissions import Permissions
from aether_orchestra._tools.coding.workspace import Workspace
from aether_orchestra._tools.env_files import EnvFiles
from aether_orchestra._tools.masks import refuse_mask
from aether_orchestra._tools.render import Verbatim
from aether_orchestra._tools.saved_output import BatchOutput
from aether_orchestra._tools.typed import CHANGES, OPEN_WORLD, tool

_HEAD_AND_TAIL_BYTES = (4000, 12_000)
_MAX_COMMAND_BYTES = 120_000  # Linux takes 128 KiB in one argument
_DEFAULT_MS, _MAX_MS = 120_000, 600_000
_FIRST_LOOK_MS = 200  # a command that fails at once is then not reported as running

# `bash` takes the other tool's name as a command, for agents whose filter allows only `bash`.
_READ = "read_background_bash"
_READ_COMMAND = re.compile(rf"{_READ} +(?P<id>[\w-]+)(?: +--wait[ =](?P<ms>\d{{1,9}}))?( +--stop)?")
_READ_USAGE = f"{_READ} ID [--wait MS] [--stop]"
_LEFT_RUNNING = (
    "It left processes in the background, and they were stopped as it exited. To keep one "
    "running, give it alone, without &, and set runInBackground."
)


def _as_line(arguments: Json) -> Json:
    """Accept a command in the form `["bash", "-lc", LINE]`, and a folder to run it in."""
    given, key = dict(arguments), "command" if "command" in arguments else "cmd"
    match given.get(key):
        case ["bash" | "sh" | "/bin/bash", "-c" | "-lc", str(line)] | [str(line)]:
            given[key] = line
    name = next((name for name in ("workdir", "cwd") if isinstance(given.get(name), str)), None)
    if name and isinstance(given.get(key), str):
        given[key] = f"cd -- {shlex.quote(given.pop(name) or '.')} && {{ {given[key]}\n}}"
    return given


@frozen
class Shell:
    _workspace: Workspace
    _permissions: Permissions
    _background: Background
    _saved: BatchOutput

    @tool(CHANGES | OPEN_WORLD, adapt=_as_line)
    async def bash(
        self,
        context: ChildContext,
        command: Annotated[str, Field(min_length=1)],
        timeout: Annotated[
            int | None,
            Field(ge=1, le=_MAX_MS),
            f"In milliseconds. The default is {_DEFAULT_MS}, or none in the background.",
        ] = None,
        description: Annotated[str | None, "What the command is for, in a few words."] = None,
        run_in_background: Annotated[
            bool, "Return at once and leave it running, at most until you finish."
        ] = False,
    ) -> Json:
        """Run a command in a fresh bash, in the project root, with no input. Whatever it starts
        is stopped when it exits. Long output is shortened and saved to a file.
        """
        if "\0" in command:
            raise ToolError("A command cannot hold a NUL character.")
        if len(command.encode()) > _MAX_COMMAND_BYTES:
            raise ToolError(f"A command can be {_MAX_COMMAND_BYTES} bytes; put more in a script.")
        if command.split(maxsplit=1)[:1] == [_READ]:
            if not (read := _READ_COMMAND.fullmatch(command.strip())):
                raise ToolError(f"Give this as the whole command, with no pipes: {_READ_USAGE}")
            id, wait, stop = read.groups()
            return await self._read(self._background.find(id), int(wait or 0), stop=bool(stop))
        refuse_mask(command)
        self._workspace.rules.check_command(command, self._workspace.root)
        await self._permissions.approve_command(context, command, self._workspace.root)
        await self._find_secrets(command)
        output = self._saved.capture(*_HEAD_AND_TAIL_BYTES)
        if run_in_background:
            return await self._start(context, command, timeout, output)
        timeout = timeout or _DEFAULT_MS
        ended = await self._run(context, command, timeout, output)
        await self._find_secrets(command)
        late = {"note": f"Stopped at the timeout, {timeout} ms."} if ended.timed_out else {}
        return {**_ending(ended), **late, "output": _shown(output.text())}

    @tool(CHANGES | OPEN_WORLD)
    async def read_background_bash(
        self,
        bash_id: str,
        wait: Annotated[
            int, Field(ge=0, le=_MAX_MS), "Milliseconds to wait for it to end, at most."
        ] = 0,
        stop: Annotated[bool, "Then stop it."] = False,
    ) -> Json:
        """Get a background command's status, and its output since you last looked."""
        return await self._read(self._background.find(bash_id), wait, stop=stop)

    async def _run(
        self,
        context: ChildContext,
        command: str,
        timeout_ms: int | None,
        output: Capture,
        interrupt: trio.CancelScope | None = None,
    ) -> Completed:
        """The only place where a child's command line starts."""
        environment, sandbox = self._workspace.environment, self._workspace.sandbox
        checkout, spared = (
            environment.checkout_in(context.directory),
            environment.settings.allow_paths,
        )
        argv = [
            "bash",
            "-c",
            "--",
            checkout.relocate_command(command, spared) if checkout else command,
        ]
        state, exit_code = context.state, STOPPED
        number = state.actions.start(state.secrets.hide(command))
        try:
            await context.transcript.mark()  # so that no kill leaves it off the record
            async with self._workspace.watcher.command(context, number, command):
                ended = await run_command(
                    sandbox.command(argv, self._workspace.root) if sandbox else argv,
                    cwd=self._workspace.root,
                    env=self._workspace.environ,
                    timeout=timeout_ms / 1000 if timeout_ms else math.inf,
                    merge_stderr=True,
                    output=output,
                    interrupt=interrupt,
                    watch_leftovers=True,
                )
            exit_code = _ending(ended)["exitCode"]
        except OSError as error:
            exit_code = 127
            raise ToolError(f"The command could not start: {error}") from None
        finally:
            state.actions.end(number, exit_code)
        return ended

    async def _find_secrets(self, command: str) -> None:
        """In the `.env` files that a command names, or may have just fetched."""
        root, named = self._workspace.root, re.findall(r"[\w./-]+", command)
        met = [*root.glob(".env*"), *(root / name for name in named if ".env" in name)]
        await self._workspace.environment.shared(EnvFiles).refresh(met)

    async def _start(
        self, context: ChildContext, command: str, timeout_ms: int | None, output: Capture
    ) -> Json:
        running = self._background.start(
            lambda it: self._run(context, command, timeout_ms, it.output, it.interrupt), output
        )
        usage = _READ_USAGE.replace("ID", running.id)
        note = f"To read more or stop it, use the {_READ} tool, or give bash the command {usage}"
        return await self._read(running, _FIRST_LOOK_MS, note=note)

    async def _read(
        self,
        running: BackgroundCommand,
        wait_ms: int,
        *,
        stop: bool = False,
        note: str | None = None,
    ) -> Json:
        with trio.move_on_after(min(wait_ms, _MAX_MS) / 1000):
            await running.ended.wait()
        if stop:
            running.interrupt.cancel()
            await running.ended.wait()
        ended = running.result
        if isinstance(ended, ToolError):
            raise ToolError(str(ended))
        if ended is None:
            state: Json = {"status": "running", "note": note}
        elif ended.timed_out and running.interrupt.cancelled_caught:
            state = {"status": "stopped", **_ending(ended)}
        else:
            failed = ended.timed_out or ended.exit_code != 0
            state = {"status": "failed" if failed else "completed", **_ending(ended)}
            state |= {"note": "Stopped at its timeout."} if ended.timed_out else {}
        spill = self._saved.spare_file()
        text = running.output.take(spill, final=ended is not None)
        return {"bashId": running.id, **state, "output": _shown(text)}


def _ending(ended: Completed) -> Json:
    # A signal is reported as shells do it, which leaves -1 to mean that we stopped it.
    code = ended.exit_code if ended.exit_code >= 0 else 128 - ended.exit_code
    if ended.timed_out:
        return {"exitCode": -1, "killed": True}
    return {"exitCode": code, "note": _LEFT_RUNNING if ended.left_running else None}


def _shown(text: str) -> Verbatim:
    return Verbatim(text.replace("\0", "\ufffd"))
