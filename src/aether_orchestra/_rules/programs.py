"""What well-known programs do with their arguments: run them, read them or change them."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePath

from aether_orchestra._rules.rules import Action

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*(\[.*\])?\+?=")
# Each runs its arguments. These of its flags take a value.
_WRAPPERS = {
    "builtin": "",
    "command": "",
    "doas": "-u",
    "env": "-u -C",
    "exec": "-a",
    "nice": "-n",
    "nohup": "",
    "setsid": "",
    "stdbuf": "-i -o -e",
    "sudo": "-u -g -D",
    "time": "-f -o",
    "timeout": "-k -s",
    "watch": "-n",
    "xargs": "-a -d -E -I -L -n -P -s",
}
_GIT_FLAGS = "-C -c --git-dir --work-tree --namespace"
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
_READERS = re.compile(
    r"cat|tac|bat|head|tail|less|more|nl|od|xxd|hexdump|strings|base64|cut|sort|uniq|paste|wc"
    r"|diff|cmp|source|\.|cp|mv"
)
_SEARCHERS = re.compile(r"[ef]?grep|rg|sed|g?awk|jq|yq")  # whose first argument is no file
_WRITERS = re.compile(r"tee|rm|rmdir|unlink|mv|touch|truncate|shred")


def spellings(words: Sequence[str]) -> Iterator[Sequence[str]]:
    """The command without assignments or its program's folder, and each command that it runs."""
    pending = [words]
    while pending:
        words = pending.pop()
        start = next((i for i, word in enumerate(words) if not _ASSIGNMENT.match(word)), None)
        if start is None:
            continue
        program, arguments = PurePath(words[start]).name or words[start], words[start + 1 :]
        yield words[start:]
        if program != words[start]:
            yield [program, *arguments]
        if program == "git":
            yield [program, *_after_flags(arguments, _GIT_FLAGS)]
        elif program in _WRAPPERS and not (
            program == "command" and {"-v", "-V"} & {*arguments[:1]}
        ):
            pending.append(_after_flags(arguments, _WRAPPERS[program])[program == "timeout" :])
        elif program == "find":
            pending += _actions_of_find(arguments)


def script_of(words: Sequence[str]) -> str | None:
    """The script that a command hands to a shell, if it does."""
    if words[0] == "eval":
        return " ".join(words[1:])
    if words[0] in _SHELLS and any(re.fullmatch(r"-[a-z]*c[a-z]*", word) for word in words):
        return next(iter(_after_flags(words[1:], "-o -O -eo -euo")), None)
    return None


def files_of(
    words: Sequence[str], is_folder: Callable[[str], bool]
) -> Iterator[tuple[Action, str]]:
    """The arguments that a command reads or changes."""
    program, flags = words[0], [word for word in words[1:] if word.startswith("-")]
    names = [word for word in words[1:] if not word.startswith("-")]
    if _SEARCHERS.fullmatch(program):
        names = names[not any(re.match(r"-f$|-e.|--regexp=", flag) for flag in flags) :]
        yield from (("read", name) for name in names)
    elif _READERS.fullmatch(program):
        yield from (("read", name) for name in (names[:-1] if program in ("cp", "mv") else names))
    in_place = program == "sed" and any(re.match(r"-[a-zA-Z]*i|--in-place", f) for f in flags)
    if in_place or _WRITERS.fullmatch(program):
        yield from (("edit", name) for name in (names[:-1] if program == "mv" else names))
    if program in ("cp", "mv") and names:
        inside = [f"{names[-1]}/{PurePath(name).name}" for name in names[:-1]]
        yield from (("edit", name) for name in (inside if is_folder(names[-1]) else names[-1:]))


def _after_flags(words: Sequence[str], with_values: str) -> Sequence[str]:
    at = 0
    while at < len(words) and words[at].startswith("-"):
        at += 2 if words[at] in with_values.split() else 1
    return words[at:]


def _actions_of_find(words: Sequence[str]) -> Iterator[Sequence[str]]:
    start = None
    for at, word in enumerate(words):
        if start is None and word in ("-exec", "-execdir", "-ok", "-okdir"):
            start = at + 1
        elif start is not None and word in (";", "+"):
            yield words[start:at]
            start = None
