"""Every model that we choose for a user: when none is named, and for short names."""

from collections.abc import Mapping

# By provider, in order of preference: its key's variable, and a model that is good with tools.
CHOICES = {
    "anthropic": ("ANTHROPIC_API_KEY", "claude-sonnet-5-6"),
    "openai": ("OPENAI_API_KEY", "gpt-6.2-sol"),
    "gemini": ("GEMINI_API_KEY", "gemini-3.8-flash"),
    "openrouter": ("OPENROUTER_API_KEY", "anthropic/claude-sonnet-5.6"),
    "deepseek": ("DEEPSEEK_API_KEY", "deepseek-v4-pro"),
    "moonshot": ("MOONSHOT_API_KEY", "kimi-k3"),
    "zai": ("ZAI_API_KEY", "glm-5.4"),
    "fireworks": ("FIREWORKS_API_KEY", "accounts/fireworks/models/kimi-k3"),
}
# As other products' agent files write them.
SHORT_NAMES = {
    "sonnet": "anthropic:claude-sonnet-5-6",
    "opus": "anthropic:claude-opus-5-6",
    "haiku": "anthropic:claude-haiku-5-5",
    "pro": "gemini:gemini-3.1-pro-preview",
    "flash": "gemini:gemini-3.8-flash",
    "flash-lite": "gemini:gemini-3.5-flash-lite",
}


def has_key(provider: str, environ: Mapping[str, str]) -> bool:
    if provider == "anthropic" and environ.get("ANTHROPIC_AUTH_TOKEN", "").strip():
        return True
    return provider in CHOICES and bool(environ.get(CHOICES[provider][0], "").strip())


def provider_from_keys(environ: Mapping[str, str]) -> str:
    """The first whose key is set. With none, the first of all, so that errors can name a key."""
    return next((name for name in CHOICES if has_key(name, environ)), next(iter(CHOICES)))


def model_from_keys(environ: Mapping[str, str]) -> str:
    provider = provider_from_keys(environ)
    return f"{provider}:{CHOICES[provider][1]}"
