"""A project's configuration once it is read: merged, expanded and frozen."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, TypeAlias

from attrs import field, frozen

from aether_orchestra._core.limits import DEFAULT_LIMITS, Limits
from aether_orchestra._rules import AccessRules
from aether_orchestra._settings.catalog import Catalog
from aether_orchestra._settings.nodes import Node
from aether_orchestra._settings.ownership import Ownership
from aether_orchestra._settings.telemetry import TelemetrySettings
from aether_orchestra._settings.temporal import TemporalSettings
from aether_orchestra._settings.trust import Approvals, Power
from aether_orchestra._settings.web import WebSettings
from aether_orchestra._util.paths import real

MAX_RESULT_CHARS = 45_000
# A filter names a program's own tool as it is, or with this before it.
PYTHON_PREFIX = "python__"
_INSTRUCTIONS = ("agents.md", "agents.override.md", "claude.md", "claude.local.md", "gemini.md")

Matcher: TypeAlias = str | Mapping[str, bool]


def _matches(matcher: Matcher, name: str, hints: Mapping[str, bool]) -> bool:
    if isinstance(matcher, str):
        return name.startswith(matcher[:-1]) if matcher.endswith("*") else name == matcher
    return bool(matcher) and all(hints.get(hint) is value for hint, value in matcher.items())


@frozen
class ToolFilter:
    """Which tools an agent has. An empty `allow` allows all, and `deny` always wins."""

    allow: tuple[Matcher, ...] = ()
    deny: tuple[Matcher, ...] = ()

    def passes(self, name: str, hints: Mapping[str, bool]) -> bool:
        allowed = not self.allow or any(_matches(m, name, hints) for m in self.allow)
        return allowed and not (self.deny and any(_matches(m, name, hints) for m in self.deny))

    def passes_python(self, name: str, hints: Mapping[str, bool]) -> bool:
        """For a program's own tool. A denial of either of its names wins."""
        names = (name, PYTHON_PREFIX + name)
        allowed = any(ToolFilter(self.allow).passes(each, hints) for each in names)
        return allowed and all(ToolFilter(deny=self.deny).passes(each, hints) for each in names)


@frozen(kw_only=True)
class _Server:
    """By unprefixed name, `tools` picks those to offer, and `deferred` those to keep out of the
    prompt. Children share a connection, unless the server is `per_child`.
    """

    name: str
    tools: ToolFilter = field(default=ToolFilter(), eq=False)
    per_child: bool = field(default=False, eq=False)
    deferred: ToolFilter | None = field(default=None, eq=False)
    entry: Node | None = field(default=None, eq=False, repr=False)  # as written, to be approved


@frozen(kw_only=True)
class BuiltinServer(_Server):
    """One of our own servers, chosen by `name`."""

    args: tuple[str, ...] = ()


@frozen(kw_only=True)
class StdioServer(_Server):
    command: str
    args: tuple[str, ...] = ()
    env: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    cwd: str = ""  # from the child's directory


@frozen(kw_only=True)
class OAuth:
    """With no `client_id` and no `client_metadata_url`, a client is registered at sign-in."""

    client_id: str | None = None
    client_secret: str | None = field(default=None, repr=False)
    client_metadata_url: str | None = None
    callback_port: int | None = None
    redirect_uri: str | None = None
    scopes: tuple[str, ...] | None = None


@frozen(kw_only=True)
class SigV4:
    service: str
    region: str
    profile: str | None = None


@frozen(kw_only=True)
class HttpServer(_Server):
    url: str
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    auth: OAuth | SigV4 | None = None  # None is OAuth too, unless `headers` has a credential


@frozen(kw_only=True)
class UnusableServer(_Server):
    """An entry that cannot be started here, for want of a variable, say."""

    why: str


Server: TypeAlias = BuiltinServer | StdioServer | HttpServer | UnusableServer


@frozen(kw_only=True)
class ProviderSettings:
    """Overrides for one provider. None leaves its default.

    `error` is why they could not be read. The provider must then not be used at all, even by an
    agent whose model was replaced: its defaults are not what the project asked for.
    """

    url: str | None = None
    auth: Literal["default", "none"] | None = None
    request_model: str | None = None
    idle_timeout_seconds: float | None = None
    error: str | None = None
    place: str = field(default="", eq=False)  # How a message about these begins.


