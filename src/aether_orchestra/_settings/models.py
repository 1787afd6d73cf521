"""An agent's model, its sampling options and its providers' overrides."""

from typing import Any

from attrs import define, field

from aether_orchestra._core.errors import SettingsError
from aether_orchestra._settings.catalog import Catalog, split
from aether_orchestra._settings.definitions import ModelSettings
from aether_orchestra._settings.keys import UnknownKey, check_keys, check_repeats, unknown_keys
from aether_orchestra._settings.nodes import Node, noting
from aether_orchestra._settings.spelling import squash

_PROVIDER_KEYS = ("url", "auth", "requestModel", "inferenceProfileArn", "idleTimeoutSecs")
_URL_SYNONYMS = ("baseurl", "apibase", "apiurl", "endpoint", "host")


def model_name(node: Node) -> str:
    """A model's name as written, which may hold aliases."""
    if type(node.value) is not str or not all(split(node.value)):
        raise node.expected('"provider:model"')
    if not node.value.strip().isprintable():
        raise node.error("holds a character that cannot be printed; retype it")
    return ",".join(split(node.value))


def read_model(node: Node, catalog: Catalog) -> str:
    name = model_name(node)
    try:
        return catalog.expand(name)
    except SettingsError as error:
        raise node.error(str(error)) from None


def read_model_settings(node: Node) -> ModelSettings:
    if not node.given:
        return ModelSettings()
    check_keys(node, ("temperature", "topP", "maxTokens"), ["maxTokens"])
    temperature, top_p, max_tokens = node["temperature"], node["topP"], node["maxTokens"]
    return ModelSettings(
        temperature=temperature.number(0) if temperature.given else None,
        top_p=top_p.number(0, 1) if top_p.given else None,
        max_tokens=max_tokens.count() if max_tokens.given else None,
    )


@define
class Overrides:
    """What one `providers` object says: `ProviderSettings` fields and errors, by provider.

    A lost `url` or `auth` would send prompts and a key to the provider's public address, so
    they are guarded as restrictions are.
    """

    values: dict[str, dict[str, Any]] = field(factory=dict)
    errors: dict[str, list[str]] = field(factory=dict)

    def read(self, node: Node) -> None:
        for name in node.object() if node.given else ():
            with noting(self.errors.setdefault(name, [])):
                self.values[name] = _provider(node.once(name))

    def misspelt(self, unknown: UnknownKey) -> None:
        """Take note of a key that was meant to be `providers`."""
        if isinstance(unknown.node.value, dict) and unknown.node.value:
            for name in unknown.node.value:
                self.errors.setdefault(name, []).append(str(unknown.refusal()))
        else:
            unknown.warn()


def _provider(node: Node) -> dict[str, Any]:
    for unknown in unknown_keys(node, _PROVIDER_KEYS):
        if squash(unknown.key) in _URL_SYNONYMS:
            raise unknown.refusal('did you mean "url"?')
        unknown.judge(("url", "auth"), limits=False)
    check_repeats(node, ("url", "auth"))
    values: dict[str, Any] = {"place": node.say("")}
    if node["url"].given:
        values["url"] = node["url"].text()
    if node["auth"].given:
        values["auth"] = node["auth"].choice(("default", "none"))
    for key in ("requestModel", "inferenceProfileArn"):
        if node[key].given:
            values["request_model"] = node[key].text()
    if node["idleTimeoutSecs"].given:
        values["idle_timeout_seconds"] = node["idleTimeoutSecs"].number(1)
    return values
