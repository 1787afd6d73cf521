"""Reading `providers`, `models`, `modelAliases` and `acp` from each orchestra.json."""

import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, get_args

from attrs import define, evolve, field, fields

from aether_orchestra._core.errors import SettingsError
from aether_orchestra._settings.catalog import (
    ApiName,
    Broken,
    Catalog,
    CustomProvider,
    ModelOptions,
    split,
)
from aether_orchestra._settings.coding_agents import CodingAgent, read_coding_agent
from aether_orchestra._settings.keys import check_repeats, check_restriction_keys, unknown_keys
from aether_orchestra._settings.models import model_name, read_model
from aether_orchestra._settings.nodes import Node, noting
from aether_orchestra._settings.variables import Scope, UndefinedVariable, variables_in
from aether_orchestra._util.text import camel

_T = TypeVar("_T")

KEYS = ("providers", "models", "modelAliases", "acp")
_PROVIDER_KEYS = ("api", "url", "keyEnv", "headers")
_MODEL_KEYS = {camel(attribute.name): attribute.name for attribute in fields(ModelOptions)}
_SECRET_HEADER = re.compile(r"auth|key|token|secret|cookie|pass|credential|signature|jwt", re.I)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_FRAMING_HEADERS = ("content-length", "transfer-encoding")


@define
class CatalogReader:
    """Lays files one over another, key by key. `errors` gets each broken entry's."""

    errors: list[str]
    _providers: dict[str, CustomProvider | Broken] = field(factory=dict)
    _models: dict[str, ModelOptions | Broken] = field(factory=dict)
    _aliases: dict[str, str | Broken] = field(factory=dict)
    _coding_agents: dict[str, CodingAgent | Broken] = field(factory=dict)
    _alias_nodes: dict[str, Node] = field(factory=dict)
    _key_variables: set[str] = field(factory=set)
    _secrets: set[str] = field(factory=set)

    def read(self, file: Node, scope: Scope, everyone: list[str]) -> None:
        """A whole section that is unreadable goes to `everyone`: it may have concerned anyone."""
        with noting(everyone):
            for name, node in _entries(file, "providers"):
                self._note_secrets(node, scope)
                self._put(self._providers, name, _provider, node, name, scope)
        with noting(everyone):
            for name, node in _entries(file, "models"):
                self._put(self._models, name, _model, node, name)
        with noting(everyone):
            for name, node in _entries(file, "modelAliases"):
                self._aliases.pop(name, None)
                self._alias_nodes[name] = node
                self._put(self._aliases, name, _alias, node, name)
        with noting(everyone):
            for name, node in _entries(file, "acp"):
                self._put(self._coding_agents, name, read_coding_agent, node, name, scope)

    def finish(self) -> Catalog:
        catalog = Catalog(
            providers=self._providers,
            models=self._models,
            aliases=self._aliases,
            coding_agents=self._coding_agents,
            key_variables=frozenset(self._key_variables),
            secrets=frozenset(self._secrets),
        )
        aliases = dict(self._aliases)
        for name, node in self._alias_nodes.items():
            if not isinstance(aliases[name], Broken):
                try:
                    read_model(evolve(node, value=name), catalog)
                except SettingsError as error:
                    self.errors.append(str(error))
                    aliases[name] = Broken(str(error))
        return evolve(catalog, aliases=aliases)

    def _put(
        self, into: dict[str, _T | Broken], name: str, read: Callable[..., _T], *arguments: object
    ) -> None:
        """`read` gets the entry beneath first. What is laid over a broken entry stays broken."""
        beneath = into.get(name)
        try:
            entry = read(None if isinstance(beneath, Broken) else beneath, *arguments)
            into[name] = beneath if isinstance(beneath, Broken) else entry
        except SettingsError as error:
            self.errors.append(str(error))
            into[name] = Broken(str(error))

    def _note_secrets(self, node: Node, scope: Scope) -> None:
        if not isinstance(node.value, dict):
            return
        if isinstance(node["keyEnv"].value, str):
            self._key_variables.add(node["keyEnv"].value.strip().strip("${}"))
        headers = node["headers"].entries() if isinstance(node["headers"].value, dict) else []
        for name, value in headers:
            if _SECRET_HEADER.search(name) and isinstance(value.value, str):
                self._key_variables.update(variables_in(value.value))
                with noting([]):  # `_provider` reports it.
                    self._secrets.update(header_secrets(name, scope.expand(value).strip()))


