"""What orchestra.json says of models: providers of its own, aliases, prices and windows."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from attrs import field, frozen

from aether_orchestra._core.errors import SettingsError
from aether_orchestra._settings.coding_agents import CodingAgent
from aether_orchestra._settings.spelling import did_you_mean
from aether_orchestra._util.text import composed, one_line

MAX_ALLOY_PARTS = 100

ApiName: TypeAlias = Literal["chat", "messages", "responses"]


@frozen
class Broken:
    """An entry that could not be read. It keeps its place, so that no default stands in for it."""

    why: str


@frozen(kw_only=True)
class CustomProvider:
    """One entry of `providers`. None is not given.

    A header is `Broken` if it needs a variable that is not set here.
    """

    source: str
    api: ApiName | None = None
    url: str | None = field(default=None, repr=False)
    key_env: str | None = None
    headers: Mapping[str, str | Broken] = field(factory=dict, repr=False)


@frozen(kw_only=True)
class ModelOptions:
    """One entry of `models`. None is not given."""

    context_window: int | None = None
    input_usd_per_mtok: float | None = None
    output_usd_per_mtok: float | None = None
    cached_usd_per_mtok: float | None = None
    cache_write_usd_per_mtok: float | None = None


@frozen(kw_only=True)
class Catalog:
    """`key_variables` and `secrets` cover every entry written, even one replaced or broken."""

    providers: Mapping[str, CustomProvider | Broken] = field(factory=dict)
    models: Mapping[str, ModelOptions | Broken] = field(factory=dict)
    aliases: Mapping[str, str | Broken] = field(factory=dict)
    coding_agents: Mapping[str, CodingAgent | Broken] = field(factory=dict)
    key_variables: frozenset[str] = frozenset()
    secrets: frozenset[str] = field(default=frozenset(), repr=False)

    def expand(self, model: str) -> str:
        """`model` with its aliases replaced, as `provider:id` or several joined by commas.

        Raises `SettingsError`, whose message does not say where `model` was written.
        """
        parts: list[str] = []
        pending: list[tuple[str, tuple[str, ...]]] = [(part, ()) for part in split(model)]
        while pending:
            name, trail = pending.pop(0)
            if name in trail:
                circle = one_line(" -> ".join((*trail[trail.index(name) :], name)))
                raise SettingsError(f"modelAliases go round in a circle: {circle}; remove one")
            target = self.aliases.get(name)
            if isinstance(target, Broken):
                raise SettingsError(target.why)
            # An alias of a full name for itself offers that model to a task, and changes nothing.
            if target is None or (target == name and ":" in name):
                parts.append(self._full(name))
            else:
                pending[:0] = [(part, (*trail, name)) for part in split(target)]
            if max(len(parts) + len(pending), len(trail)) > MAX_ALLOY_PARTS:
                raise SettingsError(f"leads to more than {MAX_ALLOY_PARTS} models or aliases")
        return ",".join(parts)

    def usable_aliases(self) -> dict[str, str]:
        """The aliases that lead to a model, and where."""
        usable = {}
        for name in self.aliases:
            try:
                usable[name] = self.expand(name)
            except SettingsError:
                continue  # It is among the settings' problems.
        return usable

    def _full(self, name: str) -> str:
        if all(name.partition(":")):
            return name
        hint = did_you_mean(name, self.aliases)
        if name and ":" not in name and not hint:
            hint = '; or define it under "modelAliases" in orchestra.json'
        raise SettingsError(f'expected "provider:model", got "{one_line(name, 80)}"{hint}')


def split(model: str) -> list[str]:
    """The parts of a model's name, without the spaces around commas and the provider's colon."""
    parts = ("".join(map(str.strip, part.partition(":"))) for part in model.split(","))
    # A local model's id may be a path, whose spelling is the file system's.
    return [part if part.startswith("local:") else composed(part) for part in parts]
