"""Replacing a whole file without losing what the child was not shown."""

import codecs
import re
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from contextlib import suppress

from attrs import define, field

from aether_orchestra._core.errors import ToolError
from aether_orchestra._tools.masks import refuse_mask
from aether_orchestra._util.secrets import HIDDEN, Secrets

_LINE = re.compile(rb"([^\n]*?)(\r?\n)")

# Where Python, Ruby, XML, HTML and CSS say which encoding a file is in.
_DECLARED = re.compile(
    rb"""(?ix) (?: \A(?:.*\n)?[ \t]*\#.*?coding | \A<\?xml[^>]*?encoding | \A@charset
    | (?:\A|\n|>)[ \t]*<meta\s[^<>]*?charset ) [:= ]+ ["']? ([\w.-]+)"""
)
_DECLARED_WITHIN_BYTES = 1024
_ISO_2022 = re.compile(rb"\x1b\$(?:[@B]|[()][A-D])")


@define
class Seen:
    """Which bytes of one version of a file a child has been shown.

    `since` is the first message of its transcript that they came in.
    """

    version: Hashable
    since: int
    _spans: list[tuple[int, int]] = field(factory=list)

    def add(self, spans: Iterable[tuple[int, int]]) -> None:
        merged: list[tuple[int, int]] = []
        for start, end in sorted([*self._spans, *spans]):
            if merged and start <= merged[-1][1]:
                start, end = merged[-1][0], max(merged.pop()[1], end)
            merged.append((start, end))
        self._spans = merged

    @property
    def up_to(self) -> int:
        """The first byte that it has not seen."""
        return self._spans[0][1] if self._spans and self._spans[0][0] == 0 else 0


def is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def refuse_mixing(given: str, old: bytes, new: bytes) -> None:
    """Bytes that are all ASCII are valid UTF-8, though the file may be in another encoding."""
    if new.isascii() or not old.isascii():
        return
    name = "ISO-2022" if _ISO_2022.search(new) else ""
    if found := _DECLARED.search(new, 0, _DECLARED_WITHIN_BYTES):
        with suppress(LookupError):
            name = name if codecs.lookup(found[1].decode()).name == "utf-8" else found[1].decode()
    if name:
        raise ToolError(
            f"{given} is in {name}, and text beyond ASCII would be written in UTF-8, which would "
            "mix two encodings. Nothing was changed. Write such characters as escapes."
        )


def unseen(given: str, seen: bytes) -> ToolError:
    """The refusal for a file of which the child knows only the start, `seen`."""
    seen = seen.removeprefix(codecs.BOM_UTF8)
    line, column = seen.count(b"\n") + 1, len(seen) - seen.rfind(b"\n")
    place = f"offset={line}" + (f", column={column}" if column > 1 else "")
    return ToolError(
        f"You have seen only a part of {given}, and replacing it would destroy the rest. "
        f"Use edit_file, or read on from {place}."
    )


def rewritten(given: str, old: bytes, new: bytes, secrets: Secrets) -> bytes:
    """`new`, with the BOM and the line endings of `old`, which a page does not show."""
    body = old.removeprefix(codecs.BOM_UTF8)
    if not is_utf8(body):
        raise ToolError(
            f"{given} is not in UTF-8, so you were not shown all of it, and replacing it would "
            "change its encoding. Use edit_file, which keeps the other bytes."
        )
    if secrets.spans(body):
        raise ToolError(
            f"{given} holds a secret that you see as {HIDDEN}, and replacing the file would "
            "destroy it. Change the text around it with edit_file."
        )
    if HIDDEN.encode() not in body:
        refuse_mask(new.decode())
    refuse_mixing(given, old, new)
    if b"\r" in body and b"\n" not in body and b"\r" not in new:
        new = new.replace(b"\n", b"\r")
    elif b"\r\n" in body and b"\r\n" not in new:
        new = _with_endings_of(body, new)
    return new if body == old else codecs.BOM_UTF8 + new.removeprefix(codecs.BOM_UTF8)


def _with_endings_of(old: bytes, new: bytes) -> bytes:
    """A line that stays keeps its own ending, and a new one gets the commoner."""
    endings: defaultdict[bytes, deque[bytes]] = defaultdict(deque)
    for line, ending in _LINE.findall(old[: old.rfind(b"\n") + 1]):
        endings[line].append(ending)
    usual = b"\r\n" if 2 * old.count(b"\r\n") >= old.count(b"\n") else b"\n"
    *lines, last = new.split(b"\n")
    return b"".join(ln + (endings[ln].popleft() if endings[ln] else usual) for ln in lines) + last
