"""A model's price and context window: what is published, under what the project says."""

from attrs import evolve

from aether_orchestra._core.errors import SetupError
from aether_orchestra._providers.apis.wire import present
from aether_orchestra._providers.families import Family, family_of
from aether_orchestra._providers.prices import FREE, ModelFacts, Price, Rates
from aether_orchestra._settings.catalog import Broken, Catalog, CustomProvider, ModelOptions

_FREE = ("local", "ollama", "llamacpp")
# Our providers whose prices are published, and their names in the price list.
_SELLERS = {
    **{
        name: name for name in ("anthropic", "deepseek", "fireworks", "openai", "openrouter", "zai")
    },
    "azure-foundry": "azure",
    "bedrock": "aws",
    "gemini": "google",
    "moonshot": "moonshotai",
    "vertex": "google",
}


def needs_price_list(name: str, catalog: Catalog) -> bool:
    """Whether `model_facts` would load the price list, which is slow."""
    provider, options = name.partition(":")[0], _options(name, catalog)
    stated = options.context_window, options.input_usd_per_mtok, options.output_usd_per_mtok
    return provider in _SELLERS and not _moved(provider, catalog) and None in stated


def model_facts(name: str, catalog: Catalog) -> ModelFacts:
    """Raises `SetupError` if the project's entry for this model is broken."""
    provider, _, model_id = name.partition(":")
    known = ModelFacts()
    if needs_price_list(name, catalog):
        from aether_orchestra._providers.price_list import published

        listed_as = model_id.removeprefix("google/") if provider == "vertex" else model_id
        known = published(_SELLERS[provider], listed_as)
    elif provider in _FREE and not _moved(provider, catalog):
        known = ModelFacts(price=FREE)
    options = _options(name, catalog)
    price = _repriced(known.price, options)
    # A model that runs here may be named after one that it has only learnt from.
    family = Family() if known.price is FREE else family_of(model_id)
    discounted = price is not None and price.tiers[0].cached < price.tiers[0].input
    # A deployment on Azure may have any name.
    caches = discounted or family.maker or provider == "azure-foundry"
    return ModelFacts(
        price=price,
        context_window=options.context_window or known.context_window,
        max_output_tokens=family.max_output_tokens,
        least_cached_tokens=family.least_cached_tokens if caches else None,
    )


def runs_here(name: str) -> bool:
    """Whether its provider is one for local models, at whatever address."""
    return name.partition(":")[0] in _FREE


def unpriced(name: str) -> str:
    """Why a dollar cap cannot cover this model, and the fix."""
    return (
        f"limits.maxCostUsd cannot be enforced, as the price of {name} is unknown. Add "
        f'"models": {{"{name}": {{"inputUsdPerMtok": …, "outputUsdPerMtok": …}}}} to '
        ".aether/orchestra.json, or use limits.maxTokens"
    )


def _options(name: str, catalog: Catalog) -> ModelOptions:
    options = catalog.models.get(name, ModelOptions())
    if isinstance(options, Broken):
        raise SetupError(f"{name}: {options.why}")
    return options


def _moved(provider: str, catalog: Catalog) -> bool:
    """Whether orchestra.json gave this name to another service."""
    custom = catalog.providers.get(provider)
    return isinstance(custom, CustomProvider) and custom.url is not None


def _repriced(known: Price | None, options: ModelOptions) -> Price | None:
    # Published cache rates are fractions of the published input rate, so they go with it.
    fresh = options.input_usd_per_mtok
    given = present(
        {"input": fresh, "cached": fresh, "cache_written": fresh}
        | present(
            {
                "output": options.output_usd_per_mtok,
                "cached": options.cached_usd_per_mtok,
                "cache_written": options.cache_write_usd_per_mtok,
            }
        )
    )
    if {"input", "output"} <= given.keys():
        return Price((Rates(**given),))
    return known and Price(tuple(evolve(tier, **given) for tier in known.tiers))
