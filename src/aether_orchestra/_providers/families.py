"""What a model's name tells of it, whoever serves it."""

import re
from functools import lru_cache

from attrs import frozen

_CLAUDE = re.compile(r"claude-(?:[a-z]+-)?(\d)(?:[-.](\d)(?!\d))?")
_GPT = re.compile(r"gpt-(\d)(?:[-.](\d)(?!\d))?")


@frozen
class Family:
    """`maker` is empty if the name does not tell it, and `version` None."""

    maker: str = ""
    version: tuple[int, int] | None = None
    max_output_tokens: int | None = None
    least_cached_tokens: int = 1024  # A shorter prefix is not cached.


@lru_cache(256)
def family_of(name: str) -> Family:
    name = name.lower()
    if "claude" in name:
        return _claude(name, _version(_CLAUDE, name))
    if version := _version(_GPT, name):
        reasons = version >= (5, 0) and "-chat" not in name
        return Family("openai", version, 128_000 if reasons else None)
    if "gemini-" in name:
        return Family("google", None, 65_536, 4096)
    return Family()


def _claude(name: str, version: tuple[int, int] | None) -> Family:
    if version is None or version < (4, 5):
        return Family("anthropic", version)
    least = 1024 if "sonnet" in name or version > (4, 7) else 2048 if version == (4, 7) else 4096
    return Family("anthropic", version, 64_000 if version == (4, 5) else 128_000, least)


def _version(pattern: re.Pattern[str], name: str) -> tuple[int, int] | None:
    found = pattern.search(name)
    return (int(found[1]), int(found[2] or 0)) if found else None
