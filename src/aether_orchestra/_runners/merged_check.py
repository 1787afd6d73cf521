"""Running a check on several children's merged changes, in a worktree of its own."""

from collections.abc import Sequence
from contextlib import AsyncExitStack

from aether_orchestra._core.errors import SetupError, WorktreeError
from aether_orchestra._core.outcomes import Check
from aether_orchestra._git.origin import take_origin
from aether_orchestra._git.records import Saved
from aether_orchestra._git.worktree import Worktree
from aether_orchestra._runners.checks import run_check
from aether_orchestra._runners.services import Services
from aether_orchestra._runners.worktree import set_up
from aether_orchestra._util.groups import unwrapped


async def check_merged(
    services: Services, name: str, tree: str, children: Sequence[Saved]
) -> Check:
    """With their agents' `setup`, and in a sandbox if any of them had one."""
    settings, tools, store = services.settings, services.tools, services.worktrees.store
    agents = filter(None, (settings.agents.get(each.agent_name) for each in children))
    setups = list(dict.fromkeys(agent.setup for agent in agents if agent.setup))
    confined = any(each.sandboxed for each in children)
    with unwrapped():
        async with services.worktrees.permits.check(settings), AsyncExitStack() as stack:
            origin = await take_origin(store, settings.root, settings.root, stack)
            place = await stack.enter_async_context(store.scratch())
            worktree = Worktree(origin.objects, place / children[0].name)
            # `setup` is not confined, so it runs nothing that a sandboxed child wrote.
            first = origin.base if setups and confined else tree
            checkout = await origin.make(
                worktree, first, origin.head, packages=not setups, sandboxed=confined
            )
            directory, sandbox = worktree.path / origin.prefix, None
            for command in setups:
                await set_up(command, directory, checkout.environ, tools.secrets)
            if first != tree:
                await origin.check_out(worktree, tree)
            await stack.enter_async_context(tools.occupy(worktree.path, checkout))
            if confined:
                from aether_orchestra._runners.sandbox_setup import sandboxed  # Loads pydantic.

                try:
                    sandbox = await stack.enter_async_context(sandboxed(directory, tools))
                except SetupError as error:
                    raise WorktreeError(str(error)) from None
            return Check(name, *await run_check(settings.checks[name], directory, sandbox, tools))
