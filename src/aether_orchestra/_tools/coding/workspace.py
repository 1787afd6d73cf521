"""Which paths a child's file tools may touch."""

import os
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path

import trio
from attrs import field, frozen

from aether_orchestra._core.actions import ActionLog, Kind, name_of
from aether_orchestra._core.context import Confinement
from aether_orchestra._core.errors import NotAllowed, SetupError, ToolError
from aether_orchestra._rules import ChildRules
from aether_orchestra._settings.state import state_directory
from aether_orchestra._tools.changes import ChangeWatcher
from aether_orchestra._tools.coding.nearest import difference, folded, nearest_names
from aether_orchestra._tools.flags import relocate
from aether_orchestra._tools.saved_output import SavedOutput
from aether_orchestra._tools.skills import skill_directories
from aether_orchestra._tools.skills.catalog import belongs_to_skill
from aether_orchestra._tools.toolset import ToolEnvironment
from aether_orchestra._tools.walk import walk
from aether_orchestra._util.paths import real
from aether_orchestra._util.text import one_line

PROTECTED_NAMES = frozenset({".git", ".aether"})
_MAX_PATH_CHARS = 4096


def root_dir(server: str, given: Path, project: Path, directory: Path) -> Path:
    """Where a server's `--root-dir` leads for a child that works in `directory`."""
    root = real(relocate(given, project, directory))
    if not root.is_dir():
        raise SetupError(f"the {server} server's --root-dir, {root}, is not a directory")
    return root


def _tidied(path: Path) -> Path:
    return Path(os.path.normpath(path))


def _folded(path: Path) -> Path:
    # On macOS, .GIT is .git.
    return Path(str(path).casefold())


def configuration_paths(environment: ToolEnvironment) -> set[Path]:
    """The real places of what decides an agent's powers, wherever symlinks put them."""
    settings = environment.settings
    paths = {settings.root / name for name in PROTECTED_NAMES} | set(settings.files)
    paths |= set(settings.root.glob(".aether/*"))
    if home := environment.environ.get("AETHER_HOME"):
        paths.add(Path(home, "mcp.json"))
    for agent in settings.agents.values():
        paths |= {prompt for prompt in agent.prompts if isinstance(prompt, Path)}
    return set(map(real, paths))


def _configuration(environment: ToolEnvironment) -> frozenset[Path]:
    return frozenset(map(_folded, configuration_paths(environment)))


def _state(environment: ToolEnvironment) -> Path:
    return _folded(state_directory(environment.environ))


