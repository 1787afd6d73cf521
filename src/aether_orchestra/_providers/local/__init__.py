"""The `local:` provider: llama.cpp in a subprocess, with no key and no other program."""

from collections.abc import Callable, Mapping
from importlib.util import find_spec
from pathlib import Path

import trio

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import SetupError
from aether_orchestra._core.protocols import Model
from aether_orchestra._providers.local.constrained import Constrained
from aether_orchestra._providers.local.server import Served, Server
from aether_orchestra._providers.local.source import MISSING_EXTRA, HubModel, locate
from aether_orchestra._providers.rate_limiter import RateLimiter

__all__ = ["LocalModels", "diagnose"]


class LocalModels:
    """One orchestra's local models. Each starts on first use and ends with `nursery`."""

    def __init__(self, nursery: trio.Nursery, environ: Mapping[str, str]) -> None:
        self._nursery = nursery
        self._environ = environ
        self._servers: dict[HubModel | Path, Server] = {}

    async def model_for(
        self, model_id: str, context: ChildContext, connect: Callable[[str, str], Model]
    ) -> tuple[Model, RateLimiter]:
        """The model for one child, and the queue for its server's slots.

        `connect(url, key)` speaks Chat Completions to that server.
        """
        try:
            source = locate(model_id, context.directory)
            server = self._servers.get(source)
            # A failure is shared by those who waited for it; a later child tries afresh.
            if server is None or server.failure is not None:
                server = self._servers[source] = Server(model_id, context.directory, self._environ)
                self._nursery.start_soon(server.run)
            endpoint = await server.wait_ready(context)
        except SetupError as error:
            raise SetupError(f"local:{model_id}: {error}") from None
        model = Served(connect(endpoint.url, endpoint.key), server, endpoint, context.warn)
        return Constrained(model, context.warn) if endpoint.tiny else model, endpoint.slots


def diagnose(model_id: str, root: Path) -> str | None:
    """Why the model will not start, as far as is known without loading or fetching anything."""
    try:
        locate(model_id, root)
    except SetupError as error:
        return f"local:{model_id}: {error}"
    installed = all(find_spec(name) for name in ("xllamacpp", "gguf", "huggingface_hub"))
    return None if installed else MISSING_EXTRA
