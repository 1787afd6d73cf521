"""The `git` tool: history and changes, for an agent that may only read.

It shows what the file tools would: nothing outside the root, and no file that a rule closes.
"""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from attrs import frozen
from pydantic import Field

from aether_orchestra._core.errors import ToolError
from aether_orchestra._core.messages import Json
from aether_orchestra._git.status import top_of
from aether_orchestra._tools.coding.git.arguments import SHOWING, GitCommand, is_among, parse
from aether_orchestra._tools.coding.git.process import ReadOnlyGit, read_only_git
from aether_orchestra._tools.coding.workspace import Workspace
from aether_orchestra._tools.saved_output import BatchOutput
from aether_orchestra._tools.toolset import ToolEnvironment
from aether_orchestra._tools.typed import READS, tool
from aether_orchestra._util.text import one_line

_HEAD_AND_TAIL_BYTES = (30_000, 2000)
_DEFAULT_COMMITS = 30
_MAX_NAMED = 30
_MAX_ROUNDS = 20
_OF_FILES = ("status", "diff", "log", "show")
_EXCLUDING = re.compile(r":[!^]|:\(exclude\)")
_PATTERN = re.compile(rf"[*?]|^(?:{_EXCLUDING.pattern})")
_IN_COMMIT = re.compile(r"((?:[^:{]|\{[^}]*\})*):(.*)", re.DOTALL)
_LINE_RANGE = re.compile(r"(-L:?[^:]+:)(.+)", re.DOTALL)


def has_git(workspace: Workspace) -> bool:
    """Whether the root is in a repository, and git is installed."""
    return top_of(workspace.root) is not None and workspace.environment.shared(_is_installed)


def _is_installed(environment: ToolEnvironment) -> bool:
    return shutil.which("git", path=environment.environ.get("PATH")) is not None


def _as_line(arguments: Json) -> Json:
    """Accept a command as a list of words."""
    return {k: shlex.join(map(str, v)) if isinstance(v, list) else v for k, v in arguments.items()}


