"""An installed coding agent as a runner: it gathers what the agent may do, and starts it."""

import math
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from attrs import frozen

from aether_orchestra._acp.connection import Broken, Connection, Rejected, open_connection
from aether_orchestra._acp.conversation import Conversation, failure
from aether_orchestra._acp.dialects import DIALECTS, Dialect, Setup, Start
from aether_orchestra._acp.gate import Gate
from aether_orchestra._acp.grants import Grants, grants_of
from aether_orchestra._acp.session import open_session
from aether_orchestra._acp.spending import Spending, refuse_caps
from aether_orchestra._agent.report_format import report_format_of
from aether_orchestra._core.budget import budgets_of, daily_budget
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import LimitReached, SetupError
from aether_orchestra._core.events import Notice
from aether_orchestra._core.messages import AssistantMessage, Json
from aether_orchestra._core.outcomes import UNKNOWN_USAGE, Failed, Job, Outcome, Stopped
from aether_orchestra._rules import ChildRules
from aether_orchestra._runners.coding_agents import LEVELS_VARIABLE, Program, find_program
from aether_orchestra._runners.protocol import BaseRunner, Work
from aether_orchestra._runners.services import Services
from aether_orchestra._settings.definitions import (
    AgentDefinition,
    BuiltinServer,
    Settings,
    StdioServer,
)
from aether_orchestra._settings.powers import trust_command
from aether_orchestra._settings.powers.coding_agents import project_file_powers
from aether_orchestra._tools.access import child_rules
from aether_orchestra._tools.coding import permissions_of, workspace_of
from aether_orchestra._tools.instruction_files import project_instructions
from aether_orchestra._tools.interpolation import system_prompt
from aether_orchestra._tools.mcp.relocation import relocated
from aether_orchestra._util.credentials import add_variable


def acp_runner(agent: AgentDefinition, services: Services) -> BaseRunner:
    @asynccontextmanager
    async def runner(job: Job, context: ChildContext) -> AsyncIterator[Work[Outcome | None]]:
        program = find_program(agent.model, services.settings, services.coding_agents.environ)
        dialect = _dialect(program)
        child = _Child(agent, program, dialect, _gate(agent, context, services), context, services)
        child.admit()
        async with AsyncExitStack() as stack:
            at_once = await stack.enter_async_context(services.coding_agents.place(agent, context))
            # If it was stopped at work, what it had used went unreported.
            if context.transcript.prompted:
                context.state.add_usage(UNKNOWN_USAGE)
            await context.begin(context.opening(job.prompt, report_format_of(job, context).request))
            work: Work[Outcome | None]
            try:
                work = (await child.start(stack, at_once)).run
            except LimitReached as limit:
                work = _ends(Stopped(limit.reason, str(limit)))
            except (Broken, Rejected) as error:
                work = _ends(failure(agent.model, program.sign_in, error))
            yield work

    return runner


def troubles(
    agent: AgentDefinition, settings: Settings, environ: Mapping[str, str]
) -> Iterator[str]:
    """Why its children could not start, as far as can be told without starting anything."""
    try:
        dialect = _dialect(find_program(agent.model, settings, environ))
        grants = grants_of(agent, settings, ChildRules(agent.rules))
        _refuse_restrictions(agent, dialect, grants, sandboxed=bool(agent.sandbox))
        caps = (*budgets_of(agent.limits), *budgets_of(settings.limits))
        refuse_caps((*caps, *daily_budget(settings.limits, None)), dialect, agent.model)
    except SetupError as error:
        yield str(error)


def _dialect(program: Program) -> Dialect:
    return DIALECTS[program.product.name] if program.product else Dialect()


def _refuse_restrictions(
    agent: AgentDefinition, dialect: Dialect, grants: Grants, *, sandboxed: bool
) -> None:
    model, fix = agent.model, "choose another model, or lift that restriction"
    if sandboxed:
        raise SetupError(f"{model} needs the network, so no `sandbox` can confine it; {fix}")
    if unasked := " or ".join(dialect.unenforceable(grants)):
        raise SetupError(
            f"Agent '{agent.name}' may not freely {unasked}, which {model} does without asking; "
            f"{fix}"
        )


def _ends(outcome: Failed | Stopped) -> Work[Outcome]:
    async def work() -> Outcome:
        return outcome

    return work


def _gate(agent: AgentDefinition, context: ChildContext, services: Services) -> Gate:
    coding = (s.args for s in agent.servers if isinstance(s, BuiltinServer) and s.name == "coding")
    args = next(coding, ())
    grants = grants_of(agent, services.settings, child_rules(context, services.tools))
    levels = (context.limits.max_depth or math.inf) - context.depth
    return Gate(
        grants=grants,
        workspace=workspace_of(args, context, services.tools),
        permissions=permissions_of(args),
        levels=levels if grants.may_spawn or grants.has_shell else 0,
        context=context,
    )


