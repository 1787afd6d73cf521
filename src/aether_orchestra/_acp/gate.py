"""Deciding on an agent's calls, as our own tools decide on theirs."""

import os
import re
from pathlib import Path

from attrs import evolve, frozen

from aether_orchestra._acp.calls import Call
from aether_orchestra._acp.connection import as_text
from aether_orchestra._acp.grants import DOING, TOOLS, Grants
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import REFUSED, ToolError
from aether_orchestra._rules import Refused
from aether_orchestra._tools.asking import approve, quoted, visible
from aether_orchestra._tools.coding.permissions import Permissions
from aether_orchestra._tools.coding.workspace import Workspace
from aether_orchestra._util.paths import real
from aether_orchestra._util.text import one_line, well_formed

_SPAWNS = re.compile(r"spawn_subagent|retry_subagents")


@frozen(kw_only=True)
class Gate:
    """`levels` is how many levels of children may yet be started below this one."""

    grants: Grants
    workspace: Workspace
    permissions: Permissions
    levels: float
    context: ChildContext

    def within(self, step: ChildContext) -> "Gate":
        """For use inside a step, whose permit a question puts aside."""
        return evolve(self, context=step)

    async def refusal(self, call: Call) -> str | None:
        """Why the call may not go ahead, for the child. The result gets a warning too."""
        try:
            try:
                self._check(call)
            except Refused as refused:
                if refused.rule.effect == "deny":
                    raise
                if said := await self._person(call, refused):
                    return said
                with self.workspace.rules.approved():
                    self._check(call)
        except ToolError as error:
            why = (
                f"the rule {error.rule.origin} forbids it" if isinstance(error, Refused) else error
            )
            self.context.warn(f"{REFUSED} {one_line(call.what, 200)}: {why}")
            return str(error)
        return await self._person(call, None)

    def forbids(self, call: Call) -> bool:
        """Whether a call that was made without asking would not simply have been allowed."""
        try:
            self._check(call)
        except ToolError:
            return call.kind in self.grants.guarded
        return self.permissions.mode == "always-ask" and call.kind in ("edit", "execute")

    def place(self, given: str) -> Path:
        return real(self.workspace.root / os.path.expanduser(well_formed(given).replace("\0", "")))  # noqa: PTH111

    async def _person(self, call: Call, refused: Refused | None) -> str | None:
        """Ask for the approval that a rule or the permission mode wants. A no is in the result."""
        context, what = self.context, one_line(call.what, 400)
        try:
            if refused:
                message = f"Allow it to {visible(refused.what)}?\n\n{quoted(call.whole)}"
                need = f"By the rule {refused.rule.origin}, you need a person's approval to {what}"
                await approve(context, message, action=what, need=need)
            elif call.kind == "execute":
                await self.permissions.approve_command(context, call.command, self._cwd(call))
            elif call.kind == "edit" and self.permissions.mode == "always-ask":
                await self.permissions.approve_change(context, what, call.whole)
        except ToolError as error:
            return str(error)
        return None

    def _check(self, call: Call) -> None:
        """Raises `ToolError`."""
        kind, grants, rules = call.kind, self.grants, self.workspace.rules
        if kind == "other" and _SPAWNS.search(f"{call.tool} {call.title} {call.input.get('tool')}"):
            if self.levels < 1:
                raise ToolError("No sub-agent can be started from here (limits.maxDepth, tools).")
            if grants.may_spawn:
                return
        if kind == "think" or (kind == "other" and self._is_given(call)):
            return
        if kind == "switch_mode" or kind in grants.denied:
            raise ToolError(f"This agent's tools do not let it {DOING[kind]}.")
        if kind in TOOLS:
            rules.check_tool(TOOLS[kind])
        if kind == "execute":
            rules.check_command(call.command, self._cwd(call))
        elif kind == "fetch":
            for url in call.urls or self._untold(call, "address"):
                rules.check_url(url)
        elif kind in ("read", "search", "edit"):
            self._check_paths(call)

    def _check_paths(self, call: Call) -> None:
        write, grants = call.kind == "edit", self.grants
        if not write and grants.has_shell:
            return  # A command could read it anyway, and an agent keeps long output outside.
        searches = call.kind == "search" and self.workspace.rules.rules.limit("read")
        if searches and not (call.paths and all(self.place(p).is_file() for p in call.paths)):
            raise ToolError("Rules close some files to this agent, so it may search only one file.")
        for given in call.paths or self._untold(call, "file"):
            if (path := self.workspace.resolve(given, write=write)) != self.place(given):
                raise ToolError(f"{given} is not this agent's copy of the file; use {path}.")
            if write and not (grants.may_create or path.exists()):
                raise ToolError("This agent's tools do not let it create files.")

    def _untold(self, call: Call, what: str) -> tuple[()]:
        if call.kind in self.grants.judged:
            raise ToolError(
                f"The call does not say which {what} it is for, so it cannot be judged."
            )
        return ()

    def _is_given(self, call: Call) -> bool:
        """Whether it is for one of the MCP servers that we gave it."""
        name = f"{call.input['server']}_" if call.is_mcp and "server" in call.input else call.tool
        return any(
            re.match(rf"(mcp_+)?{re.escape(server.name)}_", name) for server in self.grants.servers
        )

    def _cwd(self, call: Call) -> Path:
        given = as_text(call.input.get("workdir") or call.input.get("cwd"))
        return self.workspace.root / given.replace("\0", "")
