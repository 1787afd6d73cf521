import json

import pytest
from click.testing import CliRunner
from jsonschema import Draft202012Validator

from aether_orchestra._cli import main
from aether_orchestra._core.errors import SettingsError
from aether_orchestra._settings.orchestra_file import top_level_keys
from aether_orchestra._settings.schema import orchestra_schema

SCHEMA = orchestra_schema()
FULL = {
    "$schema": "./orchestra.schema.json",
    "limits": {"maxTurns": 30, "timeoutSeconds": 0.5, "maxTokens": None},
    "providers": {"lab": {"api": "chat", "url": "http://127.0.0.1/v1", "headers": {"A": "b"}}},
    "modelAliases": {"big": "lab:big"},
    "defaultModel": "big",
    "models": {"lab:big": {"contextWindow": 1000, "inputUsdPerMtok": 0}},
    "tools": {"allow": [{"readOnly": True}], "deny": ["coding__web_*"]},
    "allowPaths": ["../docs"],
    "checks": {"tests": "pytest -q"},
    "import": ["claude", "codex"],
    "agents": {"worker": {"isolation": "worktree", "check": "tests", "fallbackModels": ["big"]}},
    "maxResultChars": 0,
    "web": {"allowNetworks": ["127.0.0.1"]},
}


def complaints(files, document):
    files.settings()
    files.write(".aether/orchestra.json", document)
    try:
        return [problem.message for problem in files.load().problems]
    except SettingsError as error:
        return [str(error)]


def objects(schema, wrap=lambda value: value):
    """Each closed object's keys, and a function that puts a value in its place in a file."""
    if "properties" in schema:
        yield schema["properties"], wrap
        for key, inner in schema["properties"].items():
            yield from objects(inner, lambda value, key=key: wrap({key: value}))
    if isinstance(inner := schema.get("additionalProperties"), dict):
        name = "lab:m" if "contextWindow" in inner.get("properties", ()) else "worker"
        yield from objects(inner, lambda value: wrap({name: value}))
    for inner in schema.get("items", {}).get("anyOf", ()):
        yield from objects(inner, lambda value: wrap([value]))


def test_the_printed_schema_is_valid():
    printed = CliRunner().invoke(main, ["schema"]).output
    Draft202012Validator.check_schema(json.loads(printed))


def test_the_schema_and_the_reader_know_the_same_keys(files):
    assert set(SCHEMA["properties"]) == {"$schema", *top_level_keys()}
    places = list(objects(SCHEMA))
    assert len(places) >= 9
    for keys, wrap in places:
        for key in (*keys, "zzz"):
            unknown = any("unknown key" in each for each in complaints(files, wrap({key: 1})))
            assert unknown == (key == "zzz"), wrap({key: 1})


def test_a_full_file_satisfies_both(files):
    Draft202012Validator(SCHEMA).validate(FULL)
    assert complaints(files, FULL) == []


@pytest.mark.parametrize(
    "document",
    [
        {"limit": {}},
        {"limits": {"maxTurns": 0}},
        {"limits": {"maxTurns": 1.5}},
        {"import": ["cursor"]},
        {"tools": None},
        {"tools": {"deny": [{"readonly": True}]}},
        {"providers": {"lab": {"api": "grpc"}}},
        {"providers": {"lab": {"headers": {"A": 1}}}},
        {"agents": {"worker": {"sandbox": "yes"}}},
    ],
)
def test_a_mistake_satisfies_neither(files, document):
    assert not Draft202012Validator(SCHEMA).is_valid(document)
    assert complaints(files, document)
