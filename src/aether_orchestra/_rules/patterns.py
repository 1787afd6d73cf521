"""Whether a rule's pattern matches. A restriction is read widely, and a permission narrowly."""

import fnmatch
import re
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import urlsplit

from aether_orchestra._rules.rules import Rule


@lru_cache(maxsize=4096)
def _wildcard(pattern: str, flags: int = 0) -> re.Pattern[str]:
    return re.compile(fnmatch.translate(pattern.replace("[", "[[]")), flags)


@lru_cache(maxsize=4096)
def _path(pattern: str, syntax: str, flags: int) -> re.Pattern[str]:
    if syntax == "glob":
        from wcmatch import glob

        options = glob.GLOBSTAR | glob.DOTGLOB | glob.CASE
        forms = glob.translate([pattern, f"{pattern.rstrip('/')}/**"], flags=options)[0]
    else:
        # Authors expect `**/` to match no folder too.
        shorter = (pattern, pattern.removeprefix("**/"), pattern.replace("**/", ""))
        forms = [_wildcard(each).pattern for each in dict.fromkeys(shorter)]
    return re.compile("|".join(f"(?:{form})" for form in forms), flags)


def _case(rule: Rule) -> int:
    return 0 if rule.effect == "allow" else re.IGNORECASE


def matches_path(rule: Rule, pattern: str, spellings: Iterable[str]) -> bool:
    """`pattern` stands for the rule's own. On macOS, .ENV is .env."""
    return any(map(_path(pattern, rule.syntax, _case(rule)).match, spellings))


def matches_name(rule: Rule, name: str) -> bool:
    return bool(_wildcard(rule.pattern).match(name))


def matches_command(rule: Rule, command: str) -> bool:
    """`ls *` matches a bare `ls` too."""
    bare = rule.pattern.removesuffix(" *")
    return bool(_wildcard(rule.pattern).match(command) or _wildcard(bare).match(command))


def matches_script(rule: Rule, script: str) -> bool:
    """For a pattern such as `curl * | sh`, which no one command could match."""

    def spaced(text: str) -> str:
        return " ".join(re.sub(r"[|&;<>()]+", r" \g<0> ", text).split())

    if rule.effect == "allow" or not re.search(r"[|&;<>]", rule.pattern):
        return False
    pattern = spaced(rule.pattern.removesuffix(" *"))
    return bool(_wildcard(f"* {pattern} *").match(f" {spaced(script)} "))


def matches_url(rule: Rule, url: str) -> bool:
    if rule.syntax != "domain":
        return bool(_wildcard(rule.pattern, _case(rule)).match(url))
    host = (urlsplit(url).hostname or "").rstrip(".").split(".")
    wanted = rule.pattern.lower().rstrip(".").split(".")
    if wanted[0] == "*":  # Only this wildcard crosses dots.
        wanted[:1] = ["*"] * max(len(host) - len(wanted) + 1, 1)
    return len(host) == len(wanted) and all(map(fnmatch.fnmatchcase, host, wanted))
