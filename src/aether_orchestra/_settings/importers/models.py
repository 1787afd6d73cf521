"""From other products' names for models to ours."""

import re
from collections.abc import Collection, Mapping

from attrs import field, frozen

from aether_orchestra._settings.catalog import Catalog
from aether_orchestra._settings.default_model import CHOICES, SHORT_NAMES, has_key, model_from_keys
from aether_orchestra._settings.importers.draft import Draft
from aether_orchestra._settings.models import read_model
from aether_orchestra._settings.nodes import Node
from aether_orchestra._util.text import one_line

_NO_CHOICE = ("inherit", "auto", "default")
_PROVIDERS = {"google": "gemini", "moonshotai": "moonshot", "fireworks-ai": "fireworks"}
# These resell other makers' models under the makers' ids.
_RESELLERS = ("github-copilot", "opencode")
_MAKERS = {r"claude-": "anthropic", r"gpt-|o\d|codex-": "openai", r"gemini-": "gemini"}


@frozen
class ModelNames:
    """`default` is `defaultModel`; `configured` are the providers that the settings speak of."""

    catalog: Catalog
    default: Node | None
    configured: Collection[str]
    environ: Mapping[str, str] = field(repr=False)

    def choose(self, draft: Draft) -> str:
        """The first of the draft's models that can run here, or else the default."""
        names = [name for name in draft.models if name.lower() not in _NO_CHOICE]
        guesses = [(name, _guess(name)) for name in names]
        for name, guess in guesses:
            for alias in (name, guess):
                if alias and alias in self.catalog.aliases:
                    return self._chosen(draft, name, alias)
        for name, guess in guesses:
            if guess and (guess == name or self._can_run(guess.partition(":")[0])):
                return self._chosen(draft, name, guess)
        if self.default:
            model, why = read_model(self.default, self.catalog), "defaultModel"
        elif any(has_key(provider, self.environ) for provider in CHOICES):
            model, why = model_from_keys(self.environ), "chosen from the keys that are set"
        else:  # Nothing can run, so let the error name the key that the agent's own model needs.
            model = next((guess for _, guess in guesses if guess), model_from_keys(self.environ))
            why = 'no key is set; set one, or "defaultModel" in .aether/orchestra.json'
        if names and model not in (guess for _, guess in guesses):
            draft.dropped.append(
                f'the model "{one_line(names[0], 80)}", which is unknown or has no key here; '
                'to choose its stand-in, add it to "modelAliases"'
            )
        draft.mapped.append(f"model: {model} ({why})")
        return model

    def _chosen(self, draft: Draft, name: str, model: str) -> str:
        model = read_model(Node(model, draft.source, [], "model"), self.catalog)
        draft.mapped.append(f'model: {model} (for "{one_line(name, 80)}")')
        return model

    def _can_run(self, provider: str) -> bool:
        if provider in self.configured or has_key(provider, self.environ):
            return True
        # An unknown provider may be a private one, so no hosted model replaces it unasked.
        return provider in ("ollama", "llamacpp") or (provider not in CHOICES and not self.default)


def _guess(name: str) -> str | None:
    if re.match(r"[\w-]+:.", name):
        return name
    provider, slash, model = name.partition("/")
    if slash and provider not in _RESELLERS:
        return f"{_PROVIDERS.get(provider, provider)}:{model}"
    # As in "Claude Sonnet 4.6 (copilot)" and "sonnet[1m]".
    plain = "-".join(re.split(r"[(\[]", model or name)[0].lower().split())
    for prefix, maker in _MAKERS.items():
        if re.match(prefix, plain):
            return f"{maker}:{plain.replace('.', '-') if maker == 'anthropic' else plain}"
    return SHORT_NAMES.get(plain)
