"""Reading JSON as people save it, and saying what is wrong when it is not JSON."""

import json
import math
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Any

from aether_orchestra._core.errors import SettingsError
from aether_orchestra._util.json_values import MAX_JSON_DEPTH, too_deep
from aether_orchestra._util.text import one_line

MAX_JSON_BYTES = 16 * 2**20

_Pairs = list[tuple[str, Any]]


class JsonObject(dict[str, Any]):
    """An object that remembers which keys lost a value by being written again."""

    def __init__(self, pairs: _Pairs) -> None:
        super().__init__(pairs)
        self.repeated = list(dict.fromkeys(k for k, v in pairs if v != self[k]))


class _Blank(SettingsError):
    """The text holds only white space."""


def parse_json(data: bytes, source: str) -> Any:
    """Strict JSON in UTF-8, -16 or -32. `source` names it in the `SettingsError`."""

    def without_repeats(pairs: _Pairs) -> dict[str, Any]:
        if repeated := JsonObject(pairs).repeated:
            raise SettingsError(
                f'{source}: the key "{one_line(repeated[0], 60)}" is written twice in one object; '
                "keep one"
            )
        return dict(pairs)

    return _parse(data, source, without_repeats)


def read_object(path: Path, source: str) -> JsonObject | None:
    """The object in a configuration file: None if there is no file, empty if it is blank."""
    try:
        value = _parse(read_bounded(path, MAX_JSON_BYTES), source, JsonObject)
    except (FileNotFoundError, NotADirectoryError):
        if path.is_symlink():
            raise SettingsError(f"{source}: a link to a missing file; mend or remove it") from None
        return None
    except OSError as error:
        raise SettingsError(f"{source}: cannot be read: {error.strerror or error}") from None
    except _Blank:
        return JsonObject([])
    if not isinstance(value, JsonObject):
        raise SettingsError(f"{source}: $: expected an object, {{...}}, got {describe(value)}")
    return value


def read_bounded(path: Path, limit: int) -> bytes:
    """At most one byte more than `limit`, so that the caller can tell that there was more."""
    if not stat.S_ISREG(path.stat().st_mode):  # Opening a pipe would wait for a writer.
        raise OSError("it is not a regular file")
    with path.open("rb") as file:
        return file.read(limit + 1)


def describe(value: object) -> str:
    """A JSON value, in a few words."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    return one_line(json.dumps(value, ensure_ascii=False), 80)


def _parse(data: bytes, source: str, make_object: Callable[[_Pairs], Any]) -> Any:
    if len(data) > MAX_JSON_BYTES:
        raise SettingsError(f"{source}: larger than the limit of {MAX_JSON_BYTES >> 20} MiB")

    def finite(text: str) -> float:
        if not math.isfinite(number := float(text)):
            raise SettingsError(f"{source}: {one_line(text, 40)} is not a finite JSON number")
        return number

    deep = SettingsError(f"{source}: nested deeper than the limit of {MAX_JSON_DEPTH} levels")
    try:
        value = json.loads(
            data, object_pairs_hook=make_object, parse_float=finite, parse_constant=finite
        )
    except json.JSONDecodeError as error:
        raise _explain(error, source) from None
    except UnicodeDecodeError:
        raise SettingsError(f"{source}: not valid JSON text; save it as UTF-8") from None
    except ValueError:
        raise SettingsError(f"{source}: a number has too many digits") from None
    except RecursionError:
        raise deep from None
    if too_deep(value):
        raise deep
    return value


def _explain(error: json.JSONDecodeError, source: str) -> SettingsError:
    if not error.doc.strip():
        return _Blank(f"{source}: is empty; expected JSON")
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    at, cause = error.pos, error.msg.removesuffix(" at").removesuffix(" starting")
    if rest.startswith(("//", "/*", "#")):
        cause = "JSON has no comments; remove this one"
    elif "trailing comma" in cause:  # Python 3.13 points at the comma; earlier ones, past it.
        cause = "JSON allows no trailing comma; remove it"
    elif before.endswith(",") and rest.startswith(("}", "]")):
        at, cause = len(before) - 1, "JSON allows no trailing comma; remove it"
    elif rest.startswith(("'", "\u201c", "\u201d")):
        cause = 'JSON strings need straight double quotes (")'
    elif rest.startswith("```"):
        cause = "remove the Markdown fence (```) around the JSON"
    elif "control character" in cause:
        cause = "a string holds a line break or a tab; close it, or write \\n or \\t"
    elif rest and not rest[0].isprintable():
        cause = f"an invisible character, U+{ord(rest[0]):04X}; remove it"
    elif "escape" in cause:
        cause = "a backslash must be doubled"
    elif not rest.strip():
        cause = "the text ends early; close every { and ["
    where = json.JSONDecodeError(cause, error.doc, at)
    return SettingsError(
        f"{source}: not valid JSON at line {where.lineno}, column {where.colno}: {cause}"
    )
