"""The tools that an imported agent may have. Every operation here can only take some away."""

from collections.abc import Iterable

from attrs import define, field

from aether_orchestra._settings.definitions import ToolFilter

READ = ("coding__read_file",)
GREP = ("coding__grep",)
FIND = ("coding__find",)
LIST = ("coding__list_files",)
WRITE = ("coding__write_file",)
EDIT = ("coding__edit_file",)
RENAME = ("coding__lsp_rename",)
LSP = ("coding__lsp_symbol", "coding__lsp_check_errors")
SHELL = ("coding__bash", "coding__read_background_bash")
GIT = ("coding__git",)
FETCH = ("coding__web_fetch",)
SEARCH_WEB = ("coding__web_search",)
SPAWN = ("subagents__spawn_subagent",)

LOOK = READ + GREP + FIND + LIST
CHANGE = WRITE + EDIT + RENAME
WEB = FETCH + SEARCH_WEB


def _covered(pattern: str, patterns: Iterable[str]) -> bool:
    return any(
        pattern.startswith(other[:-1]) if other.endswith("*") else pattern == other
        for other in patterns
    )


@define
class Grants:
    """Names of our tools, which may end in `*`. `allow` is None until a list restricts it."""

    allow: list[str] | None = None
    deny: list[str] = field(factory=list)

    def keep(self, names: Iterable[str]) -> None:
        """Leave only what is allowed already and is among `names` too."""
        new = list(names)
        if (old := self.allow) is not None:
            new = [n for n in old if _covered(n, new)] + [n for n in new if _covered(n, old)]
        self.allow = list(dict.fromkeys(new))

    def remove(self, names: Iterable[str]) -> None:
        self.deny = list(dict.fromkeys((*self.deny, *names)))

    def allows(self, names: Iterable[str]) -> bool:
        """Whether any of these tools is left."""
        return any(self.filter().passes(name, {}) for name in names)

    def names(self, server: str) -> bool:
        """Whether a tool of this server is asked for by name."""
        return any(name.startswith(f"{server}__") for name in self.allow or ())

    def filter(self) -> ToolFilter:
        if self.allow is None:
            return ToolFilter(deny=tuple(self.deny))
        allow = tuple(name for name in self.allow if not _covered(name, self.deny))
        # An empty `allow` would allow everything.
        return ToolFilter(allow, tuple(self.deny)) if allow else ToolFilter(deny=("*",))
