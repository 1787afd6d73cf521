"""From a model's name to a `Model`.

`catalog` says where a name leads, and `facts` what the model costs. `apis` translates, with no
I/O, and `remote` joins that to the connections in `http`.
"""

import math
from collections import defaultdict
from collections.abc import AsyncIterator, Hashable, Iterator, Mapping
from contextlib import asynccontextmanager
from datetime import date
from functools import partial
from typing import TYPE_CHECKING

import trio
from attrs import define, evolve, field

from aether_orchestra._cloud_auth.credentials import Cloud, Credentials
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import SetupError
from aether_orchestra._core.protocols import Model
from aether_orchestra._providers import local
from aether_orchestra._providers.apis.wire import Endpoint
from aether_orchestra._providers.catalog import (
    embedded,
    overrides_for,
    resolve,
)
from aether_orchestra._providers.clouds import in_project
from aether_orchestra._providers.cold_cache import CachedPrefixes
from aether_orchestra._providers.facts import model_facts, needs_price_list, unpriced
from aether_orchestra._providers.prices import ModelFacts
from aether_orchestra._providers.rate_limiter import RateLimiter
from aether_orchestra._providers.retired import retirement
from aether_orchestra._settings.catalog import Catalog
from aether_orchestra._settings.definitions import AgentDefinition, Settings
from aether_orchestra._util.open_files import most_connections
from aether_orchestra._util.secrets import Secrets

if TYPE_CHECKING:
    from aether_orchestra._providers.remote import RemoteModels

_CLOSE_SECONDS = 5


@define
class Providers:
    """The models of one catalog. `own` holds the program's, by name."""

    _environ: Mapping[str, str]
    _catalog: Catalog
    _local: local.LocalModels
    _limiters: dict[tuple[str, str | None], RateLimiter]
    _secrets: Secrets
    prefixes: CachedPrefixes = field(factory=CachedPrefixes)
    _credentials: dict[Cloud, Credentials] = field(factory=dict)
    _own: Mapping[str, Model] = field(factory=dict)
    _remote: list["RemoteModels"] = field(factory=list)  # made on first use
    _facts: dict[str, ModelFacts] = field(factory=dict, init=False)
    _endpoints: dict[Hashable, Endpoint] = field(factory=dict, init=False)
    _pricing: trio.Lock = field(factory=trio.Lock, init=False)

    def under(self, catalog: Catalog, own: Mapping[str, Model] | None = None) -> "Providers":
        """The same connections, rate limiters and local models, with another catalog."""
        return evolve(self, catalog=catalog, own=own or {})

    async def model_for(
        self, agent: AgentDefinition, name: str, context: ChildContext
    ) -> tuple[Model, RateLimiter]:
        """A child's bare model for a `provider:id`, and its rate limiter. Raises `SetupError`."""
        if name in self._own:
            return self._own[name], self._limiters[name, None]
        provider, _, model_id = name.partition(":")
        if provider == "local":
            overrides_for(agent, name)  # Fail before the model starts, not after.
            model, limiter = await self._local.model_for(
                model_id,
                context,
                lambda url, key: self._connect(embedded(agent, name, url, key), agent),
            )
        else:
            endpoint = await self._endpoint(agent, name)
            model, limiter = (
                self._connect(endpoint, agent),
                self._limiters[endpoint.url, endpoint.key],
            )
        return model, limiter

    async def facts_for(self, agent: AgentDefinition, name: str) -> ModelFacts:
        """The price and context window of one `provider:id`. Raises `SetupError`."""
        if (known := self._facts.get(name)) is not None:
            facts = known
        elif not needs_price_list(name, self._catalog):
            facts = self._facts[name] = model_facts(name, self._catalog)
        else:
            async with self._pricing:
                if name not in self._facts:
                    # Abandoned on cancellation, the thread only finishes an import.
                    self._facts[name] = await trio.to_thread.run_sync(
                        model_facts, name, self._catalog, abandon_on_cancel=True
                    )
            facts = self._facts[name]
        return evolve(facts, context_window=agent.context_window or facts.context_window)

    async def _endpoint(self, agent: AgentDefinition, name: str) -> Endpoint:
        """A cloud's credentials are fetched now, so that a child without any does not start."""
        key = name, overrides_for(agent, name), agent.reasoning_effort
        if (endpoint := self._endpoints.get(key)) is None:
            endpoint = self._endpoints[key] = resolve(agent, name, self._environ, self._catalog)
        if (cloud := endpoint.cloud) is None:
            return endpoint
        credentials = self._credentials.setdefault(cloud, Credentials(cloud, self._secrets))
        try:
            return evolve(endpoint, url=in_project(endpoint.url, await credentials.grant()))
        except SetupError as error:
            raise SetupError(f"{name}: {error}") from None

    def _connect(self, endpoint: Endpoint, agent: AgentDefinition) -> Model:
        if not self._remote:
            from aether_orchestra._providers.remote import RemoteModels  # Loads httpx2.

            self._remote.append(RemoteModels(self._environ))
        credentials = self._credentials[endpoint.cloud] if endpoint.cloud else None
        return self._remote[0].model(endpoint, agent.model_settings, credentials)

    async def aclose(self) -> None:
        for remote in self._remote:
            await remote.aclose()


@asynccontextmanager
async def open_providers(
    environ: Mapping[str, str], catalog: Catalog, secrets: Secrets
) -> AsyncIterator[Providers]:
    """Leaving the block closes every connection and stops every local model."""
    async with trio.open_nursery() as nursery:
        limiter = partial(RateLimiter, permits=(trio.Semaphore(most_connections()),))
        models = local.LocalModels(nursery, environ)
        providers = Providers(environ, catalog, models, defaultdict(limiter), secrets)
        try:
            yield providers
        finally:
            nursery.cancel_scope.cancel()
            # Shielded: a cancelled orchestra must not leave sockets open.
            with trio.move_on_after(_CLOSE_SECONDS, shield=True):
                await providers.aclose()


def diagnose(
    agent: AgentDefinition, name: str, settings: Settings, environ: Mapping[str, str]
) -> Iterator[str]:
    """Why this model could not start, as far as can be told without contacting anything."""
    provider, _, model_id = name.partition(":")
    try:
        if provider != "local":
            resolve(agent, name, environ, settings.catalog)
        elif trouble := local.diagnose(model_id, settings.root):
            yield trouble
    except SetupError as error:
        yield str(error)
    if warning := retirement(name, date.today()):
        yield warning
    if {agent.limits.max_cost_usd, settings.limits.max_cost_usd} - {None, math.inf}:
        try:
            if model_facts(name, settings.catalog).price is None:
                yield unpriced(name)
        except SetupError as error:
            yield str(error)
