"""Models that their makers have stopped serving, or have said that they will."""

import re
from datetime import date

from aether_orchestra._settings.default_model import CHOICES

_LAST_DAYS = {
    "2026-07-23": "gpt-5-codex gpt-5.1-codex gpt-5.1-codex-max gpt-5.1-codex-mini gpt-5.2-codex",
    "2026-07-24": "deepseek-chat deepseek-reasoner",
    "2026-08-31": "kimi-k2.5",
    "2026-09-10": "deepseek-v4-flash",
    "2026-09-25": "kimi-k2p6 kimi-k2p7-code",
    "2026-10-23": "gpt-3.5-turbo gpt-4 gpt-4-turbo gpt-4.1-nano o1 o1-pro o3-mini o4-mini",
    "2026-11-30": "claude-sonnet-4-5",
    "2026-12-01": "gemini-2.5-flash gemini-2.5-pro",
    "2026-12-11": "gpt-5 gpt-5-mini gpt-5-nano gpt-5-pro o3 o3-pro",
    "2027-01-14": "gpt-4.1 gpt-4.1-mini gpt-4o gpt-4o-mini",
    "2027-01-22": "claude-opus-4-5",
    "2027-04-01": "gpt-5.1 gpt-5.3-codex gpt-5.4-nano",
    "2027-05-07": "gemini-3.1-flash-lite",
}
_ENDS = {
    model.replace(".", "-"): date.fromisoformat(day)
    for day, models in _LAST_DAYS.items()
    for model in models.split()
}
_LONG_GONE = re.compile(r"claude-[23](-|$)|claude-(sonnet|opus)-4(-[01])?$|gemini-(1|2-0)-")
# What a reseller puts around the maker's name, and the date of a snapshot.
_WRAPPING = re.compile(r".*(/|anthropic\.|openai\.)|[-@](20\d\d-?\d\d-?\d\d|latest).*|-v\d+:\w+$")
# These may serve another maker's open weights for as long as they like.
_RESELLERS = ("azure-foundry", "bedrock", "openrouter", "vertex")
_CLOSED = re.compile(r"claude|gpt|o\d|gemini")


def retirement(name: str, today: date) -> str | None:
    """A warning, if this `provider:id` is retired or has a date for that."""
    provider, _, model_id = name.partition(":")
    model = _WRAPPING.sub("", model_id.lower()).replace(".", "-")
    if not (_CLOSED.match(model) if provider in _RESELLERS else provider in CHOICES):
        return None
    if end := _ENDS.get(model):
        news = f"was retired on {end}" if end <= today else f"will be retired on {end}"
    elif _LONG_GONE.match(model):
        news = "was retired"
    else:
        return None
    example = f", such as {provider}:{CHOICES[provider][1]}" if provider in CHOICES else ""
    return f"{name} {news} by its maker. Choose a current model{example}"