@frozen
class _Child:
    agent: AgentDefinition
    program: Program
    dialect: Dialect
    gate: Gate
    context: ChildContext
    services: Services

    @property
    def grants(self) -> Grants:
        return self.gate.grants

    def admit(self) -> None:
        """Raises `SetupError` for a restriction that would not hold, before anything starts."""
        agent, context, settings = self.agent, self.context, self.services.settings
        model, budgets = agent.model, context.reservation.caps if context.reservation else ()
        _refuse_restrictions(agent, self.dialect, self.grants, sandboxed=bool(context.sandbox))
        refuse_caps(budgets, self.dialect, model)
        if product := self.program.product:
            # With a shell, it could run whatever it has written in its own copy of those files.
            folder = settings.root if self.grants.has_shell else context.directory
            for power in settings.approvals.missing(project_file_powers(product, folder)):
                command = trust_command(settings.root)
                raise SetupError(f"This needs your approval: {power}. Run: {command}")
        given = {"coding", *(server.name for server in self.grants.servers)}
        lacks = [server.name for server in agent.servers if server.name not in given]
        lacks += [tool.spec.name for tool in self.services.tools.python_tools(agent.name)]
        for warning in agent.warnings:
            context.warn(warning)
        if lacks:
            context.warn(f"{model} has its own tools, and cannot be given: {', '.join(lacks)}")

    async def start(self, stack: AsyncExitStack, at_once: int) -> Conversation:
        agent, context, tools = self.agent, self.context, self.services.tools
        system = [
            await system_prompt(agent, context, tools),
            project_instructions(agent, context, tools),
            self.grants.summary,
        ]
        spending = Spending(context, self.dialect, agent.model)
        stack.callback(spending.close)
        await spending.take_share(at_once)
        context.emit(Notice(f"starting {agent.model}"))
        connection, setup = await self._connect(stack, spending.share)
        earlier, root = self._earlier(), self.services.settings.root
        try:
            session = await open_session(
                connection,
                cwd=self.gate.workspace.root,
                servers=[
                    relocated(s, root, context.directory) if isinstance(s, StdioServer) else s
                    for s in self.grants.servers
                ],
                meta=setup.meta,
                mode=self.dialect.mode,
                earlier=earlier.get("session"),
            )
        except SetupError as error:
            raise SetupError(f"{agent.model} {error}") from None
        if session.is_loaded:
            spending.carry_on(earlier.get("usd"))
        elif earlier:
            context.warn(f"{agent.model} could not load its conversation, and was given a record.")
        return Conversation(
            model=agent.model,
            sign_in=self.program.sign_in,
            system=context.state.secrets.hide("\n\n".join(filter(None, system))),
            connection=connection,
            session=session,
            dialect=self.dialect,
            gate=self.gate,
            spending=spending,
            context=context,
        )

    def _earlier(self) -> Json:
        """The session in which its model last spoke, if that was this agent's."""
        said = reversed(self.context.transcript.messages)
        replay = next((m.replay for m in said if isinstance(m, AssistantMessage)), None)
        return replay.data if replay and replay.model == self.agent.model else {}

    async def _connect(self, stack: AsyncExitStack, usd: float | None) -> tuple[Connection, Setup]:
        entry, secrets = self.program.entry, self.context.state.secrets
        for name, value in entry.env.items():
            add_variable(secrets, name, value)
        env = {
            **self.services.tools.environ_in(self.context.directory),
            **self.services.coding_agents.keys(self.dialect.keys, self.services.settings.catalog),
            **entry.env,
            "PWD": str(self.gate.workspace.root),
        }
        env.pop("CLAUDECODE", None)  # With it, Claude Code will not start under Claude Code.
        try:
            scratch = Path(stack.enter_context(TemporaryDirectory(prefix="aether-orchestra-")))
            setup = self.dialect.set_up(
                Start(grants=self.grants, environ=env, scratch=scratch, usd=usd)
            )
            # On its command line too, for a server of ours that it starts with a bare environment.
            levels = f"{LEVELS_VARIABLE}={min(self.gate.levels, 1000):.0f}"
            argv = ["/usr/bin/env", levels, self.program.path, *entry.args, *setup.args]
            opened = open_connection(argv, self.gate.workspace.root, env | dict(setup.env), secrets)
            return await stack.enter_async_context(opened), setup
        except OSError as error:
            raise SetupError(f"{self.agent.model} could not be started: {error}") from None
