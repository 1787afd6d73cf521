"""The models that we choose or show are ones that their makers serve."""

import re
from datetime import date
from pathlib import Path
from typing import get_args

import pytest
from anthropic._data.deprecated_models import DEPRECATED_MODELS
from anthropic.types import Model
from genai_prices.data import providers
from openai.types import ChatModel

from aether_orchestra import check
from aether_orchestra._providers.facts import model_facts
from aether_orchestra._providers.retired import retirement
from aether_orchestra._settings.catalog import Catalog
from aether_orchestra._settings.default_model import CHOICES, SHORT_NAMES
from support.project import agent

ROOT = Path(__file__).parents[2]
TODAY = date(2026, 12, 29)
DEFAULTS = {*(f"{name}:{model}" for name, (_, model) in CHOICES.items()), *SHORT_NAMES.values()}
IN_SDKS = {"anthropic": get_args(get_args(Model)[0]), "openai": get_args(ChatModel)}
DEPRECATED = {*DEPRECATED_MODELS, *(m.id for p in providers for m in p.models if m.deprecated)}


def shown():
    files = ROOT / "README.md", *ROOT.glob("examples/**/*.py"), *ROOT.glob("docs/**/*.md")
    pattern = r"\b(?:anthropic:claude|openai:gpt|gemini:gemini)-[\w.-]*\w"
    return {name for file in files for name in re.findall(pattern, file.read_text())}


@pytest.mark.parametrize("name", sorted(DEFAULTS | shown()))
def test_a_model_that_we_name_is_current_and_priced(name):
    provider, _, model_id = name.partition(":")
    if provider in IN_SDKS:
        assert model_id in IN_SDKS[provider]
    assert model_id not in DEPRECATED
    assert retirement(name, TODAY) is None
    assert model_facts(name, Catalog()).price


@pytest.mark.parametrize("model_id", DEPRECATED_MODELS)
def test_we_know_of_every_retirement_that_anthropic_announces(model_id):
    assert retirement(f"anthropic:{model_id}", TODAY)


@pytest.mark.parametrize(
    ("name", "news"),
    [
        ("anthropic:claude-sonnet-4-5-20250929", "was retired on 2026-11-30"),
        ("anthropic:claude-opus-4-5", "will be retired on 2027-01-22"),
        ("anthropic:claude-3-5-haiku-latest", "was retired by"),
        ("openai:gpt-5-mini-2025-08-07", "2026-12-11"),
        ("openrouter:anthropic/claude-sonnet-4.5", "2026-11-30"),
        ("bedrock:us.anthropic.claude-sonnet-4-5-20250929-v1:0", "2026-11-30"),
        ("vertex:claude-sonnet-4-5@20250929", "2026-11-30"),
        ("fireworks:accounts/fireworks/models/kimi-k2p6", "2026-09-25"),
        ("openai:gpt-5.5", None),
        ("anthropic:claude-opus-4-6", None),
        ("openrouter:deepseek/deepseek-chat", None),
        ("ollama:gpt-4", None),
    ],
)
def test_a_retired_model_is_known_under_each_of_its_names(name, news):
    said = retirement(name, TODAY)
    assert news in said if news else said is None


def test_check_warns_of_a_retired_model_and_names_a_current_one(project):
    project.configure(agent(model="anthropic:claude-sonnet-4-5"))
    [problem] = [p for p in check(project.root) if "retired" in p.message]
    assert problem.severity == "warning"
    assert f"anthropic:{CHOICES['anthropic'][1]}" in problem.message