@frozen
class GitTool:
    _workspace: Workspace
    _saved: BatchOutput

    @tool(READS, adapt=_as_line)
    async def git(
        self,
        command: Annotated[
            str,
            Field(min_length=1, max_length=20_000),
            "Such as: diff HEAD, diff main...HEAD --stat, log -5 -p -- src/a.py, "
            "show HEAD~2:src/a.py, blame -L 10,20 src/a.py",
        ],
    ) -> str:
        """Run git status, diff, log, show, blame, branch, merge-base or rev-parse. It only reads,
        and has no shell. Without -n or a range, log gives 30 commits.
        """
        asked, workspace = parse(command), self._workspace
        workspace.rules.check_command(asked.line, workspace.root)
        workspace.actions.note("may_read")
        git = await read_only_git(workspace).without_filters()
        revisions, paths = await self._operands(git, asked)
        flags = [self._line_range(f) if asked.name == "log" else f for f in asked.flags]
        if asked.name == "log" and not any(".." in each for each in revisions):
            flags.insert(0, f"-n{_DEFAULT_COMMITS}")
        async with git.with_own_index() if asked.name == "diff" else nullcontext(git) as git:
            if asked.name in _OF_FILES and not any(flag.startswith("-L") for flag in flags):
                paths = await self._readable(git, asked.name, [*flags, *revisions], paths)
            output = self._saved.capture(*_HEAD_AND_TAIL_BYTES)
            ending = ["--", *paths] if paths or asked.name in _OF_FILES else []
            done = await git.run(asked.name, *flags, *revisions, *ending, output=output)
            text = output.text().replace("\0", "\ufffd") or done.stderr.text()[:2000]
            if asked.name == "diff":
                return await self._explain_diff(git, text, flags, revisions, paths)
        return text or f"git {asked.name} found nothing."

    async def _operands(self, git: ReadOnlyGit, asked: GitCommand) -> tuple[list[str], list[str]]:
        """The revisions and the paths. A file's hash is no revision: it would get past rules."""
        if asked.name == "branch":
            return list(asked.words), []
        commits = await _commits(git, asked.words)
        revisions, paths = [], []
        for word in asked.words:
            if asked.name != "status" and commits.issuperset(_ends(word)):
                revisions.append(word)
            elif _PATTERN.search(word) or os.path.lexists(self._workspace.root / word):
                paths.append(word)
            elif asked.name == "show" and (found := _IN_COMMIT.fullmatch(word)):
                if found[1] and found[1] not in await _commits(git, [found[1]]):
                    raise ToolError(f"{one_line(found[1])} is not a commit.")
                revisions.append(f"{found[1]}:./{self._inside(found[2])}")
            else:
                raise ToolError(
                    f"{one_line(word)} is neither a commit nor a file. `branch -a` lists the "
                    "branches, and a deleted file's path goes after --."
                )
        given = (*paths, *asked.paths)
        if asked.name == "blame":
            return revisions, [self._inside(each) for each in given]
        return revisions, [p if _EXCLUDING.match(p) else f"./{self._inside(p)}" for p in given]

    def _inside(self, given: str) -> str:
        root, path = self._workspace.root, self._workspace.resolve(given)
        spelt = path if given.startswith("/") else Path(os.path.normpath(root / given))
        if not spelt.is_relative_to(root):
            raise ToolError(f"{given} is outside the project, and git looks only inside it.")
        self._workspace.rules.check_path(spelt)
        return str(spelt.relative_to(root))

    def _line_range(self, flag: str) -> str:
        found = _LINE_RANGE.fullmatch(flag)
        return found[1] + self._inside(found[2]) if found else flag

    async def _readable(
        self, git: ReadOnlyGit, name: str, args: Sequence[str], paths: list[str]
    ) -> list[str]:
        """`paths`, narrowed until the command would touch only what the child may read."""
        root, rules = self._workspace.root, self._workspace.rules
        if all(map(_EXCLUDING.match, paths)) and not os.path.lexists(root / ".git"):
            paths = [".", *paths]
        if not rules.rules.limit("read"):
            return paths
        # A file in a commit has been checked, and its text is not a list of names.
        chosen = [a for a in args if not is_among(a, SHOWING) and (a[0] == "-" or ":./" not in a)]
        listings = [[name, *chosen, "--name-only", "--no-renames", "--format="]]
        if name == "status":
            names = ("--name-only", "--no-renames")
            listings = [["diff", *names, "--cached"], ["ls-files", "-mo", "--exclude-standard"]]
        for _ in range(_MAX_ROUNDS):  # Leaving commits out of a log brings others into it.
            found = {n for each in listings for n in await git.fields(*each, "--", *paths)}
            if not (closed := sorted(n for n in found if not rules.may_read(root / n))):
                return paths
            paths = [*paths, *(f":(exclude,literal){each}" for each in closed)]
        raise ToolError("That reaches many files that are closed to you. Give paths after --.")

    async def _explain_diff(
        self,
        git: ReadOnlyGit,
        text: str,
        flags: Sequence[str],
        revisions: Sequence[str],
        paths: Sequence[str],
    ) -> str:
        """Say what a diff of the working files leaves out, which a review would miss."""
        staged = not {"--cached", "--staged"}.isdisjoint(flags)
        if staged or len(revisions) > 1 or any(".." in each for each in revisions):
            return text or "No differences."
        notes = []
        if not revisions and await git.fields("diff", "--cached", "--name-only", "--", *paths):
            notes.append("[Staged changes are left out; `diff HEAD` has them too.]")
        new = await git.fields("ls-files", "--others", "--exclude-standard", "--", *paths)
        rules, root = self._workspace.rules, self._workspace.root
        if new := [name for name in new if rules.may_read(root / name)]:
            more = f" and {len(new) - _MAX_NAMED} more" if len(new) > _MAX_NAMED else ""
            notes.append(f"[Untracked, so in no diff: {', '.join(new[:_MAX_NAMED])}{more}]")
        return "\n".join([text.removesuffix("\n") or "No differences.", *notes])


def _ends(word: str) -> list[str]:
    """The commits that a revision or a range would name."""
    bare = re.sub(r"^\^|\^(?:[!@]|-\d*)$", "", word)
    return [end or "HEAD" for end in re.split(r"\.\.\.?", bare, maxsplit=1)] if bare else [word]


async def _commits(git: ReadOnlyGit, words: Sequence[str]) -> set[str]:
    """Those of the words' ends that are commits."""
    ends = [end for word in words for end in _ends(word) if not re.search(r"^$|[\r\n:]", end)]
    if not ends:
        return set()
    asked = os.fsencode("".join(f"{end}^{{commit}}\n" for end in ends))
    done = await git.run("cat-file", "--batch-check=%(objecttype)", stdin=asked)
    kinds = done.stdout.data.splitlines()
    return {end for end, kind in zip(ends, kinds, strict=True) if kind == b"commit"}
