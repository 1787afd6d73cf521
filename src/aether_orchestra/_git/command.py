"""Running git so that the user's hooks, signing, identity and variables do not matter."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from attrs import evolve, field, frozen

from aether_orchestra._core.errors import WorktreeError
from aether_orchestra._process import Completed, describe_exit, run_command
from aether_orchestra._util.text import one_line

GIT_SECONDS = 600
_MAX_OUTPUT_BYTES = 1 << 30
# These say where git and its configuration are. The others could point it at another repository.
_KEPT = ("GIT_EXEC_PATH", "GIT_CONFIG_", "GIT_CEILING_DIRECTORIES", "GIT_SSH", "GIT_SSL", "GIT_LFS")
_OURS = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Aether Orchestra"), ("EMAIL", "aether-orchestra@localhost"))
} | {"LC_ALL": "C"}
_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=false",
    "core.ignoreStat=false",
    "core.safecrlf=false",
    "core.sparseCheckout=false",
    "core.splitIndex=false",
    "core.untrackedCache=false",
    "index.sparse=false",
    "submodule.recurse=false",
    "advice.addEmbeddedRepo=false",
    "merge.renames=true",
    "merge.directoryRenames=false",
    "checkout.workers=0",
)


@frozen
class Git:
    """git in one directory, with the user's environment. `variables` are added to that."""

    directory: Path
    environ: Mapping[str, str] = field(repr=False)
    variables: Mapping[str, str] = field(factory=dict)

    def using(self, **variables: Path) -> "Git":
        return evolve(
            self, variables={**self.variables, **{k: str(v) for k, v in variables.items()}}
        )

    async def __call__(self, *args: str | Path, stdin: Iterable[str] | None = None) -> str:
        """The output, less its last newline. The items of `stdin` are each ended with a NUL."""
        data = None if stdin is None else os.fsencode("".join(f"{item}\0" for item in stdin))
        done = await self.run(*args, stdin=data)
        return os.fsdecode(done.stdout.data).removesuffix("\n")

    async def fields(self, *args: str | Path) -> list[str]:
        """The output of a command that was given `-z`."""
        return (await self(*args)).split("\0")[:-1]

    async def run(
        self, *args: str | Path, stdin: bytes | None = None, ok: Collection[int] = (0,)
    ) -> Completed:
        env = {k: v for k, v in self.environ.items() if k[:4] != "GIT_" or k.startswith(_KEPT)}
        try:
            done = await run_command(
                ["git", *(part for setting in _SETTINGS for part in ("-c", setting)), *args],
                cwd=self.directory,
                env={**env, **_OURS, **self.variables},
                timeout=GIT_SECONDS,
                stdin=stdin,
                keep=(_MAX_OUTPUT_BYTES, 0),
            )
        except OSError as error:
            raise WorktreeError(f"git could not be run: {error}") from None
        if done.timed_out or done.stdout.omitted:
            raise WorktreeError(f"git {args[0]} took over {GIT_SECONDS} s, or printed over 1 GiB")
        if done.exit_code not in ok:
            said = one_line(done.stderr.text(), 600)
            raise WorktreeError(f"git {args[0]} {describe_exit(done.exit_code)}: {said}")
        return done


@frozen
class Repository:
    """A working tree. `common` is the git directory that it shares with linked worktrees."""

    git: Git
    common: Path
    index: Path

    @property
    def top(self) -> Path:
        return self.git.directory


async def find_repository(directory: Path, environ: Mapping[str, str]) -> Repository:
    asked = ("--path-format=absolute", "--show-toplevel", "--git-common-dir", "--git-path", "index")
    done = await Git(directory, environ).run("rev-parse", *asked, ok=(0, 128))
    if done.exit_code:
        said = one_line(done.stderr.text(), 600)
        if "not a git repository (or any" in said:
            raise WorktreeError(f"{directory} is not in a git repository; run `git init` there")
        raise WorktreeError(f"git cannot use {directory}: {said}")
    match os.fsdecode(done.stdout.data).split("\n"):
        case [top, common, index, ""]:
            return Repository(Git(Path(top), environ), Path(common), Path(index))
    raise WorktreeError(f"git is older than 2.39, or the path {str(directory)!r} has a line break")
