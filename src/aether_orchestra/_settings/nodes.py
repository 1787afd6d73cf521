"""JSON values that know where they were written, so that every complaint can say so."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from attrs import evolve, field, frozen

from aether_orchestra._core.errors import SettingsError
from aether_orchestra._settings.documents import JsonObject, describe, read_object
from aether_orchestra._settings.spelling import did_you_mean
from aether_orchestra._util.json_values import whole
from aether_orchestra._util.text import one_line, printable, well_formed


@frozen
class Node:
    """A value at `path` in the file `source`. Readers raise `SettingsError` for a wrong type.

    A key that is not written gives a node too, with `written` false. All the nodes of one load
    share `warnings`, and those of one file `ignored`: the paths of the keys that have no effect.
    """

    value: Any = field(repr=False)
    source: str
    warnings: list[str] = field(repr=False)
    path: str = "$"
    written: bool = True
    ignored: set[str] = field(factory=set, repr=False)

    @property
    def given(self) -> bool:
        """Written, and not as null."""
        return self.value is not None

    def say(self, message: str) -> str:
        return printable(f"{self.source}: {self.path}: {message}")

    def error(self, message: str) -> SettingsError:
        return SettingsError(self.say(message))

    def warn(self, message: str) -> None:
        self.warnings.append(self.say(message))

    def expected(self, what: str, hint: str = "") -> SettingsError:
        if not self.written:
            return self.error(f"missing; add {what}")
        return self.error(f"expected {what}, got {describe(self.value)}{hint}")

    def object(self) -> JsonObject:
        if not isinstance(self.value, JsonObject):
            raise self.expected("an object, {...}")
        return self.value

    def __getitem__(self, key: str) -> "Node":
        fields, shown = self.object(), one_line(key, 80)
        step = f".{shown}" if key.isidentifier() else f"[{json.dumps(shown, ensure_ascii=False)}]"
        return evolve(self, value=fields.get(key), path=self.path + step, written=key in fields)

    def entries(self) -> list[tuple[str, "Node"]]:
        return [(well_formed(key), self[key]) for key in self.object()]

    def once(self, key: str) -> "Node":
        """The value of a key whose earlier value, had it one, must not be lost."""
        if key in self.object().repeated:
            raise self[key].error("written twice, so the first would be lost; join them into one")
        return self[key]

    def items(self) -> list["Node"]:
        if not isinstance(self.value, list):
            lone = isinstance(self.value, str | dict)
            raise self.expected("a list", "; put it in [...]" if lone else "")
        return [evolve(self, value=v, path=f"{self.path}[{i}]") for i, v in enumerate(self.value)]

    def string(self) -> str:
        if not isinstance(self.value, str):
            raise self.expected("a string")
        return well_formed(self.value)

    def text(self) -> str:
        """A string with something in it, trimmed."""
        if not isinstance(self.value, str) or not self.value.strip():
            raise self.expected("a non-empty string")
        return self.string().strip()

    def flag(self) -> bool:
        """False unless given."""
        if self.given and not isinstance(self.value, bool):
            raise self.expected("true or false")
        return bool(self.value)

    def count(self) -> int:
        value = whole(self.value)
        if type(value) is not int or not 1 <= value < 2**63:
            raise self.expected("a whole number, 1 or more")
        return value

    def number(self, least: float, most: float = 2**63) -> float:
        if type(self.value) not in (int, float) or not least <= self.value <= most:
            span = f" from {least} to {most}" if most < 2**63 else f", {least} or more"
            raise self.expected(f"a number{span}")
        number: float = self.value
        return number

    def choice(self, options: Collection[str]) -> Any:
        if not isinstance(self.value, str) or self.value not in options:
            hint = did_you_mean(self.value, options) if isinstance(self.value, str) else ""
            raise self.expected("one of " + ", ".join(f'"{o}"' for o in options), hint)
        return self.value


def shown_path(path: Path, root: Path) -> str:
    return str(path.relative_to(root) if path.is_relative_to(root) else path)


def read_node(path: Path, root: Path, warnings: list[str]) -> Node | None:
    """A configuration file's top level, or None if there is no such file."""
    source = shown_path(path, root)
    value = read_object(path, source)
    return None if value is None else Node(value, source, warnings)


@contextmanager
def noting(errors: list[str]) -> Iterator[None]:
    """Add the block's error to `errors` and go on, so that one reading finds several."""
    try:
        yield
    except SettingsError as error:
        errors.append(str(error))
