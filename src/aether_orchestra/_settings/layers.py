"""What agents inherit: the top levels of the settings files, laid one over another."""

from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from attrs import define, field, frozen

from aether_orchestra._core.errors import SettingsError
from aether_orchestra._settings.definitions import Server
from aether_orchestra._settings.keys import UnknownKey, check_repeats, unknown_keys
from aether_orchestra._settings.models import Overrides
from aether_orchestra._settings.nodes import Node, noting
from aether_orchestra._settings.prompts import read_prompts
from aether_orchestra._settings.server_entries import either
from aether_orchestra._settings.servers import read_servers
from aether_orchestra._settings.spelling import near_miss
from aether_orchestra._settings.variables import Scope

_T = TypeVar("_T")

SHARED_KEYS = ("prompts", "mcps", "mcpServers", "providers")
_MCP_NAMES = ("mcps", "mcpServers", "servers", "mcpConfig", "mcpFiles")


@frozen
class Sources(Generic[_T]):
    """A list of sources once it is resolved, or why it could not be."""

    found: tuple[_T, ...] = ()
    errors: tuple[str, ...] = ()


def _sources(read: Callable[[], tuple[_T, ...]]) -> Sources[_T]:
    try:
        return Sources(read())
    except SettingsError as error:
        return Sources(errors=(str(error),))


@define
class Inherited:
    """The keys that a file's top level and an agent share. An agent is the last layer.

    Errors travel with what they spoil, so that they disable only the agents that end up with it.
    `errors` spoil everything.
    """

    prompts: Sources[Path | str] = Sources()
    servers: Sources[Server] = Sources()
    providers: tuple[Overrides, ...] = ()
    errors: list[str] = field(factory=list)

    def under(
        self, node: Node, scope: Scope, known: tuple[str, ...], guarded: tuple[str, ...]
    ) -> "Inherited":
        """These, with an object laid over them. `known` and `guarded` are its other keys."""
        overrides = Overrides()
        new = Inherited(self.prompts, self.servers, (*self.providers, overrides), [*self.errors])
        if node["prompts"].value not in (None, []):
            new.prompts = _sources(lambda: read_prompts(node["prompts"], scope))
        own_servers = False
        try:
            mcps = either(node, "mcps", "mcpServers")
            if own_servers := mcps.written and mcps.value != []:
                new.servers = Sources(read_servers(mcps, scope))
        except SettingsError as error:
            new.servers = Sources(errors=(str(error),))
        with noting(new.errors):
            overrides.read(node.once("providers"))
        for unknown in unknown_keys(node, (*known, *SHARED_KEYS)):
            if not unknown.is_comment and near_miss(unknown.key, _MCP_NAMES):
                unknown = UnknownKey(unknown.key, unknown.node, "mcps")
                if new.servers.found and not own_servers:  # It would keep the wider default.
                    new.servers = Sources(errors=(str(unknown.refusal()),))
                    continue
            if unknown.meant == "providers":
                overrides.misspelt(unknown)
                continue
            with noting(new.errors):
                unknown.judge(guarded)
        with noting(new.errors):
            check_repeats(node, guarded)
        return new

    def all_errors(self) -> list[str]:
        by_provider = (e for layer in self.providers for es in layer.errors.values() for e in es)
        return [*self.errors, *self.prompts.errors, *self.servers.errors, *by_provider]
