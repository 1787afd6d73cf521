"""Setting one value in another program's configuration, and leaving the rest as it was written."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from itertools import pairwise
from typing import Any, Protocol

_TOKEN = re.compile(
    r'"(?:[^"\\]|\\.)*"|//[^\r\n]*|/\*.*?\*/|[{}\[\]:,]|[^\s{}\[\]:,"/]+', re.DOTALL
)


class Format(Protocol):
    def parse(self, text: str) -> Any:
        """Raises `ValueError`."""

    def put(self, text: str, path: Sequence[str], value: object) -> str:
        """`text`, which parses, with `value` at `path`. Missing objects on the way are made."""


class Toml:
    def parse(self, text: str) -> Any:
        import tomllib

        return tomllib.loads(text)

    def put(self, text: str, path: Sequence[str], value: object) -> str:
        import tomlkit  # slow
        from tomlkit.items import InlineTable

        # A new table goes at the end. Left to itself, tomlkit puts it between the next table and
        # that one's comment, and loses it if its siblings are not all in one place.
        with suppress(ValueError):  # It exists, or its parent is an inline table.
            self.parse(longer := f"{text}\n[{'.'.join(path[:-1])}]\n")
            text = longer if text else longer.lstrip()
        table: Any = (document := tomlkit.parse(text))
        for key in path[:-1]:
            if key not in table:
                table[key] = tomlkit.inline_table() if isinstance(table, InlineTable) else {}
            table = table[key]
        table[path[-1]] = value
        return tomlkit.dumps(document)


class JsonWithComments:
    """JSON as editors keep it: with comments, and perhaps with trailing commas."""

    def parse(self, text: str) -> Any:
        if not (tokens := _tokens(text)) and not _TOKEN.sub("", text).strip():
            return {}
        trailing = {a.start() for a, b in pairwise(tokens) if a[0] == "," and b[0] in ("}", "]")}

        def blanked(token: re.Match[str]) -> str:  # so that an error's line and column stay right
            unwanted = token[0].startswith("/") or token.start() in trailing
            return re.sub(r"[^\n]", " ", token[0]) if unwanted else token[0]

        return json.loads(_TOKEN.sub(blanked, text))

    def put(self, text: str, path: Sequence[str], value: object) -> str:
        if not (tokens := _tokens(text)):
            return self.put(f"{text.rstrip()}\n{{}}\n".lstrip(), path, value)
        at = 0
        for depth, key in enumerate(path):
            if (member := _members(tokens, at).get(key)) is None:
                inner = reduce(lambda below, name: {name: below}, path[:depth:-1], value)
                return _append(text, tokens, at, key, inner)
            at = member
        start, end = tokens[at].start(), tokens[_last(tokens, at)].end()
        return text[:start] + _spelt(value, text, _margin(text, start)) + text[end:]


def _tokens(text: str) -> list[re.Match[str]]:
    return [token for token in _TOKEN.finditer(text) if not token[0].startswith("/")]


def _last(tokens: Sequence[re.Match[str]], at: int) -> int:
    """The last token of the value that starts at `at`."""
    depth = 0
    while depth := depth + (tokens[at][0] in ("{", "[")) - (tokens[at][0] in ("}", "]")):
        at += 1
    return at


def _members(tokens: Sequence[re.Match[str]], at: int) -> dict[str, int]:
    """Where each value starts, in the object that starts at `at`."""
    members, at = {}, at + 1
    while tokens[at][0] != "}":
        members[json.loads(tokens[at][0])] = at + 2
        at = _last(tokens, at + 2) + 1
        at += tokens[at][0] == ","
    return members


def _append(text: str, tokens: Sequence[re.Match[str]], at: int, key: str, value: object) -> str:
    closing = _last(tokens, at)
    previous, outer = tokens[closing - 1], _margin(text, tokens[at].start())
    comma = "" if previous[0] in ("{", ",") else ","
    comments = text[previous.end() : tokens[closing].start()].rstrip()
    margin = outer + _indent(text)
    member = f"\n{margin}{json.dumps(key)}: {_spelt(value, text, margin)}\n{outer}"
    return text[: previous.end()] + comma + comments + member + text[tokens[closing].start() :]


def _margin(text: str, at: int) -> str:
    line = text[text.rfind("\n", 0, at) + 1 : at]
    return line[: len(line) - len(line.lstrip())]


def _indent(text: str) -> str:
    return found[1] if (found := re.search(r'^([ \t]+)"', text, re.MULTILINE)) else "  "


def _spelt(value: object, text: str, margin: str) -> str:
    indent = _indent(text) if isinstance(value, dict) else None
    return json.dumps(value, indent=indent, ensure_ascii=False).replace("\n", f"\n{margin}")
