"""What is known of a model apart from its answers."""

from functools import cached_property

from attrs import Factory, field, frozen

from aether_orchestra._core.messages import Tokens


@frozen
class Rates:
    """Dollars per million tokens, for requests whose input exceeds `above` tokens."""

    input: float
    output: float
    cached: float = field(default=Factory(lambda self: self.input, takes_self=True))
    cache_written: float = field(default=Factory(lambda self: self.input, takes_self=True))
    above: int = 0


@frozen
class Price:
    """A model's rates. Most have one tier; the first must start at 0, and the rest ascend."""

    tiers: tuple[Rates, ...]

    def usd(self, tokens: Tokens) -> float:
        if tokens.usd is not None:
            return tokens.usd
        rates = self._reached(tokens.input)[-1]
        fresh = max(0, tokens.input - tokens.cached - tokens.cache_written)
        return (
            fresh * rates.input
            + tokens.cached * rates.cached
            + tokens.cache_written * rates.cache_written
            + tokens.output * rates.output
        ) / 1e6

    def worst(self, input_tokens: int) -> Rates:
        """The highest rates that a request of at most this size can meet."""
        for above, rates in self._dearest:
            if input_tokens > above:
                return rates
        return self._dearest[-1][1]

    @cached_property
    def _dearest(self) -> list[tuple[int, Rates]]:
        """From the top tier down, where each starts and the highest rates up to it."""
        dearest, each_in, each_out = [], 0.0, 0.0
        for tier in self.tiers:
            each_in = max(each_in, tier.input, tier.cached, tier.cache_written)
            each_out = max(each_out, tier.output)
            dearest.append((tier.above, Rates(each_in, each_out)))
        return dearest[::-1]

    def _reached(self, input_tokens: int) -> list[Rates]:
        return [self.tiers[0], *(tier for tier in self.tiers[1:] if input_tokens > tier.above)]


FREE = Price((Rates(0, 0),))


@frozen(kw_only=True)
class ModelFacts:
    """None is unknown. `least_cached_tokens` is None unless a cached prefix costs less."""

    price: Price | None = None
    context_window: int | None = None
    max_output_tokens: int | None = None
    least_cached_tokens: int | None = None
