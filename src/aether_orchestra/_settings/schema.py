"""The JSON Schema of orchestra.json, made from the classes and key lists that read the file.

A key that the reader knows appears here by itself. `_DETAILS` adds what its type cannot say.
"""

from collections.abc import Iterable, Mapping
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin

import attrs

from aether_orchestra._settings.catalog import CustomProvider, ModelOptions
from aether_orchestra._settings.coding_agents import CodingAgent
from aether_orchestra._settings.filters import HINTS
from aether_orchestra._settings.importers import PRODUCTS
from aether_orchestra._settings.nodes import Node
from aether_orchestra._settings.orchestra_file import OrchestraFile, top_level_keys
from aether_orchestra._util.text import camel

_Schema = dict[str, Any]

_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}
_TEXT = {"type": "string", "minLength": 1}
_COMMENTS = {r"^(//|#|[$_]*(comment|note)s?\d*$)": True}


def orchestra_schema() -> _Schema:
    types = {camel(field.name): field.type for field in attrs.fields(OrchestraFile)}
    top = _object((key, _of(types.get(key))) for key in ("$schema", *top_level_keys()))
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Aether Orchestra's .aether/orchestra.json",
        **top,
    }


def _of(kind: Any) -> _Schema:
    origin, arguments = get_origin(kind), get_args(kind)
    if NoneType in arguments or origin is UnionType:
        return _of(arguments[0])
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin is Mapping:
        return _map(_of(arguments[1]))
    if origin is tuple:
        return _list(_of(arguments[0]))
    if kind in _TYPES:
        return {"type": _TYPES[kind]}
    if isinstance(kind, type) and attrs.has(kind) and kind is not Node:
        fields = (field for field in attrs.fields(kind) if field.name != "source")
        return _object((camel(field.name), _of(field.type)) for field in fields)
    return {}


def _object(entries: Iterable[tuple[str, _Schema]]) -> _Schema:
    return {
        "type": "object",
        "properties": {key: _detailed(key, schema) for key, schema in entries},
        "patternProperties": _COMMENTS,
        "additionalProperties": False,
    }


def _detailed(key: str, schema: _Schema) -> _Schema:
    description, more = _DETAILS.get(key, ("", {}))
    schema = ({"description": description} if description else {}) | schema | more
    # Null means "not set", except in a restriction, where it is a mistake.
    if key not in ("tools", "allow", "deny", *HINTS):
        if "type" in schema:
            schema["type"] = [schema["type"], "null"]
        if "enum" in schema:
            schema["enum"] = [*schema["enum"], None]
    return schema


def _map(values: _Schema) -> _Schema:
    return {"type": "object", "additionalProperties": values}


def _list(items: _Schema) -> _Schema:
    return {"type": "array", "items": items}


_POSITIVE = {"exclusiveMinimum": 0}
_PRICE = {"minimum": 0}
_DETAILS: dict[str, tuple[str, _Schema]] = {
    "$schema": ("Where an editor finds this schema.", _TEXT),
    "limits": ("Limits and budgets.", {}),
    "maxTurns": ("For each child, its reporting turn included.", _POSITIVE),
    "timeoutSeconds": ("For each child.", _POSITIVE),
    "maxDepth": ("How deep children nest; a batch's own are at depth 1.", _POSITIVE),
    "maxConcurrency": ("Model requests and tool calls in flight.", _POSITIVE),
    "maxChecks": ("Checks and setup commands at once. Default: the number of cores.", _POSITIVE),
    "maxChildren": ("For a batch with its descendants.", _POSITIVE),
    "maxTokens": ("Input and output, for a batch with its descendants.", _POSITIVE),
    "maxCostUsd": ("For a batch with its descendants. Null lifts the default.", _POSITIVE),
    "maxDailyCostUsd": ("For all your batches in 24 hours. Null lifts the default.", _POSITIVE),
    "agents": ("Options by agent's name, imported agents included.", {}),
    "fallbackModels": ("Models that take over after a final provider error.", _list(_TEXT)),
    "check": ("The key of checks that judges this agent's work.", _TEXT),
    "isolation": (
        "Gives each child a git worktree, or undoes that.",
        {"enum": ["worktree", "none"]},
    ),
    "setup": ("A command that prepares a child's worktree.", _TEXT),
    "sandbox": ("Confines the agent's commands.", {}),
    "allowNetworks": ("Private addresses or networks that web_fetch may reach.", _list(_TEXT)),
    "temporal": ("Runs children on `aether-orchestra worker` processes.", {}),
    "address": ("The Temporal server, as HOST:PORT. Default 127.0.0.1:7233.", {}),
    "namespace": ('The default is "default".', {}),
    "taskQueue": ("Give each project its own. Default aether-orchestra.", {}),
    "apiKeyEnv": ("The name of the variable that holds Temporal's API key.", {}),
    "tls": ("On by default with apiKeyEnv or any other tls key.", {}),
    "tlsCaFile": ("PEM certificates to trust, in place of the system's.", {}),
    "tlsCertFile": ("A client certificate, in PEM.", {}),
    "tlsKeyFile": ("Its key, in PEM. These files' paths may start with ~.", {}),
    "tlsServerName": ("The name on the server's certificate, if it is not the host's.", {}),
    "searchUrl": ("The endpoint for web_search, in place of Brave's. It is sent the key.", {}),
    "maxResultChars": ("Where the MCP server shortens a result; 0 is no cap.", {"minimum": 0}),
    "import": ("Products whose agent files are loaded.", _list({"enum": list(PRODUCTS)})),
    "defaultModel": ("For imported agents with no model that can run here.", _TEXT),
    "allowPaths": ("Folders outside the root that file tools may use.", _list(_TEXT)),
    "modelAliases": ("Other names for models. A task may choose among these.", _map(_TEXT)),
    "checks": ("Commands that judge children's work, by name.", _map(_TEXT)),
    "url": ("The base address, usually ending in /v1.", {}),
    "command": ("A program that speaks the Agent Client Protocol on stdin and stdout.", {}),
    "args": ("Its arguments.", {}),
    "env": ("Variables that are added to its environment.", {}),
    "keyEnv": ("The name of the variable that holds the key.", {}),
    "contextWindow": ("Tokens.", _POSITIVE),
    "inputUsdPerMtok": ("Dollars per million tokens.", _PRICE),
    "outputUsdPerMtok": ("Dollars per million tokens.", _PRICE),
    "cachedUsdPerMtok": ("Dollars per million tokens read from the cache.", _PRICE),
    "cacheWriteUsdPerMtok": ("Dollars per million tokens written to the cache.", _PRICE),
}
_MATCHERS = _list({"anyOf": [_TEXT, _object((hint, _of(bool)) for hint in HINTS)]})
_DETAILS |= {
    "tools": (
        "A ceiling over every agent's tools.",
        _object((key, _MATCHERS) for key in ("allow", "deny")),
    ),
    "providers": ("Providers of your own, by name.", _map(_of(CustomProvider))),
    "acp": (
        "Installed coding agents, each of which is the model acp:NAME.",
        _map(_of(CodingAgent)),
    ),
    "models": ("Prices and context windows, by provider:model.", _map(_of(ModelOptions))),
}
