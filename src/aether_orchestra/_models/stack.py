"""The wrappers between a child's loop and its providers, outermost first.

`StallLimit`, `TurnLimit`, `DistinctCalls`, `FallingBack`, `Compacting` and `Rotating` see turns.
`DroppingImages`, `WaitingForCache` and `NoticingTruncation` see one model's share of them, and
`Retrying` makes attempts of them. Each attempt waits for its budget (`Budgeted`), then for its
endpoint and a permit (`RateLimited`), before it counts as sent (`Metered`) and gets a span.
"""

from collections.abc import Callable
from typing import TypeAlias

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import SetupError
from aether_orchestra._core.protocols import Model
from aether_orchestra._models.budget import UNPRICED, Budgeted, InFlight
from aether_orchestra._models.compaction import Compacting, CompactionState
from aether_orchestra._models.fallback import FallingBack
from aether_orchestra._models.images import DroppingImages
from aether_orchestra._models.metering import Metered
from aether_orchestra._models.portable import PortableTools
from aether_orchestra._models.rate_limit import RateLimited
from aether_orchestra._models.retry import Retrying
from aether_orchestra._models.shared_prefix import WaitingForCache
from aether_orchestra._models.truncation import NoticingTruncation
from aether_orchestra._models.turns import DistinctCalls, Rotating, StallLimit, TurnLimit
from aether_orchestra._providers import Providers
from aether_orchestra._providers.facts import runs_here, unpriced
from aether_orchestra._providers.prices import FREE, ModelFacts
from aether_orchestra._settings.definitions import AgentDefinition

Trace: TypeAlias = Callable[[Model, str, AgentDefinition, ChildContext], Model]


async def child_model(
    agent: AgentDefinition, providers: Providers, context: ChildContext, trace: Trace | None
) -> Model:
    """Raises `SetupError`, before any request, if the child's own model is unusable."""
    state = CompactionState()

    async def set_up(names: str) -> Model:
        parts, windows = [], []
        for name in map(str.strip, names.split(",")):
            facts = await providers.facts_for(agent, name)
            attempts = await _attempts(agent, name, facts, providers, context, trace)
            parts.append(_turns(attempts, name, facts, providers, context))
            windows.append(facts.context_window)
        return Compacting(Rotating(parts), context, min(filter(None, windows), default=None), state)

    model = FallingBack(await set_up(agent.model), context, list(agent.fallback_models), set_up)
    return StallLimit(TurnLimit(DistinctCalls(model), context))


def _turns(
    model: Model, name: str, facts: ModelFacts, providers: Providers, context: ChildContext
) -> Model:
    if name.startswith("python:"):
        return model
    if name.startswith("ollama:"):
        model = NoticingTruncation(model, name, context.warn)
    if least := facts.least_cached_tokens:
        model = WaitingForCache(model, name, least, providers.prefixes, context)
    return DroppingImages(model, context.warn)


async def _attempts(
    agent: AgentDefinition,
    name: str,
    facts: ModelFacts,
    providers: Providers,
    context: ChildContext,
    trace: Trace | None,
) -> Model:
    reservation, price = context.reservation, facts.price
    if reservation and reservation.counts_dollars and price is None:
        raise SetupError(unpriced(name))
    model, limiter = await providers.model_for(agent, name, context)
    if not name.startswith("python:"):
        model = PortableTools(model, context.warn)
    if trace:
        model = trace(model, name, agent, context)
    model = Metered(model, context, price)
    counted = price or (FREE if runs_here(name) else UNPRICED)
    if reservation is None or (counted == FREE and not reservation.is_hard):
        return Retrying(RateLimited(model, name, limiter, context))
    model = Budgeted(
        model=RateLimited(in_flight := InFlight(model, context), name, limiter, context),
        in_flight=in_flight,
        context=context,
        reservation=reservation,
        price=counted,
        chosen_output=agent.model_settings.max_tokens,
        most_output=facts.max_output_tokens,
    )
    return Retrying(model)
