"""What a program gives in code, as far as reading the settings needs it."""

from collections.abc import Mapping

from attrs import field, frozen

from aether_orchestra._settings.documents import JsonObject
from aether_orchestra._settings.nodes import Node


def source_of(agent_name: str) -> str:
    return f"Agent({agent_name!r})"


@frozen
class Given:
    """Entries for `agents`, by name, and the names of the program's tools.

    With a `runner`, a job may name an agent that nothing defines.
    """

    agents: Mapping[str, JsonObject] = field(factory=dict)
    tools: tuple[str, ...] = ()
    runner: bool = False

    def nodes(self, warnings: list[str]) -> dict[str, Node]:
        return {name: Node(entry, source_of(name), warnings) for name, entry in self.agents.items()}


NOTHING_GIVEN = Given()
