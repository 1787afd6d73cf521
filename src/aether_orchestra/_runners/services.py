"""What the runners of one version of the settings share."""

from typing import TYPE_CHECKING

from attrs import frozen

from aether_orchestra._program.protocols import Runner
from aether_orchestra._providers import Providers
from aether_orchestra._runners.coding_agents import CodingAgents
from aether_orchestra._settings.definitions import Settings
from aether_orchestra._telemetry import Telemetry
from aether_orchestra._tools.toolset import ToolEnvironment

if TYPE_CHECKING:
    from aether_orchestra._runners.worktree import Worktrees


@frozen(kw_only=True)
class Services:
    """`custom` is the program's own runner, which then runs every child."""

    settings: Settings
    providers: Providers
    tools: ToolEnvironment
    telemetry: Telemetry
    worktrees: "Worktrees"
    coding_agents: CodingAgents
    custom: Runner | None = None
