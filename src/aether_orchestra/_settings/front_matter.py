"""Markdown files that begin with YAML, as people write them.

Much real front matter is not valid YAML: `description: Use when: …`, `globs: *.ts`. An entry that
does not parse is read as the text that it shows. Every scalar stays text, so `name: no` is "no".
"""

import re
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from textwrap import dedent
from typing import Any

from attrs import frozen

from aether_orchestra._settings.documents import read_bounded
from aether_orchestra._settings.spelling import squash
from aether_orchestra._util.text import one_line, well_formed

MAX_FILE_BYTES = 2**20
MAX_HEAD_CHARS = 64 * 1024
_MAX_DEPTH = 8

_OPENING = re.compile(r"\s*^---[ \t]*\n", re.MULTILINE)
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t]*$", re.MULTILINE)
_KEY = r"[\w.-]+\*?|\*"
_ENTRY = re.compile(rf"({_KEY})[ \t]*:(.*)", re.DOTALL)
_ENTRY_START = re.compile(rf"^(?=(?:{_KEY})[ \t]*:)", re.MULTILINE)
# Descriptions quote dialogues, unindented, whose lines look like keys.
_SPEAKER = re.compile(r"(?:Context|Examples?|[Uu]ser|[Aa]ssistant|[Cc]ommentary):")
_NOISE = r"[ \t\xa0\u200b\ufeff\"']*"
_RESTRICTION = re.compile(
    rf"^{_NOISE}((?:dis)?allowed[-_ ]?tools|tools|permission\w*){_NOISE}[:=\uff1a]",
    re.MULTILINE | re.IGNORECASE,
)
_COMMENT = re.compile(r"^#.*\n?", re.MULTILINE)
# A comma inside braces or brackets belongs to its item, as in *.{ts,tsx} or Bash(a, b).
_ITEM = re.compile(r"(?:\{[^{}]*\}|\([^()]*\)|[^,\n])+")
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class BadMarkdown(Exception):
    """A file cannot be read. The message says why, without the file's name."""


@frozen
class Markdown:
    """`fields` is empty without front matter. Keys match in any case, with `-`, `_` or neither.

    `repeated` are the keys that are written more than once, so that a value is lost.
    """

    fields: Mapping[str, Any]
    body: str
    repeated: tuple[str, ...] = ()

    def has(self, key: str) -> bool:
        """Whether the key is written, even with no value."""
        return squash(key) in map(squash, self.fields)

    def get(self, *keys: str) -> Any:
        """The value under these nested keys: text, a list, a mapping, or None."""
        value: Any = self.fields
        for key in keys:
            entries = value.items() if isinstance(value, Mapping) else ()
            value = next((item for name, item in entries if squash(name) == squash(key)), None)
        return None if value in ("", "null", "~") else value

    def text(self, *keys: str) -> str:
        if not isinstance(value := self.get(*keys) or "", str):
            raise BadMarkdown(f'"{".".join(keys)}" must be text; put it in quotes')
        return well_formed(value).strip()

    def items(self, *keys: str) -> tuple[str, ...]:
        """A list, which may also be written as text with commas."""
        value = self.get(*keys) or []
        items = _split(value) if isinstance(value, str) else value
        if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
            raise BadMarkdown(f'"{".".join(keys)}" must be a list of text')
        return tuple(well_formed(item).strip() for item in items if item.strip())

    def flag(self, key: str, default: bool) -> bool:
        if not (word := self.text(key).lower()):
            return default
        if word not in _FLAGS:
            raise BadMarkdown(f'"{key}" must be true or false, not "{one_line(word, 40)}"')
        return _FLAGS[word]


