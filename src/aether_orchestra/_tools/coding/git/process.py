"""Running git so that it starts no other program, whatever the repository's configuration says."""

import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio
from attrs import evolve, field, frozen

from aether_orchestra._core.errors import ToolError
from aether_orchestra._process import Capture, Completed, describe_exit, run_command
from aether_orchestra._tools.coding.workspace import Workspace
from aether_orchestra._util.paths import real

TIMEOUT_SECONDS = 60
_MAX_LISTING_BYTES = 16 * 2**20
_KEPT = ("GIT_EXEC_PATH", "GIT_CONFIG_", "GIT_CEILING_DIRECTORIES")
_VARIABLES = {
    "GIT_OPTIONAL_LOCKS": "0",
    # A partial clone would fetch what it lacks, through a program that its remote names.
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "none",
    "LC_ALL": "C",
    "NO_FILTER": "",
}
_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    *(f"gpg.{kind}program={os.devnull}" for kind in ("", "ssh.", "x509.")),
    "core.fsmonitor=false",
    "core.quotePath=false",
    "core.splitIndex=false",
    "color.ui=never",
    "advice.statusHints=false",
    "log.diffMerges=separate",  # `remerge` runs merge drivers
    "log.follow=false",
    "log.showSignature=false",
    "safe.bareRepository=explicit",
    "status.relativePaths=true",
    "status.submoduleSummary=false",
)
# A submodule has a configuration of its own, so git must not look inside one.
_DIFFS = ("--no-ext-diff", "--no-textconv", "--no-color", "--submodule=short", "--relative")
_FIXED = {
    "status": ("--ignore-submodules=dirty",),
    "diff": (*_DIFFS, "--ignore-submodules=dirty"),
    "log": _DIFFS,
    "show": _DIFFS,
    "blame": ("--no-textconv",),
    "branch": ("--list",),
}


@frozen
class ReadOnlyGit:
    _directory: Path
    _environ: Mapping[str, str] = field(repr=False)
    _options: Sequence[str]

    async def run(
        self, name: str, *args: str, output: Capture | None = None, stdin: bytes | None = None
    ) -> Completed:
        """Status 1 is no failure: it means differences, or that nothing was found."""
        try:
            done = await run_command(
                ["git", *self._options, name, *_FIXED.get(name, ()), *args],
                cwd=self._directory,
                env=self._environ,
                timeout=TIMEOUT_SECONDS,
                stdin=stdin,
                keep=(_MAX_LISTING_BYTES, 0),
                output=output,
            )
        except OSError as error:
            raise ToolError(f"git could not start: {error}") from None
        if done.timed_out or (output is None and done.stdout.omitted):
            raise ToolError(f"git {name} had too much to do. Narrow it with -n, a range or paths.")
        if done.exit_code not in (0, 1) and not ("--check" in args and done.exit_code == 2):
            raise ToolError(done.stderr.text()[:2000].strip() or describe_exit(done.exit_code))
        return done

    async def fields(self, name: str, *args: str) -> list[str]:
        done = await self.run(name, "-z", *args)
        return [each for each in os.fsdecode(done.stdout.data).split("\0") if each]

    async def without_filters(self) -> "ReadOnlyGit":
        keys = await self.fields("config", "--name-only", "--get-regexp", r"^filter\.")
        emptied = (f"--config-env={key}=NO_FILTER" for key in keys)
        return evolve(self, options=[*self._options, *emptied])

    @asynccontextmanager
    async def with_own_index(self) -> AsyncIterator["ReadOnlyGit"]:
        """`git diff` rewrites the index, and its lock would fail another child's `git add`."""
        place = await self.run("rev-parse", "--git-path", "index")
        index = self._directory / os.fsdecode(place.stdout.data.removesuffix(b"\n"))
        with tempfile.TemporaryDirectory() as folder:
            copy = f"{folder}/index"
            with suppress(FileNotFoundError):
                await trio.to_thread.run_sync(shutil.copy2, index, copy)
            yield evolve(self, environ={**self._environ, "GIT_INDEX_FILE": copy})


def read_only_git(workspace: Workspace) -> ReadOnlyGit:
    """For a command that reads the working files, go on with `without_filters`."""
    given = workspace.environment.environ
    environ = {k: v for k, v in given.items() if k[:4] != "GIT_" or k.startswith(_KEPT)}
    # The project could have a program named git, as in node_modules/.bin.
    theirs = (real(workspace.directory), workspace.environment.settings.root)
    folders = (each for each in os.get_exec_path(given) if each.startswith("/"))
    path = os.pathsep.join(f for f in folders if not any(map(real(f).is_relative_to, theirs)))
    options = [part for setting in _SETTINGS for part in ("-c", setting)]
    return ReadOnlyGit(workspace.root, environ | _VARIABLES | {"PATH": path or os.defpath}, options)
