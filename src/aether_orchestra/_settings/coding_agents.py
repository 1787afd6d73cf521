"""The installed coding agents that `acp:NAME` can name: four known ones, and `acp` entries."""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from attrs import evolve, field, frozen

from aether_orchestra._settings.keys import check_restriction_keys
from aether_orchestra._settings.nodes import Node
from aether_orchestra._settings.variables import Scope, expand_tilde

PREFIX = "acp:"


@frozen(kw_only=True)
class Product:
    """`name` is also its own command. `project_files` are globs of those that it obeys."""

    name: str
    argv: tuple[str, ...]
    package: str
    sign_in: str
    project_files: tuple[str, ...]

    @property
    def install(self) -> str:
        return f"npm install -g {self.package}"


# In order of preference.
PRODUCTS = {
    product.name: product
    for product in (
        Product(
            name="claude",
            argv=("claude-agent-acp",),
            package="@agentclientprotocol/claude-agent-acp",
            sign_in="claude auth login",
            project_files=(".claude/settings.json", ".claude/settings.local.json", ".mcp.json"),
        ),
        Product(
            name="codex",
            argv=("codex-acp",),
            package="@agentclientprotocol/codex-acp",
            sign_in="codex login",
            project_files=(".codex/config.toml", ".codex/hooks.json", ".codex/rules/*"),
        ),
        Product(
            name="gemini",
            argv=("gemini", "--acp"),
            package="@google/gemini-cli",
            sign_in="gemini",
            project_files=(".gemini/settings.json", ".gemini/.env"),
        ),
        Product(
            name="opencode",
            argv=("opencode", "acp"),
            package="opencode-ai",
            sign_in="opencode auth login",
            project_files=(
                *("opencode.json", "opencode.jsonc", ".opencode/opencode.json*"),
                *(".opencode/plugin*/*", ".opencode/tool*/*"),
            ),
        ),
    )
}


@frozen(kw_only=True)
class CodingAgent:
    """One entry of `acp`."""

    command: str
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(factory=dict, repr=False)


BUILT_IN = {n: CodingAgent(command=p.argv[0], args=p.argv[1:]) for n, p in PRODUCTS.items()}


def is_coding_agent(model: str) -> bool:
    """Whether a model's name, or any part of an alloy's, is a coding agent's."""
    return any(part.startswith(PREFIX) for part in model.split(","))


def product_of(name: str, agent: CodingAgent) -> Product | None:
    """By the entry's name, or by what it starts, be that through `npx`."""
    words = {re.sub(r"(?<=\w)@.*", "", word) for word in (agent.command, *agent.args)}
    words |= {word.rpartition("/")[2] for word in words}
    started = (p for p in PRODUCTS.values() if not words.isdisjoint((p.argv[0], p.package)))
    return next(started, PRODUCTS.get(name))


def installed(environ: Mapping[str, str]) -> list[Product]:
    """Those that are ready, then those that lack only their adapter."""
    path = environ.get("PATH")
    ready = [p for p in PRODUCTS.values() if shutil.which(p.argv[0], path=path)]
    return ready + [
        p for p in PRODUCTS.values() if p not in ready and shutil.which(p.name, path=path)
    ]


def read_coding_agent(
    beneath: CodingAgent | None, node: Node, name: str, scope: Scope
) -> CodingAgent:
    """An entry with no `command` adds to the one beneath it, or to the known one of its name."""
    if not re.fullmatch(r"[^\s:,]+", name):
        raise node.error('a coding agent\'s name has no ":", "," or space')
    check_restriction_keys(node, ("command", "args", "env"))
    agent = beneath or BUILT_IN.get(name)
    if node["command"].given or agent is None:
        node["command"].text()
        command = scope.expand(node["command"])
        if "/" in command:  # A child's own directory may be a worktree, which lacks it.
            path = expand_tilde(Path(command), scope.variables)
            command = str(scope.start(node["command"]) / path)
        agent = CodingAgent(command=command)
    if node["args"].given:
        agent = evolve(agent, args=tuple(map(scope.expand, node["args"].items())))
    for variable, value in node["env"].entries() if node["env"].given else ():
        if not re.fullmatch(r"[^=\0]+", variable):
            raise value.error("no variable can have this name")
        agent = evolve(agent, env={**agent.env, variable: scope.expand(value)})
    return agent
