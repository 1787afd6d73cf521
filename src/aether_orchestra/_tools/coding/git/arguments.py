"""Reading a git command line. Only what is listed passes: git has flags that write, or run code."""

import re
import shlex

from attrs import frozen

from aether_orchestra._core.errors import ToolError
from aether_orchestra._util.text import one_line

# Flags are regular expressions, apart by spaces. These say how changes are shown.
SHOWING = (
    r"-[pusW] --(no-)?patch --(short|num)?stat --stat=[\d,]+ --name-(only|status) --summary "
    r"--compact-summary --raw --check -U\d+ --unified=\d+ --function-context --word-diff(=plain)? "
    r"--minimal --patience --histogram -M\d*%? --find-renames(=\d+%?)? --no-renames --no-prefix "
    r"--diff-filter=[A-Za-z]+ --oneline --(format|pretty)=.* --pretty --graph --date=.+ "
    r"--(no-)?decorate(=\w+)? --abbrev-commit --abbrev=\d+ --no-color --color=never --no-ext-diff"
)
_CHANGES = rf"{SHOWING} -[wbR] --ignore-(all-space|space-change|blank-lines|cr-at-eol) -[SG].+"
_HISTORY = (
    rf"{_CHANGES} -n?\d+ --(max-count|skip)=\d+ --(since|after|until|before|author|grep)=.+ "
    r"-[iEFm] --all --branches --tags --remotes --(no-)?merges --first-parent --reverse --follow "
    r"--left-right --cherry-pick --ancestry-path --(topo|date)-order --all-match --invert-grep"
)
_FLAGS = {
    "status": r"-[sb]+ --short --branch --porcelain -u(no|normal|all)? --untracked-files(=\w+)?",
    "diff": rf"{_CHANGES} --cached --staged --merge-base",
    "log": rf"{_HISTORY} -L(\d+(,[+-]?\d+)?|:[^:\\]+):.+",
    "show": _HISTORY,
    "blame": r"-L.+ -[wMCselt]+ --date=.+ --since=.+ --(line-)?porcelain --first-parent",
    "branch": r"-[arv]+ --(all|remotes|list|show-current) --sort=.+ --(contains|(no-)?merged)=.+",
    "merge-base": r"--all --fork-point",
    "rev-parse": r"--short(=\d+)? --abbrev-ref --verify --show-toplevel",
}
_TAKES_VALUE = re.compile(
    r"-[nSGL]|--(max-count|skip|since|after|until|before|author|grep|date|contains|diff-filter)"
)
_SHELL = re.compile(r"\|\|?|&&?|;|\d?>>?(&\d|/dev/null)?|<|\$\(.*|`.*")


@frozen
class GitCommand:
    """`words` are revisions or paths, which only git can tell apart. `paths` came after `--`."""

    name: str
    flags: tuple[str, ...]
    words: tuple[str, ...]
    paths: tuple[str, ...]

    @property
    def line(self) -> str:
        """As a shell would be given it, for rules about commands."""
        paths = ("--", *self.paths) if self.paths else ()
        return shlex.join(("git", self.name, *self.flags, *self.words, *paths))


def is_among(flag: str, patterns: str) -> bool:
    return any(re.fullmatch(pattern, flag, re.DOTALL) for pattern in patterns.split())


def parse(line: str) -> GitCommand:
    try:
        given = shlex.split(line)
    except ValueError as error:
        raise ToolError(f"The command cannot be read: {error}.") from None
    if "\0" in line or any(map(_SHELL.fullmatch, given)):
        raise ToolError(
            "This is git alone, with no shell: one command, and no pipes or $(…). "
            "For less output use -n, --stat or paths."
        )
    while given[:1] in (["git"], ["--no-pager"]):
        del given[0]
    name, *rest = given or [""]
    if name not in _FLAGS:
        raise ToolError(f"This tool runs only: {', '.join(_FLAGS)}. Not {one_line(name)!r}.")
    flags, words, left = [], [], iter(rest)
    for word in left:
        if word == "--":
            break
        if not word.startswith("-"):
            words.append(word)
            continue
        if _TAKES_VALUE.fullmatch(word):
            word += ("=" if word.startswith("--") else "") + next(left, "")
        if not is_among(word, _FLAGS[name]):
            raise ToolError(f"This tool does not take {one_line(word)} for {name}; leave it out.")
        flags.append(word)
    return GitCommand(name, tuple(flags), tuple(words), tuple(left))
