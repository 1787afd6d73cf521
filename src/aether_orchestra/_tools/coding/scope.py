"""Which files a search looks at. An empty result says what was passed over."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import trio
from attrs import evolve, frozen

from aether_orchestra._core.errors import ToolError
from aether_orchestra._tools.coding import disk, ripgrep
from aether_orchestra._tools.coding.git import has_git
from aether_orchestra._tools.coding.git.process import read_only_git
from aether_orchestra._tools.coding.workspace import Workspace, explained
from aether_orchestra._tools.walk import walk
from aether_orchestra._util.paths import real

_IGNORED_SECONDS = 3  # ignored folders can be huge, and nobody asked for them
_MAX_NAMED = 5
_WILDCARD = re.compile(r"[*?]")


@frozen
class Scope:
    """`target` is "." or one file in `folder`, where `glob` starts."""

    workspace: Workspace
    folder: Path
    target: str
    glob: str | None
    kind: str | None
    with_ignored: bool = False

    @classmethod
    async def of(
        cls, workspace: Workspace, path: str, glob: str | None, kind: str | None = None
    ) -> "Scope":
        if not glob and "*" in path and not os.path.lexists(workspace.root / path):
            path, glob = "", path
        if glob and re.fullmatch(r"\*[^{},]*(?:, ?\*[^{},]*)+", glob):
            glob = f"{{{glob.replace(', ', ',')}}}"
        place = await workspace.existing(path)
        with explained(path or "."):
            found = disk.kind_of(place.stat())
        if found == "file":
            return cls(workspace, place.parent, f"./{place.name}", glob, kind)
        if found != "directory":
            raise ToolError(f"{path} is a {found}, not a file or a directory.")
        # The folders that a glob spells out are entered, be they links, ignored or in brackets.
        *folders, name = (glob or "").removeprefix(f"{place}/").split("/")
        depth = 0
        while depth < len(folders) and os.path.isdir(place.joinpath(*folders[: depth + 1])):  # noqa: PTH112
            depth += 1
        if depth:
            place = workspace.resolve(str(place.joinpath(*folders[:depth])))
            glob = "/".join([*folders[depth:], name or "**"])
            glob = glob if glob.startswith("**") else f"/{glob}"
        return cls(workspace, place, ".", glob, kind, await _is_ignored(workspace, place))

    def show(self, name: str) -> str:
        """One of rg's file names, as results give it."""
        return self.workspace.show(self.folder / name)

    async def search(self, flags: Sequence[str]) -> tuple[ripgrep.Output, list[str]]:
        """What rg printed, and notes for the child."""
        output = await self.as_name_or_glob(flags)
        if output.text or output.shortfall or self.target != ".":
            return output, list(filter(None, [output.shortfall]))
        if self.with_ignored:
            return output, await self._links_and_folders()
        wider = evolve(self, with_ignored=True)
        if await self._names_what_it_wants():
            if (output := await wider.as_name_or_glob(flags)).text:
                return output, list(filter(None, ["Git ignores these files.", output.shortfall]))
            notes = [output.shortfall]
        else:
            notes = [await self._ignored(wider, flags)]
        notes = [*notes, None if any(notes) else await self._missed_names(flags)]
        return output, list(filter(None, [*notes, *await self._links_and_folders()]))

    async def run(
        self, flags: Sequence[str], *targets: str, seconds: float = ripgrep.TIMEOUT_SECONDS
    ) -> ripgrep.Output:
        flags = [*flags, *ripgrep.name_flags(self.glob, self.kind)]
        flags += ["--no-ignore"] if self.with_ignored else []
        environ, rules = self.workspace.environment.environ, self.workspace.rules
        output = await ripgrep.run(flags, targets or [self.target], self.folder, environ, seconds)
        if rules.rules.limit("read"):
            names = not {"--files", "--files-with-matches"}.isdisjoint(flags)
            shown = partial(
                output.only, lambda name: rules.may_read(self.folder / name), names=names
            )
            output = await trio.to_thread.run_sync(shown, abandon_on_cancel=True)
        return output

    async def as_name_or_glob(self, flags: Sequence[str]) -> ripgrep.Output:
        """Brackets are first taken as a part of a name, as in `app/[id]/page.tsx`."""
        glob = self.glob or ""
        # Braces without a comma offer no choice, as in `{{cookiecutter.name}}`.
        marks = r"[\[\]]" if "," in glob else r"[\[\]{}]"
        as_name = re.sub(marks, r"\\\g<0>", glob)
        if as_name == glob or "\\" in glob or not re.search(r"[\]}]", glob):
            return await self.run(flags)
        output = await evolve(self, glob=as_name).run(flags)
        try:
            return output if output.text else await self.run(flags)
        except ToolError:  # such as `[user-id]`, which is no class of characters
            return output

    async def _names_what_it_wants(self) -> bool:
        """Whether the glob spells out a name, or the folder has only ignored files."""
        if any(part and not _WILDCARD.search(part) for part in (self.glob or "").split("/")):
            return True
        everything = evolve(self, glob=None, kind=None)
        return self.folder != self.workspace.root and not (await everything.run(["--files"])).text

    async def _ignored(self, wider: "Scope", flags: Sequence[str]) -> str | None:
        names = [] if "--files" in flags else ["--files-with-matches"]
        try:
            output = await wider.run([*flags, *names], seconds=_IGNORED_SECONDS)
        except ToolError:
            return "Files that git ignores were not searched."
        if found := output.files():
            # One from each folder, since the first folder may have thousands.
            tops = {Path(name).parts[0]: self.show(name) for name in reversed(found)}
            some = ", ".join(sorted(tops.values())[:_MAX_NAMED])
            return f"Files that git ignores match, such as {some}. Give one or its folder as path."
        return "Files that git ignores were not all searched." if output.shortfall else None

    async def _missed_names(self, flags: Sequence[str]) -> str | None:
        """A search of no files at all says nothing about their text."""
        finding = "--files" in flags
        if not self.glob or (not finding and (await self.as_name_or_glob(["--files"])).text):
            return None
        if not re.search(r"[\[\\]", self.glob):
            either = re.sub("[a-zA-Z]", lambda m: f"[{m[0]}{m[0].swapcase()}]", self.glob)
            if found := (await evolve(self, glob=either).run(["--files"])).files():
                some = ", ".join(map(self.show, found[:_MAX_NAMED]))
                return f"Only names in another case match, such as {some}."
        return None if finding else "No file that was searched has such a name."

    async def _links_and_folders(self) -> list[str]:
        """Links that could hide a match, and folders of the name that was asked for."""
        parts, links, folders = (self.glob or "").split("/"), [], []
        workspace = self.workspace
        for entry in await walk(self.folder):
            if entry.is_symlink() and (to := real(path := Path(entry.path))).exists():
                named = entry.name in parts or fnmatchcase(entry.name, parts[-1])
                # What a link leads to inside the folder was searched anyway.
                if (named or not to.is_relative_to(self.folder)) and workspace.rules.may_read(path):
                    where = workspace.show(to)
                    where = "outside the project" if where.startswith("/") else where
                    links.append(f"{workspace.show(path)} -> {where}")
            elif entry.name == parts[-1] and workspace.rules.may_read(path := Path(entry.path)):
                folders += [workspace.show(path)] if entry.is_dir(follow_symlinks=False) else []
        notes = {"A link is followed only if you give it as path": links, "Folders": folders}
        return [f"{note}: {', '.join(each[:_MAX_NAMED])}" for note, each in notes.items() if each]


async def _is_ignored(workspace: Workspace, folder: Path) -> bool:
    """Whether git ignores what is in a folder. Whoever names such a one means all of it."""
    if workspace.root not in folder.parents or not has_git(workspace):
        return False
    try:
        done = await read_only_git(workspace).run("check-ignore", "--no-index", f"{folder}/x")
    except ToolError:  # as inside a submodule
        return False
    return done.exit_code == 0