@frozen
class Workspace:
    """`directory` is the child's copy of the project; `root`, where its tools work, is real."""

    root: Path
    directory: Path
    environment: ToolEnvironment
    sandbox: Confinement | None = field(default=None, kw_only=True)
    rules: ChildRules = field(factory=ChildRules, kw_only=True, eq=False)

    @property
    def environ(self) -> Mapping[str, str]:
        return self.environment.environ_in(self.directory)

    actions: ActionLog = field(factory=ActionLog, kw_only=True, eq=False)

    def resolve(self, given: str, *, write: bool = False) -> Path:
        """The real path for a model's path, if the child may use it. This is the only guard."""
        if "\0" in given or len(given) > _MAX_PATH_CHARS:
            raise ToolError(f"{one_line(given)} is not a valid path.")
        spelt = Path.home() / given[2:] if given.startswith("~/") else self.root / given
        checkout = self.environment.checkout_in(self.directory)
        with explained(given):
            if checkout:
                if not write and (installed := checkout.library_file(_tidied(spelt))):
                    self.rules.check_path(spelt, write=False)
                    return installed
                spelt = checkout.relocate(spelt, self.environment.settings.allow_paths)
            if not given.isascii():  # A model cannot tell the two ways to write "é" apart.
                forms = (Path(unicodedata.normalize(form, str(spelt))) for form in ("NFC", "NFD"))
                spelt = next(filter(os.path.lexists, (spelt, *forms)), spelt)
            path = real(spelt)
            # After a loop, realpath leaves links unfollowed, as in loop/../link.
            if path != spelt and path != real(path):
                raise ToolError(f"{given} goes through a loop of symlinks.")
        places = (self.root, *self.environment.settings.allow_paths)
        if not any(map(path.is_relative_to, places)) and (
            write or not self.environment.shared(SavedOutput).holds(path)
        ):
            inside = ", ".join(map(str, places))
            message = f"{given} is outside the project. File tools stay inside {inside}."
            what = f"{'change' if write else 'read'} {given}"
            raise NotAllowed(message, what=what, why="it is outside the project")
        if write and (self._is_protected(path) or self._is_protected(_tidied(spelt))):
            raise NotAllowed(
                f"{given} is protected: file tools never change git's data, the agents' "
                "configuration or their saved state. If it needs a change, say so in your report.",
                what=f"change {given}",
                why="it is protected",
            )
        if write and self.sandbox and not self.sandbox.may_write(path):
            message = f"{given} is read-only in your sandbox."
            raise NotAllowed(message, what=f"change {given}", why="its sandbox forbids it")
        self.rules.check_path(spelt, write=write)
        return path

    async def existing(self, given: str, *, write: bool = False) -> Path:
        """`resolve`, for what must be there. If it is not, the error says what is."""
        path = self.resolve(given, write=write)
        try:
            path.lstat()
        except FileNotFoundError:
            raise ToolError(f"{given} does not exist.{await self._instead_of(path)}") from None
        except (OSError, ValueError):
            pass  # Opening it says why.
        return path

    async def _instead_of(self, path: Path) -> str:
        if self.environment.shared(SavedOutput).holds(path):
            return " Saved output is deleted when its batch ends; make the call again."
        if not path.is_relative_to(self.root):
            return ""
        nearby = next(each for each in path.parents if each.exists())
        entries = [
            e
            for place in {nearby, self.root}
            if place.is_relative_to(self.root)
            for e in await walk(place)
        ]
        wanted, names = self.show(path), sorted({self.show(Path(entry.path)) for entry in entries})
        near = await trio.to_thread.run_sync(nearest_names, wanted, names, abandon_on_cancel=True)
        if not (near := [name for name in near[:20] if self.rules.may_read(self.root / name)][:3]):
            return ""
        if folded(near[0]) == folded(wanted):
            return f" Did you mean {near[0]}? It has {difference(near[0], wanted, 'yours')}."
        return f" Did you mean {' or '.join(near)}?"

    @property
    def watcher(self) -> ChangeWatcher:
        return self.environment.shared_in(self.root, ChangeWatcher)

    def changing(self, path: Path) -> AbstractContextManager[None]:
        """Around a change to a resolved path, which it puts in the child's evidence."""
        if checkout := self.environment.checkout_in(self.directory):
            checkout.note_written(path)
        return self.watcher.file(self.actions, name_of(path, self._real_directory), path)

    def note(self, kind: Kind, *paths: Path) -> None:
        """Put resolved paths in the child's evidence."""
        for path in paths:
            self.actions.note(kind, name_of(path, self._real_directory))

    @cached_property
    def _real_directory(self) -> Path:
        return real(self.directory)

    def show(self, path: Path) -> str:
        """A resolved path as results give it: from the root, if it is inside."""
        text, prefix = str(path), f"{self.root}/"
        return "." if path == self.root else text.removeprefix(prefix)

    def _is_protected(self, path: Path) -> bool:
        project, path = _folded(real(self.directory)), _folded(path)
        # What a path shares with the project does not count: the project may be anywhere.
        shared = Path(os.path.commonpath([project, path]))
        if PROTECTED_NAMES.intersection(path.relative_to(shared).parts):
            return True
        state = self.environment.shared(_state)
        if path.is_relative_to(state) and not (shared == project and project.is_relative_to(state)):
            return True
        places = [path]
        if shared == project:
            places.append(_folded(real(self.environment.settings.root)) / path.relative_to(project))
        # Loading a skill runs its commands, so writing one would be a way to a shell.
        skills = self.environment.shared(skill_directories)
        if any(belongs_to_skill(at, each) for at in places for each in skills):
            return True
        configuration = self.environment.shared(_configuration)
        return any(not configuration.isdisjoint((at, *at.parents)) for at in places)


@contextmanager
def explained(given: str) -> Iterator[None]:
    """Turn the system's refusals about a path into errors for the model."""
    try:
        yield
    except FileNotFoundError:
        raise ToolError(f"{given} does not exist.") from None
    except OSError as error:
        raise ToolError(f"{one_line(given)}: {error.strerror}.") from None
    except UnicodeEncodeError:
        raise ToolError(f"{one_line(given)} is not a valid path.") from None
