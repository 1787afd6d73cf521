"""How each known agent is made to ask before it acts, and how it differs from the others.

Its user's own denials must survive that, so no setting here is wider than it has to be.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from attrs import field, frozen

from aether_orchestra._acp.calls import Kind
from aether_orchestra._acp.connection import as_object
from aether_orchestra._acp.grants import DOING, Grants
from aether_orchestra._core.messages import Json


@frozen(kw_only=True)
class Start:
    """`scratch` is a folder that lasts as long as the agent. `usd` is the most it may spend."""

    grants: Grants
    environ: Mapping[str, str] = field(repr=False)
    scratch: Path
    usd: float | None


@frozen(kw_only=True)
class Setup:
    """What is added to its command line, its environment and the `_meta` of its session."""

    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(factory=dict)
    meta: Json = field(factory=dict)


@frozen(kw_only=True)
class Dialect:
    """The defaults are for an agent that we do not know."""

    set_up: Callable[[Start], Setup] = lambda _: Setup()
    mode: str | None = None  # in which it asks
    keys: tuple[str, ...] = ()  # how the names of its own credential variables begin
    asks_to_read: bool = False
    # Without asking, it runs commands in a sandbox where they cannot write or reach the network.
    sandboxes_commands: bool = False
    # None if that is yet to be seen. One that `stops_itself` reports only when its prompt ends.
    reports_cost: bool | None = None
    stops_itself: bool = False
    fails_with_command: bool = False  # so a command that is completed exited with 0
    errors_as_text: bool = False  # which, unlike its model's text, has no `messageId`

    def unenforceable(self, grants: Grants) -> Iterator[str]:
        """What it may not do freely, and does without asking."""
        unasked: tuple[Kind, ...] = () if self.asks_to_read else ("read", "search")
        yield from (DOING[kind] for kind in unasked if kind in grants.guarded)
        if self.sandboxes_commands and grants.always_asks:
            yield DOING["execute"]


# A rule with a pattern comes after its user's denials, and one for a whole tool before them.
_CLAUDE_ASKS = ("Read(//**)", "Edit(//**)", "Bash(**)", "WebFetch(domain:*)", "WebSearch", "mcp__*")
_CLAUDE_TOOLS: dict[Kind, list[str]] = {
    "read": ["Read"],
    "search": ["Glob", "Grep"],
    "edit": ["Edit", "Write", "NotebookEdit"],
    "execute": ["Bash"],
    "fetch": ["WebFetch"],
    "web_search": ["WebSearch"],
}


def _claude(start: Start) -> Setup:
    denied = start.grants.denied
    asks = [*_CLAUDE_ASKS, *(tool for kind in denied for tool in _CLAUDE_TOOLS.get(kind, ()))]
    options: Json = {
        "settings": {"permissions": {"ask": asks}, "sandbox": {"autoAllowBashIfSandboxed": False}},
        "allowedTools": _CLAUDE_TOOLS["search"],  # Unless they are named, it uses its shell.
        # These would move it out of its directory, or have it wait for a person or a clock.
        "disallowedTools": ["EnterPlanMode", "EnterWorktree", "ScheduleWakeup", "CronCreate"],
    }
    if "other" in denied:
        known = (tool for tools in _CLAUDE_TOOLS.values() for tool in tools)
        options["tools"] = [*known, "TaskOutput", "TaskStop"]
    if start.usd is not None:
        options["maxBudgetUsd"] = start.usd
    return Setup(meta={"claudeCode": {"options": options}})


def _codex(start: Start) -> Setup:
    env = {"INITIAL_AGENT_MODE": "read-only"}
    if not start.grants.guarded.isdisjoint({"web_search", "fetch"}):  # One tool does both.
        env["CODEX_CONFIG"] = _merged(start, "CODEX_CONFIG", {"web_search": "disabled"})
    return Setup(env=env)


_GEMINI_TOOLS: dict[Kind, list[str]] = {
    "read": ["read_file", "read_many_files"],
    "search": ["grep_search", "glob", "list_directory"],
    "edit": ["write_file", "replace"],
    "execute": ["run_shell_command"],
    "fetch": ["web_fetch"],
    "web_search": ["google_web_search"],
    "other": ["mcp_*"],
}


def _gemini(start: Start) -> Setup:
    grants = start.grants
    # Its settings allow at priority 300 and deny at 400. At 0, every rule of its user's wins.
    rules = [(["*"], "ask_user", 0), (["enter_plan_mode"], "deny", 999)]
    for kind in grants.guarded:
        rules.append((_GEMINI_TOOLS[kind], "ask_user", 999 if kind in grants.denied else 350))
    if grants.guarded:  # A sub-agent's calls would not come to us.
        rules.append((["invoke_agent"], "deny", 999))
    policy = start.scratch / "policy.toml"
    policy.write_text(
        "".join(
            f'[[rule]]\ntoolName = {json.dumps(tools)}\ndecision = "{verdict}"\npriority = {rank}\n'
            for tools, verdict, rank in rules
        )
    )
    home = start.environ.get("GEMINI_CLI_HOME") or start.environ.get("HOME") or Path.home()
    # The flag replaces its user's folder of policies, so that is named too.
    return Setup(args=("--policy", str(policy), "--policy", str(Path(home, ".gemini/policies"))))


_OPENCODE_TOOLS: dict[Kind, list[str]] = {
    "read": ["read"],
    "search": ["grep", "glob", "list", "lsp"],
    "edit": ["edit", "external_directory"],
    "execute": ["bash"],
    "fetch": ["webfetch"],
    "web_search": ["websearch", "codesearch"],
    "other": ["*_*"],  # SERVER_TOOL
}


def _opencode(start: Start) -> Setup:
    """To ask about a tool replaces its user's rules for it, so it asks only where we must judge."""
    kinds = [kind for kind in _OPENCODE_TOOLS if kind in start.grants.guarded]
    asks = {tool: "ask" for kind in kinds for tool in _OPENCODE_TOOLS[kind]}
    # A sub-agent's requests for permission would not come to us.
    permission = _merged(start, "OPENCODE_PERMISSION", asks | {"task": "deny"})
    return Setup(env={"OPENCODE_PERMISSION": permission})


def _merged(start: Start, variable: str, ours: Json) -> str:
    theirs: Json = {}
    with suppress(ValueError):
        theirs = as_object(json.loads(start.environ.get(variable, "{}")))
    return json.dumps(theirs | ours)


DIALECTS = {
    "claude": Dialect(
        set_up=_claude,
        mode="default",
        keys=("ANTHROPIC_", "AWS_"),
        asks_to_read=True,
        reports_cost=True,
        stops_itself=True,
        fails_with_command=True,
    ),
    "codex": Dialect(
        set_up=_codex,
        mode="read-only",
        keys=("OPENAI_", "AZURE_OPENAI_"),
        sandboxes_commands=True,
        reports_cost=False,
        errors_as_text=True,
    ),
    "gemini": Dialect(
        set_up=_gemini,
        mode="default",
        keys=("GEMINI_", "GOOGLE_"),
        asks_to_read=True,
        reports_cost=False,
    ),
    "opencode": Dialect(set_up=_opencode, keys=("",), asks_to_read=True, reports_cost=False),
}
