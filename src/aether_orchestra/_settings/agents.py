"""One entry of `agents` to a definition, however broken it is."""

from typing import Any, get_args

from aether_orchestra._settings.catalog import Catalog
from aether_orchestra._settings.coding_agents import is_coding_agent
from aether_orchestra._settings.definitions import (
    AgentDefinition,
    BuiltinServer,
    Effort,
    ProviderSettings,
)
from aether_orchestra._settings.filters import read_filter
from aether_orchestra._settings.keys import unknown_keys
from aether_orchestra._settings.layers import Inherited
from aether_orchestra._settings.models import read_model, read_model_settings
from aether_orchestra._settings.nodes import Node, noting
from aether_orchestra._settings.variables import Scope
from aether_orchestra._util.text import composed

_KEYS = (
    "name",
    "description",
    "model",
    "userInvocable",
    "agentInvocable",
    "reasoningEffort",
    "modelSettings",
    "contextWindow",
    "tools",
)


def agent_name(node: Node) -> str:
    """The entry's name, even under a misspelt key: it must still replace its namesake."""
    if not node["name"].written:
        for unknown in unknown_keys(node, _KEYS):
            if unknown.meant == "name" and isinstance(unknown.node.value, str):
                return composed(unknown.node.text())
    return composed(node["name"].text())


def read_agent(
    node: Node, scope: Scope, defaults: Inherited, catalog: Catalog, python: tuple[str, ...] = ()
) -> tuple[AgentDefinition, list[str]]:
    """The definition, as far as it can be read, and the errors that disable it."""
    caps_output = any(
        unknown.meant == "modelSettings" and "max" in str(unknown.node.value).lower()
        for unknown in unknown_keys(node, _KEYS)
    )
    guarded = ("tools", "modelSettings") if caps_output else ("tools",)
    own = defaults.under(node, scope, _KEYS, guarded)
    errors = [*own.errors, *own.prompts.errors, *own.servers.errors]
    # An agent whose flag cannot be read stays invocable, so that its caller learns why it fails.
    found: dict[str, Any] = {"description": "", "model": "", "invocable": True}

    with noting(errors):
        if node["name"].text() == "__default__":
            raise node["name"].error('"__default__" is reserved; choose another name')
    with noting(errors):
        found["description"] = node["description"].text()
    with noting(errors):
        found["model"] = read_model(node["model"], catalog)
    servers = own.servers.found
    if not servers and is_coding_agent(found["model"]):  # It brings these tools with it.
        servers = (BuiltinServer(name="coding"),)
    with noting(errors):
        found["invocable"] = node.once("agentInvocable").flag()
        if not node["userInvocable"].flag() and not found["invocable"]:
            raise node.error('nothing can invoke this agent; add "agentInvocable": true')
    with noting(errors):
        found["tools"] = read_filter(node["tools"], servers, python)
    with noting(errors):
        found["model_settings"] = read_model_settings(node.once("modelSettings"))
    with noting(errors):
        if node["reasoningEffort"].given:
            found["reasoning_effort"] = node["reasoningEffort"].choice(get_args(Effort))
    with noting(errors):
        if node["contextWindow"].given:
            found["context_window"] = node["contextWindow"].count()
    if not own.prompts.found and not own.prompts.errors:
        fix = 'list a file, or {"type": "text", "text": "..."}, here or in the top-level "prompts"'
        errors.append(node["prompts"].say(f"the agent has no prompt; {fix}"))

    used = {part.partition(":")[0] for part in found["model"].split(",")}
    providers: dict[str, dict[str, Any]] = {}
    for layer in own.providers:
        for name, values in layer.values.items():
            providers.setdefault(name, {}).update(values)
        for name, spoilt in layer.errors.items():
            if spoilt:
                providers.setdefault(name, {})["error"] = spoilt[0]
            if name in used or layer is own.providers[-1]:
                errors += spoilt

    definition = AgentDefinition(
        name=agent_name(node),
        source=node.source,
        prompts=own.prompts.found,
        servers=servers,
        providers={name: ProviderSettings(**values) for name, values in providers.items()},
        **found,
    )
    return definition, errors