def header_secrets(name: str, value: str) -> list[str]:
    """What must not be shown of a header: its value, with and without a scheme such as Bearer."""
    return [value, *value.split()[1:][-1:]] if value and _SECRET_HEADER.search(name) else []


def _entries(file: Node, key: str) -> Iterator[tuple[str, Node]]:
    if (section := file.once(key)).given:
        check_repeats(section, section.object())
        for name, node in section.entries():
            if name.startswith(("//", "#", "$comment", "_comment")):
                node.ignored.add(node.path)
                continue
            yield ",".join(split(name)), node


def _provider(
    beneath: CustomProvider | None, node: Node, name: str, scope: Scope
) -> CustomProvider:
    if not re.fullmatch(r"[^\s:,]+", name) or name == "local":
        raise node.error('a provider\'s name has no ":", "," or space, and is not "local"')
    if not isinstance(node.value, dict):  # Not quoted, as it may be an address with a password.
        raise node.error('expected an object, {"api": ..., "url": ...}')
    for unknown in unknown_keys(node, _PROVIDER_KEYS):
        if not unknown.is_comment:
            raise unknown.refusal("the keys here are " + ", ".join(_PROVIDER_KEYS))
    check_repeats(node, _PROVIDER_KEYS)
    values: dict[str, Any] = {"source": node.source}
    if node["api"].given:
        values["api"] = node["api"].choice(get_args(ApiName))
    if node["url"].given:
        values["url"] = node["url"].text()
        if not re.match(r"https?://[^/\s]", values["url"], re.I):
            raise node["url"].error("expected an address that starts with http:// or https://")
    if node["keyEnv"].given:
        values["key_env"] = node["keyEnv"].text()
        if not re.fullmatch(r"[A-Za-z_]\w*", values["key_env"], re.ASCII):
            # Not quoted, as it may be the key itself.
            raise node["keyEnv"].error('expected the name of a variable, such as "LAB_KEY"')
    beneath = beneath or CustomProvider(source=node.source)
    return evolve(
        beneath, headers={**beneath.headers, **read_headers(node["headers"], scope)}, **values
    )


def read_headers(node: Node, scope: Scope) -> dict[str, str | Broken]:
    """By lower-case name. These hold secrets, so no message quotes them."""
    if not node.given:
        return {}
    if not isinstance(node.value, dict):
        raise node.error('expected an object, {"NAME": "value"}')
    check_repeats(node, node.object())
    headers: dict[str, str | Broken] = {}
    for name, value in node.entries():
        if not _HEADER_NAME.fullmatch(name):
            raise node.error("a header's name has a space, a colon or the like; correct it")
        if name.lower() in _FRAMING_HEADERS:
            raise value.error("this header is set for each request; remove it")
        if not isinstance(value.value, str):
            raise value.error("expected a string; put the value in quotes")
        try:
            headers[name.lower()] = text = scope.expand(value).strip()
        except UndefinedVariable as error:
            headers[name.lower()] = Broken(str(error))
            continue
        if not (text.isascii() and text.isprintable()):
            raise value.error("holds a line break or another character that no header can carry")
    return headers


def _model(beneath: ModelOptions | None, node: Node, name: str) -> ModelOptions:
    if "," in name or not all(name.partition(":")):
        raise node.error('name one model here, as "provider:model"; an alias will not do')
    # A price under a misspelt key would leave a budget counting at another one.
    check_restriction_keys(node, _MODEL_KEYS)
    values: dict[str, Any] = {
        attribute: node[key].count() if key == "contextWindow" else node[key].number(0)
        for key, attribute in _MODEL_KEYS.items()
        if node[key].given
    }
    return evolve(beneath or ModelOptions(), **values)


def _alias(_beneath: None, node: Node, name: str) -> str:
    if not name or "," in name or not name.isprintable():
        raise node.error('an alias needs a printable name without ","')
    return model_name(node)
