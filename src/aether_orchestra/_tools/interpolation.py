"""Replacing !`command` in prompt files and skills with what the command prints."""

from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from pathlib import Path

import trio
from attrs import define, evolve, field, frozen

from aether_orchestra._core.context import ChildContext
from aether_orchestra._process import describe_exit, run_command
from aether_orchestra._settings import prompt_texts
from aether_orchestra._settings.definitions import AgentDefinition, Settings
from aether_orchestra._settings.powers import may_read, why_not_run
from aether_orchestra._settings.prompts import COMMAND_OR_SPAN, commands_in
from aether_orchestra._tools.toolset import ToolEnvironment
from aether_orchestra._util.text import one_line

TIMEOUT_SECONDS = 30
_HEAD_AND_TAIL_BYTES = (24_000, 8000)
_AT_ONCE = 16
_REMEMBERED = 1024


@frozen
class _Output:
    text: str
    warning: str | None = None


@define
class _Shared:
    """One command's output for a batch. If the child that runs it is stopped, the next does."""

    lock: trio.Lock = field(factory=trio.Lock)
    output: _Output | None = None


class _Commands:
    def __init__(self, environment: ToolEnvironment) -> None:
        self._environment = environment
        self._room = trio.CapacityLimiter(_AT_ONCE)
        self._shared = lru_cache(_REMEMBERED)(lambda batch_id, confined, command: _Shared())

    async def once(self, context: ChildContext, command: str) -> _Output:
        shared = self._shared(context.batch_id, bool(context.sandbox), command)
        async with shared.lock:
            root = self._environment.settings.root
            shared.output = shared.output or await self.run(context, root, command)
            return shared.output

    async def run(self, context: ChildContext, directory: Path, command: str) -> _Output:
        environment = self._environment
        try:
            async with self._room:
                ended = await run_command(
                    context.confined(
                        [environment.environ.get("SHELL") or "sh", "-c", command], directory
                    ),
                    cwd=directory,
                    env=environment.environ_in(directory),
                    timeout=TIMEOUT_SECONDS,
                    keep=_HEAD_AND_TAIL_BYTES,
                    secrets=environment.secrets,
                )
        except (OSError, ValueError) as error:
            return _Output("", f"could not start: {error}")
        if ended.timed_out:
            return _Output("", f"was stopped after {TIMEOUT_SECONDS} s")
        if ended.exit_code:
            complaint = one_line(ended.stderr.text())
            return _Output("", describe_exit(ended.exit_code) + (complaint and f": {complaint}"))
        return _Output(ended.stdout.text().replace("\0", "\ufffd").rstrip())


async def system_prompt(
    agent: AgentDefinition, context: ChildContext, environment: ToolEnvironment
) -> str:
    """The agent's sources, with a blank line between them.

    A command runs once for a batch, so that siblings send one prefix, which providers can cache.
    """
    run = partial(environment.shared(_Commands).once, context)
    settings = environment.settings
    links = [p for p in agent.prompts if isinstance(p, Path) and not may_read(settings, p)]
    for link in links:
        context.warn(f"{link} is left out of the prompt, as it is a link out of the project")
    texts = prompt_texts(evolve(agent, prompts=tuple(p for p in agent.prompts if p not in links)))
    parts = [text for _, text in texts]

    async def fill(index: int, path: Path) -> None:
        parts[index] = await _fill(parts[index], path, run, context, settings)

    if wanted := [(i, path) for i, (path, text) in enumerate(texts) if path and "!`" in text]:
        async with trio.open_nursery() as nursery:
            for index, path in wanted:
                nursery.start_soon(fill, index, path)
    return "\n\n".join(filter(None, parts))


async def interpolate(
    text: str, path: Path, directory: Path, context: ChildContext, environment: ToolEnvironment
) -> str:
    """The text of the file at `path`, with its commands run afresh in `directory`."""
    run = partial(environment.shared(_Commands).run, context, directory)
    return await _fill(text, path, run, context, environment.settings)


async def _fill(
    text: str,
    path: Path,
    run: Callable[[str], Awaitable[_Output]],
    context: ChildContext,
    settings: Settings,
) -> str:
    """One pass, so that what a command prints is never run."""
    outputs: dict[str, _Output] = {}
    for command in commands_in(text):
        if why := why_not_run(settings, path, command):
            context.warn(f"{path}: !`{one_line(command, 80)}` stays text, as {why}")
        else:
            outputs[command] = _Output("")

    async def collect(command: str) -> None:
        outputs[command] = await run(command)

    async with trio.open_nursery() as nursery:
        for command in outputs:
            nursery.start_soon(collect, command)
    for command, output in outputs.items():
        if output.warning:
            shown = one_line(command, 80)
            context.warn(f"{path}: !`{shown}` is left blank, as it {output.warning}")
    return COMMAND_OR_SPAN.sub(
        lambda m: outputs[m["command"]].text if m["command"] in outputs else m[0], text
    )
