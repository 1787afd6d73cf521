"""Finding out that a check cannot even start, before a child is paid to make it pass."""

import os
import re
import shlex
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from itertools import dropwhile
from pathlib import Path
from weakref import WeakKeyDictionary

import trio
from attrs import define, field

from aether_orchestra._core.batch_state import BatchState
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import SetupError
from aether_orchestra._process import run_command
from aether_orchestra._runners.services import Services
from aether_orchestra._util.text import one_line

_SECONDS = 30
_UNSTARTABLE = 87
# Any other module may be one that the child is to write.
_TOOLS = frozenset({"pytest", "mypy", "ruff", "tox", "nox", "flake8", "pylint", "coverage"})
_PROBE = f"""
refuse() {{ echo "$1"; exit {_UNSTARTABLE}; }}
said=$(bash -O extglob -n -c -- "$1" 2>&1) || refuse "$said"
case $2 in
    "") ;;
    */*) [ -e "$2" ] || refuse "$2 does not exist"; [ -x "$2" ] || refuse "$2 is not executable" ;;
    *) command -v -- "$2" >/dev/null || refuse "$2 is not on PATH" ;;
esac
[ -z "$3" ] || "$2" -c "import importlib.util as u, sys; sys.exit(not u.find_spec('$3'))" ||
    refuse "$2 has no module $3"
"""


@define
class _Known:
    turn: trio.Lock = field(factory=trio.Lock)
    faults: dict[Hashable, str] = field(factory=dict)


_known: WeakKeyDictionary[BatchState, _Known] = WeakKeyDictionary()


async def require_batch_checks(context: ChildContext, services: Services) -> None:
    """Raises `SetupError` in every child of a batch that has such a check."""
    batch, settings = services.tools.live.get(context.batch_id), services.settings
    if batch is None or not settings.checks:
        return

    async def fault() -> str:
        environ = dict(services.tools.environ_in(context.directory))
        # A worktree has the project's environment on its PATH.
        environ["PATH"] = os.pathsep.join([*os.get_exec_path(environ), ".venv/bin"])
        names = set()
        for job in batch.jobs:
            agent = settings.agents.get(job.agent_name)
            if agent and not (agent.setup or job.start_from or job.resume):
                names |= {agent.check, job.check}
        for name, command in settings.checks.items():
            if name in names:
                # Outside any sandbox, so it runs none of the project's programs.
                argv = _probe(command)[:-1]
                if found := await _fault(name, argv, context.directory, environ):
                    return found
        return ""

    await _require(batch, None, fault, context)


async def require_checks(
    commands: Mapping[str, str], context: ChildContext, services: Services
) -> None:
    """The same for one child, where its checks will run: after its `setup`, and in its sandbox."""
    directory, tools = context.directory, services.tools

    async def fault() -> str:
        for name, command in commands.items():
            argv = context.confined(_probe(command), directory)
            if found := await _fault(name, argv, directory, tools.environ_in(directory)):
                return found
        return ""

    place = (context.agent_name, *commands, tools.checkout_in(directory) is None)
    await _require(tools.live.get(context.batch_id), place, fault, context)


async def _require(
    batch: BatchState | None,
    place: Hashable,
    fault: Callable[[], Awaitable[str]],
    context: ChildContext,
) -> None:
    known = _Known() if batch is None else _known.setdefault(batch, _Known())
    if place not in known.faults:
        with context.waiting():
            async with known.turn:
                if place not in known.faults:
                    known.faults[place] = await fault()
    if known.faults[place]:
        raise SetupError(known.faults[place])


async def _fault(
    name: str, argv: Sequence[str], directory: Path, environ: Mapping[str, str]
) -> str:
    try:
        done = await run_command(argv, cwd=directory, env=environ, timeout=_SECONDS)
    except OSError as error:
        return f"The check '{name}' cannot start: {error}"
    if done.exit_code != _UNSTARTABLE:
        return ""
    return (
        f"The check '{name}' cannot start: {one_line(done.stdout.text(), 400)}. Mend it in "
        '.aether/orchestra.json, or give the agent a "setup" that installs it'
    )


def _probe(command: str) -> list[str]:
    """With the command's first program and its Python module, where those are plain to see."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = list(dropwhile(lambda word: re.match(r"(?!PATH=)\w+=[^$`]*$", word), lexer))
    except ValueError:
        words = []
    program, *rest = words or [""]
    # What follows `||` or `;` runs without it, and `name()` defines it.
    sure = re.fullmatch(r"[\w./@+-]+", program) and not {"||", ";", "()", "(", "&"} & {*rest}
    if not sure or "\n" in command.strip():
        program = ""
    is_module = re.fullmatch(r"python[\d.]*", Path(program).name) and rest[:1] == ["-m"]
    module = rest[1] if is_module and _TOOLS.intersection(rest[1:2]) else ""
    return ["bash", "-c", _PROBE, "bash", command, program, module]
