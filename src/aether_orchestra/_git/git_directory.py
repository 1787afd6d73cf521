"""A child's own `.git`: the user's history, refs, index and settings, and only objects shared."""

import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from attrs import field, frozen

from aether_orchestra._git.command import Repository
from aether_orchestra._util.groups import gather

GLOBAL_CONFIG = "global-config"
# These describe the user's git directory, or would start a daemon for ours.
_NOT_COPIED = (
    *("core.bare", "core.worktree", "core.hookspath", "core.fsmonitor", "include.", "includeif."),
    *("extensions.worktreeconfig", "extensions.refstorage", "extensions.relativeworktrees"),
)
_OVERRIDES = (("core.fsmonitor", "false"), ("gc.auto", "0"), ("maintenance.auto", "false"))
_REFS = ("refs/heads", "refs/tags", "refs/remotes", "refs/notes", "refs/replace")
_PRE_PUSH = r"""#!/bin/sh
updates=$(cat)
found=$(printf '%s\n' "$updates" | while read -r _ commit _; do
    git log -z -m --root --no-renames --format= --name-only --ignore-missing "$commit" --not {known}
done | tr '\0' '\n' | grep -Fx -f {untracked} | sort -u | head -n 5)
if [ -n "$found" ]; then
    echo "Not pushed: the user never added these files to git. Take them out of your commits:" >&2
    printf '%s\n' "$found" >&2
    exit 1
fi
if [ -x {theirs} ]; then printf '%s\n' "$updates" | {theirs} "$@"; fi
"""


@frozen(kw_only=True)
class GitDirectory:
    """A repository as it stood. `head` is empty before the first commit, `branch` if detached.

    A name in `ignored` that ends with a slash is a whole folder.
    """

    common: Path
    head: str
    branch: str
    refs: Mapping[str, str] = field(repr=False)
    settings: Sequence[tuple[str, str]] = field(repr=False)
    files: Mapping[str, bytes] = field(repr=False)
    hooks: Path
    sparse: bool
    untracked: Sequence[str] = field(repr=False)
    ignored: Sequence[str] = field(repr=False)

    def write(self, place: Path, head: str, objects: Sequence[Path] = ()) -> None:
        """Make it at `place`, with its branch at `head`. It reads `objects` as well."""
        refs = {**self.refs, **({self.branch: head} if self.branch else {})}
        links = {name: to for name, to in refs.items() if to.startswith("ref: ")}
        packed = (f"{to} {name}\n" for name, to in refs.items() if to and name not in links)
        hooks, untracked = place / "hooks", place / "untracked"
        settings = (*self.settings, *_OVERRIDES, ("core.hooksPath", str(hooks)))
        texts = {
            "HEAD": f"ref: {self.branch}\n" if self.branch else f"{head}\n",
            "packed-refs": "".join(packed),
            **{name: f"{to}\n" for name, to in links.items()},
            "config": config_text(settings),
            "objects/info/alternates": "".join(
                f"{p}\n" for p in (self.common / "objects", *objects)
            ),
            untracked.name: "".join(f"{name}\n" for name in self.untracked),
        }
        scripts = {
            each.name: f'#!/bin/sh\nexec {shlex.quote(str(each))} "$@"\n'
            for each in self.hooks.glob("*")
            if not each.suffix and each.is_file() and os.access(each, os.X_OK)
        }
        scripts["pre-push"] = _PRE_PUSH.format(
            known=f"{head} --remotes",
            untracked=shlex.quote(str(untracked)),
            theirs=shlex.quote(str(self.hooks / "pre-push")),
        )
        texts |= {f"hooks/{name}": text for name, text in scripts.items()}
        (place / "refs").mkdir(parents=True)
        for name, data in {**self.files, **{n: os.fsencode(t) for n, t in texts.items()}}.items():
            (place / name).parent.mkdir(parents=True, exist_ok=True)
            (place / name).write_bytes(data)
        for name in scripts:
            (hooks / name).chmod(0o755)


async def read_git_directory(repository: Repository) -> GitDirectory:
    git, common, own = repository.git, repository.common, repository.index.parent
    what = ("--branch", "-uall", "--ignored=matching", "--no-renames", "--ignore-submodules=all")
    status, listed, config = await gather(
        lambda: git("status", "--porcelain=v2", "-z", "--no-ahead-behind", *what),
        lambda: git("for-each-ref", "--format=%(refname) %(objectname) %(symref)", *_REFS),
        lambda: git("config", "--list", "--show-scope", "-z"),
    )
    lines, fields = status.split("\0"), config.split("\0")[:-1]
    header = dict(line[2:].split(" ", 1) for line in lines if line.startswith("# "))
    head, branch = header["branch.oid"], header["branch.head"]
    refs = (line.split(" ") for line in listed.split("\n") if line)
    every = [
        (scope, key, value if has_value else "true")
        for scope, entry in zip(fields[::2], fields[1::2], strict=True)
        for key, has_value, value in [entry.partition("\n")]
        if scope != "command"
    ]
    latest = {key: value for _, key, value in every}
    # An identity can come from an `includeIf` that holds only where the user's repository is.
    settings = [
        (key, value)
        for scope, key, value in every
        if (scope in ("local", "worktree") or key.startswith("user."))
        and not key.startswith(_NOT_COPIED)
    ]
    if (common / "lfs").is_dir() and "lfs.storage" not in latest:
        settings.append(("lfs.storage", str(common / "lfs")))
    sources = {name: common / name for name in ("shallow", "info/exclude", "info/attributes")}
    sources |= {name: own / name for name in ("index", "info/sparse-checkout")}
    sources |= {each.name: each for each in own.glob("sharedindex.*")}
    files = {}
    for name, path in sources.items():
        with suppress(FileNotFoundError):
            files[name] = path.read_bytes()
    return GitDirectory(
        common=common,
        head="" if head == "(initial)" else head,
        branch="" if branch == "(detached)" else f"refs/heads/{branch}",
        refs={name: f"ref: {link}" if link else to for name, to, link in refs},
        settings=settings,
        files=files,
        hooks=repository.top / Path(latest.get("core.hookspath", common / "hooks")).expanduser(),
        sparse=latest.get("core.sparsecheckout", "").lower() in ("true", "yes", "on", "1"),
        untracked=[line[2:] for line in lines if line.startswith("? ")],
        ignored=[line[2:] for line in lines if line.startswith("! ")],
    )


def config_text(settings: Sequence[tuple[str, str]]) -> str:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n") + '"'

    lines = []
    for key, value in settings:
        group, _, name = key.rpartition(".")
        section, dot, inner = group.partition(".")
        lines.append(
            f"[{section}{f' {quoted(inner)}' if dot else ''}]\n\t{name} = {quoted(value)}\n"
        )
    return "".join(lines)


def global_config(environ: Mapping[str, str]) -> str:
    """A file that reads as the user's own do, for `git config --global` to write to instead."""
    shared = Path(environ.get("XDG_CONFIG_HOME") or "~/.config", "git", "config")
    named = environ.get("GIT_CONFIG_GLOBAL")
    paths = [str(shared), "~/.gitconfig"] if named is None else [named]
    usable = (path for path in paths if path and ("HOME" in environ or path[0] != "~"))
    return config_text([("include.path", path) for path in usable])
