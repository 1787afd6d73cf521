"""Running git so that the user's hooks, signing, identity and variables do not matter."""

import errno
import os
import signal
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
} | {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0"}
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
_SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE, errno.ENFILE, errno.ENOMEM)
_PASSING = (
    *map(os.strerror, (*_SHORTAGES, errno.EAGAIN, errno.EIO)),
    *(f"signal {number:d}" for number in (signal.SIGXFSZ, signal.SIGKILL)),
    "Out of diskspace",
    "Out of memory",
)


def is_passing(error: Exception | str) -> bool:
    """Whether the cause is the machine's state, such as a full disk, so that a retry can work."""
    return isinstance(error, TimeoutError) or any(each in str(error) for each in _PASSING)


@frozen
class Git:
    """git in one directory, with the user's environment. `variables` are added to that."""

    directory: Path
    environ: Mapping[str, str] = field(repr=False)
    variables: Mapping[str, str] = field(factory=dict)

    def using(self, **variables: Path | str) -> "Git":
        return evolve(
            self, variables={**self.variables, **{k: str(v) for k, v in variables.items()}}
        )

    async def __call__(self, *args: str | Path, stdin: Iterable[str] | None = None) -> str:
        """The output, less its last newline. The items of `stdin` are each ended with a NUL."""
        data = None if stdin is None else os.fsencode("".join(f"{item}\0" for item in stdin))
        done = await self.run(*args, stdin=data)
        return os.fsdecode(done.stdout.data).removesuffix("\n")

    async def lines(self, *args: str | Path, stdin: Iterable[str]) -> list[str]:
        """For a command that reads lines and prints lines."""
        done = await self.run(*args, stdin="".join(f"{item}\n" for item in stdin).encode())
        return os.fsdecode(done.stdout.data).splitlines()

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
        name = args[2] if args[0] == "-c" else args[0]
        if done.timed_out or done.stdout.omitted:
            raise WorktreeError(f"git {name} took over {GIT_SECONDS} s, or printed over 1 GiB")
        if done.exit_code not in ok:
            said = one_line(done.stderr.text(), 600)
            raise WorktreeError(f"git {name} {describe_exit(done.exit_code)}: {said}")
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