def read_text(path: Path) -> str:
    """A UTF-8 file of bounded size, without its byte order mark, and with plain line ends."""
    try:
        data = read_bounded(path, MAX_FILE_BYTES)
        if len(data) > MAX_FILE_BYTES:
            raise BadMarkdown(f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        return re.sub(r"\r\n?", "\n", data.decode("utf-8-sig"))
    except OSError as error:
        raise BadMarkdown(error.strerror or str(error)) from None
    except UnicodeDecodeError:
        raise BadMarkdown("it is not UTF-8 text") from None


def read_markdown(path: Path) -> Markdown:
    """Raises `BadMarkdown`. Do not change the fields: files with equal front matter share them."""
    text = read_text(path)
    if not (opening := _OPENING.match(text)):
        return Markdown({}, text.strip("\n"))
    if not (closing := _CLOSING.search(text, opening.end())):
        raise BadMarkdown("its front matter has no closing --- line")
    if len(head := text[opening.end() : closing.start()]) > MAX_HEAD_CHARS:
        raise BadMarkdown(f"its front matter is over {MAX_HEAD_CHARS:,} characters")
    keys = Counter(squash(match[1]) for match in map(_ENTRY.match, _entries(head)[0]) if match)
    keys |= Counter(map(squash, fields := _fields(head)))
    repeated = tuple(key for key, count in keys.items() if count > 1)
    return Markdown(fields, text[closing.end() :].strip("\n"), repeated)


def _split(text: str) -> list[str]:
    return [item.strip().strip("\"'") for item in _ITEM.findall(text)]


def _yaml(text: str) -> Any:
    """The parsed text, or None if it is not YAML."""
    import yaml

    try:
        # This loader builds only strings, lists and dicts.
        value = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError):
        return None
    # Aliases of aliases let a few lines stand for more than any reader could walk.
    pending, size = [value or ""], 0
    while pending:
        if (size := size + len(item := pending.pop())) > MAX_FILE_BYTES:
            raise BadMarkdown("its front matter's aliases expand past the limit of 1 MiB")
        if not isinstance(item, str):
            pending += [*item, *item.values()] if isinstance(item, dict) else item
    return value


def _entries(head: str) -> tuple[list[str], int | None]:
    """The text of each entry, and the index of a description that runs on over key-like lines."""
    entries: list[str] = []
    run_on = None
    head = _COMMENT.sub("", dedent(head))
    closings = head.count("</example>")
    for piece in filter(str.strip, _ENTRY_START.split(head)):
        last = entries[-1] if entries else ""
        in_example = closings and last.rfind("<example>") > last.rfind("</example>")
        if last.lower().startswith("description") and (in_example or _SPEAKER.match(piece)):
            entries[-1] += piece
            run_on = len(entries) - 1
        else:
            entries.append(piece)
        closings -= piece.count("</example>")
    return entries, run_on


@lru_cache(maxsize=1024)
def _fields(head: str, depth: int = 0) -> dict[str, Any]:
    entries, run_on = _entries(head)
    if run_on is None and isinstance(whole := _yaml(head), dict):
        return whole
    fields: dict[str, Any] = {}
    for index, entry in enumerate(entries):
        if index != run_on and isinstance(parsed := _yaml(entry), dict):
            fields |= parsed
        elif (match := _ENTRY.fullmatch(entry)) and depth < _MAX_DEPTH:
            fields[match[1]] = _loose(match[2], depth)
        else:
            raise BadMarkdown(f'its front matter has "{one_line(entry, 60)}", not "key: value"')
    return fields


def _loose(value: str, depth: int) -> Any:
    """What the author of a value that is not YAML meant."""
    first, _, below = value.partition("\n")
    if not first.strip():
        lines = [line for line in map(str.strip, below.split("\n")) if line and line[0] != "#"]
        if all(line.startswith("- ") for line in lines):
            items = (line[2:].strip() for line in lines)
            return [read if isinstance(read := _yaml(item), str) else item for item in items]
        if _ENTRY.match(lines[0]):
            return _fields(dedent(below), depth + 1)
    if lost := _RESTRICTION.search(below):
        raise BadMarkdown(
            f'"{lost[1]}" would be read as part of the text above it; '
            f'begin its line with "{lost[1]}:", or put that text in quotes'
        )
    text = " ".join(value.split())
    if re.fullmatch(r"\[[^\[\]]*\]", text):
        return _split(text[1:-1])
    return text[1:-1] if re.fullmatch(r"([\"']).*\1", text) else text
