"""An agent as another product's file describes it, and what the products' readers share."""

import math
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, TypeAlias, get_args

from attrs import define, field

from aether_orchestra._core.errors import SettingsError
from aether_orchestra._rules import AccessRules, Rule
from aether_orchestra._settings.definitions import Effort
from aether_orchestra._settings.front_matter import BadMarkdown, Markdown
from aether_orchestra._settings.importers.grants import GIT, LOOK, SHELL, WEB, Grants
from aether_orchestra._settings.importers.restrictions import refusal, restricts
from aether_orchestra._settings.spelling import squash
from aether_orchestra._util.programs import INSTALL_BWRAP
from aether_orchestra._util.text import one_line

# A product's name for a tool to ours: none if we have no such tool.
Translate: TypeAlias = Callable[[str], Iterable[str]]


@define
class Draft:
    """`servers` are entries in our own format. `borrowed` names those that are defined elsewhere.

    `options` are fields of the definition. `mapped` and `dropped` are what `check` tells.
    `bounds` are what the user's own files would let it do; any more needs approval.
    """

    name: str
    source: str
    label: str = ""  # another name, by which its product's agents may spawn it
    description: str = ""
    prompt: str = ""
    invocable: bool = True
    models: tuple[str, ...] = ()
    sampling: dict[str, float] = field(factory=dict)
    limits: dict[str, Any] = field(factory=dict)
    options: dict[str, Any] = field(factory=dict)
    grants: Grants = field(factory=Grants)
    servers: dict[str, dict[str, Any]] = field(factory=dict)
    rules: AccessRules = field(factory=AccessRules)
    server_sources: dict[str, str] = field(factory=dict)  # of those that other files define
    borrowed: set[str] = field(factory=set)
    mapped: list[str] = field(factory=list)
    dropped: list[str] = field(factory=list)
    bounds: list["Draft"] = field(factory=list)
    error: str | None = None

    @contextmanager
    def reading(self) -> Iterator[None]:
        """A fault disables the agent. It keeps its name, so that no wider namesake stands in."""
        try:
            yield
        except BadMarkdown as error:
            self.error = f"{self.source}: {error}"
        except SettingsError as error:
            self.error = str(error)

    def begin(self, page: Markdown, used: Collection[str], unused: Collection[str] = ()) -> None:
        """Take what all formats share, and judge the other keys.

        The caller reads those in `used`. Those in `unused` are known to restrict nothing.
        """
        self.description, self.prompt = page.text("description"), page.body
        read = {squash(key) for key in ("name", "description", "model", *used)}
        harmless = {squash(key) for key in unused}
        for key in page.repeated:
            if restricts(key, "true"):
                raise BadMarkdown(f'"{key}" is written twice; join them into one')
        ignored = [key for key in page.fields if squash(key) not in read]
        for key in ignored:
            if squash(key) not in harmless and restricts(key, page.fields[key]):
                raise refusal(key, used)
        if ignored:
            self.mapped.append(f"keys with no effect here: {listed(ignored)}")
        self.models = page.items("model")

    def allow_only(self, names: Iterable[str], translate: Translate) -> None:
        found = {name: tuple(translate(name)) for name in names}
        if lost := [name for name, ours in found.items() if not ours]:
            self.dropped.append(f"tools with no equal here: {listed(lost)}")
        if not any("*" in ours for ours in found.values()):
            self.grants.keep(tool for ours in found.values() for tool in ours)

    def read_only(self, why: str) -> None:
        self.grants.keep(LOOK + GIT + WEB)
        self.mapped.append(f"{one_line(why, 80)} leaves only tools that read")

    def add_rules(self, *lists: Iterable[Rule]) -> None:
        self.rules |= AccessRules(tuple(map(tuple, lists)))

    def confine(self, mode: Literal[True, "read-only"], why: str) -> None:
        """Put its commands in a sandbox. Where there is none, it has no shell."""
        if not self.grants.allows(SHELL):
            return
        if shutil.which("bwrap"):
            self.options["sandbox"] = mode
            kind = "a sandbox" if mode is True else "a read-only sandbox"
            self.mapped.append(f"{why} puts its commands in {kind}")
            return
        self.grants.remove(SHELL)
        cause = f"as {why} needs Linux and bwrap; install it with {INSTALL_BWRAP}"
        self.dropped.append(f"the shell, {cause}")
        self.options["warnings"] = (f"The agent has no shell, {cause}",)

    def bound_by(self, source: str) -> "Draft":
        """A new one of its `bounds`, for the caller to restrict."""
        self.bounds.append(bounds := Draft(self.name, source))
        return bounds

    def take_sampling(self, page: Markdown) -> None:
        for key in ("temperature", "topP"):
            if page.text(key):
                self.sampling[key] = _number(page, key)

    def take_limit(self, page: Markdown, key: str, limit: str, unit: int = 1) -> None:
        if page.text(key):
            value = _number(page, key) * unit
            if not 1 <= value < 2**53:
                raise BadMarkdown(f'"{key}" is out of range')
            self.limits[limit] = int(value)

    def take_effort(self, word: str) -> None:
        if (effort := word.lower().replace("none", "disabled")) in get_args(Effort):
            self.options["reasoning_effort"] = effort
        elif word:
            self.dropped.append(f'the unknown reasoning effort "{one_line(word, 40)}"')


def page_of(table: object, what: str) -> Markdown:
    """A TOML or JSON table, to be read as front matter is."""
    if not isinstance(table, Mapping):
        raise BadMarkdown(f'"{one_line(what, 60)}" must hold keys and values')
    return Markdown(_as_text(table), "", tuple(getattr(table, "repeated", ())))


def listed(names: Iterable[str]) -> str:
    return one_line(", ".join(names), 400)


def _as_text(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    return value if isinstance(value, str) else "" if value is None else str(value).lower()


def _number(page: Markdown, key: str) -> float:
    try:
        if math.isfinite(number := float(page.text(key))):
            return number
    except ValueError:
        pass
    raise BadMarkdown(f'"{key}" must be a number, not "{one_line(page.text(key), 40)}"')
