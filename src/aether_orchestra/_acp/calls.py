"""An agent's tool call, pieced together from its updates."""

import json
import re
import shlex
from collections.abc import Iterator
from difflib import unified_diff
from typing import Literal, TypeAlias

from attrs import define, field

from aether_orchestra._acp.connection import as_object, as_objects, as_text
from aether_orchestra._core.messages import Json

Kind: TypeAlias = Literal[
    "read", "search", "edit", "execute", "fetch", "web_search", "think", "switch_mode", "other"
]

MAX_TEXT_CHARS = 16_000
_KINDS: dict[str, Kind] = {
    "read": "read",
    "search": "search",
    "edit": "edit",
    "delete": "edit",
    "move": "edit",
    "execute": "execute",
    "fetch": "fetch",
    "think": "think",
    "switch_mode": "switch_mode",
}
# By a tool's own name, where the protocol's kind says too little.
_NAMED: dict[str, Kind] = {
    **dict.fromkeys(("WebSearch", "google_web_search", "websearch", "web_search"), "web_search"),
    **dict.fromkeys(("ToolSearch", "TaskOutput", "TaskStop", "todowrite"), "think"),
    **dict.fromkeys(("write_todos", "update_topic", "read_background_output"), "think"),
    "NotebookEdit": "edit",
}
_PATH_KEYS = ("file_path", "filePath", "filepath", "notebook_path", "path", "dir_path")


def cut(text: str) -> str:
    if len(text) <= MAX_TEXT_CHARS:
        return text
    half = MAX_TEXT_CHARS // 2
    return f"{text[:half]}\n[… {len(text) - 2 * half:,} characters omitted …]\n{text[-half:]}"


@define
class Call:
    """`tool` is its name, as far as the agent tells. `allowed` is our answer, once it has asked."""

    tool: str = ""
    title: str = ""
    status: str = "pending"
    input: Json = field(factory=dict)
    paths: dict[str, None] = field(factory=dict)
    output: str = ""
    exit_code: int | None = None
    allowed: bool | None = None
    _diffs: list[Json] = field(factory=list)
    _kind: Kind = "other"

    def update(self, fields: Json) -> None:
        meta, raw = as_object(fields.get("_meta")), fields.get("rawOutput")
        self.title = as_text(fields.get("title")) or self.title
        # opencode's first title is the name, and Gemini's ids begin with it.
        from_id, found, _ = as_text(fields.get("toolCallId")).partition("__")
        named = as_text(as_object(meta.get("claudeCode")).get("toolName") or fields.get("name"))
        self.tool = named or self.tool or (from_id if found else self.title)
        self._kind = _KINDS.get(as_text(fields.get("kind")), self._kind)
        self.status = as_text(fields.get("status")) or self.status
        self.input |= as_object(fields.get("rawInput"))
        content = as_objects(fields.get("content"))
        places = (each.get("path") for each in (*as_objects(fields.get("locations")), *content))
        named_paths = (*places, *map(self.input.get, _PATH_KEYS))
        self.paths |= dict.fromkeys(filter(None, map(as_text, named_paths)))
        self._diffs = [each for each in content if each.get("type") == "diff"] or self._diffs
        streamed = as_text(as_object(meta.get("terminal_output_delta")).get("data"))
        self.output = cut(self.output + streamed)
        if self.has_ended:
            texts = (as_text(as_object(each.get("content")).get("text")) for each in content)
            self.output = cut(as_text(raw) or "\n".join(filter(None, texts))) or self.output
        codes = (code for code in _exit_codes(meta, raw) if type(code) is int and abs(code) < 2**32)
        self.exit_code = next(codes, self.exit_code)

    @property
    def kind(self) -> Kind:
        if self.is_mcp:
            return "other"
        if self._kind in ("edit", "execute"):  # No name makes these harmless.
            return self._kind
        return _NAMED.get(self.tool, self._kind)

    @property
    def is_mcp(self) -> bool:
        return self.tool.startswith("mcp_") or {"server", "tool"} <= self.input.keys()

    @property
    def has_ended(self) -> bool:
        return self.status in ("completed", "failed")

    @property
    def command(self) -> str:
        given = self.input.get("command") or self.input.get("cmd")
        if isinstance(given, list):
            return shlex.join(map(str, given))
        return as_text(given) or self.title

    @property
    def urls(self) -> list[str]:
        return re.findall(r"https?://[^\s\"']+", as_text(self.input.get("url")) or self.title)

    @property
    def what(self) -> str:
        """What it would do, to follow "to"."""
        if self.kind == "execute":
            return f"run `{self.command}`"
        if self.kind in ("edit", "read") and self.paths:
            return f"{'change' if self.kind == 'edit' else 'read'} {', '.join(self.paths)}"
        return f"use {self.title or self.tool or 'a tool'}"

    @property
    def whole(self) -> str:
        """All that it would do, for a person to approve."""
        if self.kind == "execute":
            return self.command
        diff = "\n".join(_diff_lines(self._diffs))
        return diff or json.dumps(self.input or self.title, ensure_ascii=False, indent=1)

    @property
    def arguments(self) -> str:
        """As JSON, for the transcript."""
        known: Json = {"command": self.command} if self.kind == "execute" else {}
        if self.kind == "other" or not (self.input or known or self.paths):
            known["title"] = self.title
        if self.paths and not self.input:
            known["path"] = ", ".join(self.paths)
        return json.dumps(_shortened(known | self.input), ensure_ascii=False)


def _diff_lines(diffs: list[Json]) -> Iterator[str]:
    for each in diffs:
        old, new = (as_text(each.get(key)).splitlines() for key in ("oldText", "newText"))
        path = as_text(each.get("path"))
        yield from unified_diff(old, new, path, path, lineterm="")


def _shortened(value: object) -> object:
    if isinstance(value, dict):
        return {key: _shortened(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_shortened(each) for each in value[:100]]
    return cut(value) if isinstance(value, str) else value


def _exit_codes(meta: Json, raw: object) -> Iterator[object]:
    """The protocol has no field for it."""
    yield as_object(meta.get("terminal_exit")).get("exit_code")
    yield from map(as_object(raw).get, ("exit_code", "exitCode"))
    yield as_object(as_object(raw).get("metadata")).get("exit")
    if match := re.match(r"Exit code (\d{1,3})\b", as_text(raw)):
        yield int(match[1])
