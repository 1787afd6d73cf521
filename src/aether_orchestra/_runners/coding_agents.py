"""Finding the coding agent that a model's name stands for, and letting few run at once."""

import shutil
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cached_property

import trio
from attrs import field, frozen

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import SetupError
from aether_orchestra._core.events import Notice
from aether_orchestra._providers.catalog import key_variables
from aether_orchestra._settings.catalog import Broken, Catalog
from aether_orchestra._settings.coding_agents import (
    BUILT_IN,
    PREFIX,
    CodingAgent,
    Product,
    product_of,
)
from aether_orchestra._settings.definitions import AgentDefinition, Settings
from aether_orchestra._settings.spelling import did_you_mean

AT_ONCE = 4  # Each takes 200 to 600 MB.
# How many levels of children may be started below the coding agent that has this.
LEVELS_VARIABLE = "AETHER_ORCHESTRA_LEVELS"


@frozen
class Program:
    entry: CodingAgent
    path: str
    product: Product | None

    @property
    def sign_in(self) -> str | None:
        return self.product.sign_in if self.product else None


def find_program(model: str, settings: Settings, environ: Mapping[str, str]) -> Program:
    """Raises `SetupError`, which says what would mend it."""
    if "," in model:
        raise SetupError(
            f"{model}: a coding agent keeps its own conversation, so it cannot take turns with "
            "other models; name it alone, or in fallbackModels"
        )
    name, entries = model.removeprefix(PREFIX), {**BUILT_IN, **settings.catalog.coding_agents}
    if (entry := entries.get(name)) is None:
        known = ", ".join(entries)
        fix = did_you_mean(name, entries) or f'; use {known}, or add it to "acp" in orchestra.json'
        raise SetupError(f"{model}: no coding agent has this name{fix}")
    if isinstance(entry, Broken):
        raise SetupError(f"{model}: {entry.why}")
    product = product_of(name, entry)
    if path := shutil.which(entry.command, path=entry.env.get("PATH", environ.get("PATH"))):
        return Program(entry, path, product)
    fix = f"install it, or correct acp.{name}.command in orchestra.json"
    if product and entry.command == product.argv[0]:
        fix = f"install it with `{product.install}`"
    raise SetupError(f"{model} needs the program {entry.command}, which was not found; {fix}")


def _levels_above() -> str:
    """An agent may start an MCP server with a bare environment. Its supervisor's words tell."""
    import psutil

    with suppress(psutil.Error, OSError):
        for ancestor in psutil.Process().parents():
            for word in ancestor.cmdline():
                if word.startswith(f"{LEVELS_VARIABLE}="):
                    return word.partition("=")[2]
    return ""


@frozen
class CodingAgents:
    """What the coding agents of one orchestra share. `environ` still has the providers' keys."""

    environ: Mapping[str, str] = field(repr=False)
    _places: dict[tuple[str, int], trio.Semaphore] = field(factory=dict, init=False)

    def keys(self, prefixes: tuple[str, ...], catalog: Catalog) -> dict[str, str]:
        """Of the keys that children's processes never get, those that may be an agent's sign-in."""
        names = (name for name in key_variables(catalog) if name.startswith(prefixes))
        return {name: self.environ[name] for name in names if name in self.environ}

    @cached_property
    def levels(self) -> int | None:
        """How deep children may go, if this process runs under a coding agent that is a child."""
        given = self.environ.get(LEVELS_VARIABLE) or _levels_above()
        return int(given[:4]) if given.isdecimal() else None

    @asynccontextmanager
    async def place(self, agent: AgentDefinition, context: ChildContext) -> AsyncIterator[int]:
        """Queue, off the child's clock. An agent with its own `maxConcurrency` has that many."""
        own = agent.limits.max_concurrency
        key = (agent.name, own) if own else ("", AT_ONCE)
        places = self._places.setdefault(key, trio.Semaphore(key[1]))
        if not places.value:
            context.emit(Notice(f"queued: {key[1]} coding agents are running"))
        with context.waiting():
            await places.acquire()
        try:
            yield key[1]
        finally:
            places.release()
