"""Figures short enough for a column. `?` is unknown, which is never shown as zero."""

from aether_orchestra._core.outcomes import Usage


def tokens(usage: Usage) -> str:
    if usage.input_tokens is None or usage.output_tokens is None:
        return "?"
    count = usage.input_tokens + usage.output_tokens
    for unit, size in (("G", 10**9), ("M", 10**6), ("k", 10**3)):
        if count >= size * 0.99995:
            return f"{count / size:.1f}{unit}"
    return str(count)


def cached(input_tokens: int | None, cached_tokens: int | None) -> str:
    """The share of the input that was read from the provider's cache."""
    if input_tokens is None or cached_tokens is None:
        return "?"
    return f"{100 * cached_tokens // (input_tokens or 1)}%"


def cost(dollars: float | None) -> str:
    if dollars is None:
        return "?"
    return f"${dollars:.{0 if not 0 < dollars < 999 else 4 if dollars < 1 else 2}f}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"