@frozen(kw_only=True)
class ModelSettings:
    """Sampling options. None is not sent."""

    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None


Effort: TypeAlias = Literal[
    "default", "disabled", "minimal", "low", "medium", "high", "xhigh", "max"
]


@frozen(kw_only=True)
class AgentDefinition:
    """One agent, with every default applied.

    A prompt is a `Path`, read for each child, or the text itself. `model` is `provider:id`, or
    several of those joined by commas, and so is each of `fallback_models`; aliases are resolved.
    `error` is why the agent is disabled, if it is. `warnings` go into each child's result.
    Of each group of `instruction_files`, the first that the project has follows the prompts.
    """

    name: str
    description: str
    model: str
    source: str
    invocable: bool = True
    error: str | None = None
    warnings: tuple[str, ...] = ()
    prompts: tuple[Path | str, ...] = ()
    instruction_files: tuple[tuple[str, ...], ...] = ()
    servers: tuple[Server, ...] = ()
    tools: ToolFilter = ToolFilter()
    rules: AccessRules = field(factory=AccessRules)
    providers: Mapping[str, ProviderSettings] = field(factory=dict)
    model_settings: ModelSettings = ModelSettings()
    reasoning_effort: Effort | None = None
    context_window: int | None = None
    limits: Limits = field(factory=Limits)
    fallback_models: tuple[str, ...] = ()
    check: str | None = None
    isolation: Literal["worktree"] | None = None
    setup: str | None = None
    sandbox: bool | Literal["read-only"] = False


@frozen
class Problem:
    """Something wrong in the configuration. `message` names the file, the place and the fix.

    A note is nothing wrong: it tells how an imported agent was translated.
    """

    severity: Literal["error", "warning", "note"]
    message: str

    def __str__(self) -> str:
        return f"{self.severity}: {self.message}"


@frozen(kw_only=True)
class Settings:
    """Everything that a project configures. `agents` is in the files' order.

    A tool must pass every filter in `tools`, besides its agent's own. `allow_paths` and `files`,
    the configuration files read or looked for, are absolute, with their links resolved.
    `imported` has, for each imported agent, what was mapped and dropped.
    `powers` is what the project's settings ask for, and `writable_prompts` are those that a child
    could have written.
    """

    root: Path
    ownership: Ownership
    approvals: Approvals = field(factory=Approvals)
    powers: tuple[Power, ...] = ()
    writable_prompts: frozenset[Path] = frozenset()
    agents: Mapping[str, AgentDefinition] = field(factory=dict)
    limits: Limits = DEFAULT_LIMITS
    catalog: Catalog = field(factory=Catalog)
    tools: tuple[ToolFilter, ...] = ()
    allow_paths: tuple[Path, ...] = ()
    checks: Mapping[str, str] = field(factory=dict)
    web: WebSettings = field(factory=WebSettings)
    temporal: TemporalSettings | None = None
    # Set on a Temporal worker alone: by agent, the filters that its caller has for it.
    callers_tools: Mapping[str, tuple[ToolFilter, ...]] | None = None
    telemetry: TelemetrySettings = field(factory=TelemetrySettings)
    max_result_chars: int = MAX_RESULT_CHARS
    files: tuple[Path, ...] = ()
    problems: tuple[Problem, ...] = ()
    fault: str | None = None  # the errors among them that leave nothing able to run
    imported: Mapping[str, tuple[Problem, ...]] = field(factory=dict)

    @property
    def invocable(self) -> list[AgentDefinition]:
        """The agents that a job can name."""
        return [agent for agent in self.agents.values() if agent.invocable and not agent.error]

    def is_text(self, path: Path) -> bool:
        """Whether this file runs no command and follows no link out, whatever is approved."""
        is_instructions = any(each.name.lower() in _INSTRUCTIONS for each in (path, real(path)))
        return path in self.writable_prompts or (
            is_instructions and self.ownership.is_projects(path)
        )
