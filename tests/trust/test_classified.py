"""Every key, field and flag is declared harmless or a power, in `_settings/powers`."""

import re
from collections.abc import Mapping
from pathlib import Path

import attrs

from aether_orchestra import _tools
from aether_orchestra._settings.definitions import AgentDefinition
from aether_orchestra._settings.powers import agents, keys
from aether_orchestra._settings.schema import orchestra_schema


def undeclared(schema, rule, place="$"):
    if not isinstance(rule, Mapping):
        return
    inner = dict(schema.get("properties", {}))
    if isinstance(schema.get("additionalProperties"), dict):
        inner["*"] = schema["additionalProperties"]
    for key, each in inner.items():
        if key in rule:
            yield from undeclared(each, rule[key], f"{place}.{key}")
        else:
            yield f"{place}.{key}"


def test_every_key_of_orchestra_json():
    assert list(undeclared(orchestra_schema(), keys.ORCHESTRA_JSON)) == []


def test_every_key_of_settings_json():
    from aether_orchestra._settings import agents, layers, load, models, telemetry_reading

    assert {*load._KEYS, *layers.SHARED_KEYS} == set(keys.SETTINGS_JSON)
    assert {*agents._KEYS, *layers.SHARED_KEYS} == set(keys.AGENT)
    assert set(models._PROVIDER_KEYS) == set(keys.PROVIDER_OVERRIDES)
    assert set(telemetry_reading._KEYS) == set(keys.SETTINGS_JSON["telemetry"])


def test_every_field_that_an_imported_file_could_set():
    fields = {field.name for field in attrs.fields(AgentDefinition)}
    assert fields - set(agents.HARMLESS_FIELDS) == {"setup"}


def test_every_flag_of_a_builtin_server():
    source = "".join(path.read_text() for path in Path(_tools.__file__).parent.rglob("*.py"))
    flags = set(re.findall(r'add_argument\(\s*"(--[\w-]+)"', source))
    assert flags == {*agents.PATH_FLAGS, *agents.HARMLESS_FLAGS, *agents.HARMLESS_SWITCHES}


def test_a_key_that_is_not_declared_needs_approval(clone, monkeypatch):
    clone.orchestra_json(maxResultChars=9)
    assert clone.asks() == []
    monkeypatch.delitem(keys.ORCHESTRA_JSON, "maxResultChars")
    [power] = clone.asks()
    assert "maxResultChars" in power
