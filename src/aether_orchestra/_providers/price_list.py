"""Published prices and context windows, from the data that `genai-prices` ships.

Importing this takes a third of a second, so it is imported on first use.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime

from genai_prices import types
from genai_prices.data import providers

from aether_orchestra._providers.prices import FREE, ModelFacts, Price, Rates

_SNAPSHOT = re.compile(r"([-@](20\d{6}|20\d\d-\d\d-\d\d|latest))?(-v1(:0)?)?$")
_RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached": "cache_read_mtok",
    "cache_written": "cache_write_mtok",
}


def published(seller: str, model_id: str) -> ModelFacts:
    """What is listed for exactly this model, or for a dated snapshot of it."""
    provider = next((provider for provider in providers if provider.id == seller), None)
    model = provider and provider.find_model(model_id.lower(), all_providers=providers)
    # The list also matches by prefix and substring, which would price a model it has never seen.
    if not model or _stem(model_id) not in map(_stem, (model.id, *_names(model.match))):
        return ModelFacts()
    # Some sellers charge by the time of day. A budget must hold at the dearest hour.
    now = datetime.now(UTC)
    day = (_price(model.get_prices(now.replace(hour=hour))) for hour in range(24))
    price = max(filter(None, day), key=lambda price: price.tiers[0].output, default=None)
    if price is None and model.id.endswith(":free"):
        price = FREE
    return ModelFacts(price=price, context_window=model.context_window)


def _stem(name: str) -> str:
    return _SNAPSHOT.sub("", name.lower())


def _names(clause: object) -> Iterator[str]:
    """The names that a rule spells out."""
    match clause:
        case types.ClauseOr(or_=parts) | types.ClauseAnd(and_=parts):
            for part in parts:
                yield from _names(part)
        case (
            types.ClauseEquals(equals=name)
            | types.ClauseStartsWith(starts_with=name)
            | types.ClauseEndsWith(ends_with=name)
            | types.ClauseContains(contains=name)
        ):
            yield name


def _price(listed: types.ModelPrice) -> Price | None:
    steps: dict[str, dict[int, float]] = {}
    for ours, theirs in _RATES.items():
        rate = getattr(listed, theirs, None)
        if isinstance(rate, types.TieredPrices):
            steps[ours] = {0: float(rate.base)} | {t.start: float(t.price) for t in rate.tiers}
        elif rate is not None:
            steps[ours] = {0: float(rate)}
    if not {"input", "output"} <= steps.keys():
        return None

    def tier(above: int) -> Rates:
        rates = {name: by[max(s for s in by if s <= above)] for name, by in steps.items()}
        return Rates(**rates, above=above)

    return Price(tuple(map(tier, sorted({start for by in steps.values() for start in by}))))
