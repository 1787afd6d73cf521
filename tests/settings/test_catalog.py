"""orchestra.json's `providers`, `modelAliases` and `models`, from the file to the wire."""

import json
import subprocess
import sys

import pytest

from aether_orchestra import Job, UsageError, batch_result, check, open_orchestra, parse_spawn
from aether_orchestra._providers.facts import model_facts
from aether_orchestra._settings.catalog import Catalog
from support.model_server import fail, report, turns
from support.project import agent

KEY = "lab-key-0123456789"
PRICE = {"inputUsdPerMtok": 2, "outputUsdPerMtok": 10}


async def spawn(project, *models):
    tasks = [{"agentName": "worker", "prompt": "Go.", "model": model} for model in models]
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start(parse_spawn({"tasks": tasks}).jobs)
        await batch.wait()
        return batch_result(batch)


@pytest.mark.parametrize(
    ("api", "path", "header"),
    [
        (None, "/v1/chat/completions", "authorization"),
        ("chat", "/v1/chat/completions", "authorization"),
        ("messages", "/v1/messages", "x-api-key"),
        ("responses", "/v1/responses", "authorization"),
    ],
)
def test_a_custom_provider_speaks_its_api(project, model, monkeypatch, api, path, header):
    lab = {"api": api, "url": f"{model.url}/v1", "keyEnv": "LAB_KEY", "headers": {"X-Team": "$T"}}
    project.configure(agent(model="lab:big"))
    project.orchestra_json(providers={"lab": lab})
    monkeypatch.setenv("T", "blue")
    monkeypatch.delenv("LAB_KEY", raising=False)
    assert "LAB_KEY" in project.run().error
    monkeypatch.setenv("LAB_KEY", KEY)
    assert (check(project.root), project.run().reason) == ([], "done")
    [seen] = model.requests
    assert (seen.path, seen.body["model"], seen.headers["x-team"]) == (path, "big", "blue")
    assert seen.headers[header].removeprefix("Bearer ") == KEY


def test_a_secret_header_that_is_echoed_is_hidden(project, model):
    project.configure(agent(model="lab:big"))
    project.orchestra_json(providers={"lab": {"url": model.url, "headers": {"X-Token": KEY}}})
    model.script = turns(fail(401, f"Bad token {KEY}"))
    assert "Bad token [hidden]" in project.run().error


def test_a_built_in_providers_key_does_not_follow_it_to_a_new_address(project, model, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", KEY)
    project.configure(agent(model="deepseek:deepseek-chat"))
    project.orchestra_json(providers={"deepseek": {"url": model.url}})
    outcome = project.run()
    assert (outcome.reason, outcome.usage.cost_usd) == ("done", None)
    assert "authorization" not in model.requests[0].headers


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("codex:gpt-5.5", "openai:gpt-5.5"),
    ],
)
def test_an_unsupported_model_fails_only_when_used_and_its_advice_works(project, name, target):
    project.configure(agent(), agent("other", model=name))
    assert [problem.severity for problem in check(project.root)] == ["warning"]
    assert project.run().reason == "done"
    outcome = project.run(agent_name="other")
    assert outcome.reason == "setup_failed"
    advice = outcome.error.partition(" add ")[2].partition(" to .aether")[0]
    project.write(".aether/orchestra.json", "{" + advice + "}")
    outcome = project.run(agent_name="other")
    assert (outcome.reason, outcome.model) == ("done", target)


async def test_a_task_picks_among_the_aliases_and_nothing_else(project, model):
    project.orchestra_json(modelAliases={"smart": "big", "big": "anthropic:x"})
    results = (await spawn(project, None, "smart", "openai:x"))["results"]
    assert [item["model"] for item in results[:2]] == ["llamacpp:scripted", "anthropic:x"]
    assert [item["reason"] for item in results] == ["done", "done", "setup_failed"]
    assert "use one of: smart, big" in results[2]["error"]
    assert sorted(seen.api for seen in model.requests) == ["chat", "messages"]


async def test_only_aliases_that_lead_somewhere_are_offered(project):
    project.orchestra_json(modelAliases={"a": "b", "b": "a", "big": "anthropic:x"})
    async with open_orchestra(project.root, model="big") as orchestra:
        task = orchestra.spawn_spec.parameters["properties"]["tasks"]["items"]
        own, circular = await orchestra.run([Job("worker", "Go."), Job("worker", "Go.", model="a")])
    assert task["properties"]["model"]["description"].endswith("One of: big")
    assert own.model == "anthropic:x"
    assert "a -> b -> a" in circular.error
    with pytest.raises(UsageError, match='did you mean "big"'):
        async with open_orchestra(project.root, model="bigg"):
            pass


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"providers": {"llamacpp": {"api": "chatt"}}}, 'did you mean "chat"'),
        ({"providers": {"llamacpp": {"url": "127.0.0.1:1"}}}, "starts with http://"),
        ({"providers": {"llamacpp": {"keyEnv": KEY}}}, "name of a variable"),
        ({"providers": {"llamacpp": {"apiKey": KEY}}}, "unknown key"),
        ({"providers": {"llamacpp": {"headers": {"X": f"{KEY}\nY: 1"}}}}, "line break"),
        ({"models": {"llamacpp:scripted": {"inputUsdPerMtok": -1}}}, "0 or more"),
        ({"models": {"llamacpp:scripted": {"inputUsdPerMTok": 1}}}, '"inputUsdPerMtok"'),
        ({"modelAliases": {"llamacpp:scripted": 5}}, '"provider:model"'),
    ],
)
def test_a_broken_entry_stops_its_users_and_no_others(project, model, keys, message):
    project.configure(agent(), agent("other", model="anthropic:x"))
    project.orchestra_json(**keys)
    problem = check(project.root)[0]
    outcome = project.run()
    assert (problem.severity, outcome.reason, model.requests) == ("error", "setup_failed", [])
    assert message in problem.message
    assert message in outcome.error
    assert KEY not in problem.message + outcome.error
    assert project.run(agent_name="other").reason == "done"


def test_the_projects_entries_merge_over_the_users(files):
    files.settings(agent(model="big"))
    users = {
        "providers": {"lab": {"url": "http://127.0.0.1:1", "keyEnv": "A"}},
        "models": {"lab:big": PRICE},
        "modelAliases": {"big": "lab:old"},
    }
    files.write(files.home / "orchestra.json", users)
    projects = {
        "providers": {"lab": {"keyEnv": "B"}},
        "models": {"lab:big": {"contextWindow": 999}},
        "modelAliases": {"big": "lab:big"},
    }
    files.write(".aether/orchestra.json", projects)
    settings = files.load()
    lab, facts = settings.catalog.providers["lab"], model_facts("lab:big", settings.catalog)
    assert settings.agents["worker"].model == "lab:big"
    assert (lab.url, lab.key_env) == ("http://127.0.0.1:1", "B")
    assert (facts.context_window, facts.price.tiers[0].output) == (999, 10)


async def test_cost_is_given_per_child_and_batch_and_unknown_is_null(project, model):
    names = {
        "listed": "anthropic:claude-sonnet-4-5",
        "repriced": "anthropic:claude-haiku-4-5",
        "stated": "anthropic:mine",
        "free": "llamacpp:x",
        "unknown": "anthropic:claude-sonnet-4-5-turbo-max",
    }
    prices = {names["stated"]: PRICE, names["repriced"]: {"outputUsdPerMtok": 100}}
    project.orchestra_json(modelAliases=names, models=prices)
    model.script = turns(report("Done.").using(1000, 100))
    result = await spawn(project, *names)
    costs = [item["usage"]["costUsd"] for item in result["results"]]
    assert costs == [0.0045, 0.011, 0.003, 0, None]
    assert (result["usage"]["costUsd"], result["usage"]["inputTokens"]) == (None, 5000)
    assert (await spawn(project, "listed", "stated", "free"))["usage"]["costUsd"] == 0.0075


def test_a_dated_snapshot_has_its_models_price_and_window():
    facts = model_facts("openai:gpt-4o-mini-2024-07-18", Catalog())
    assert (facts.price.tiers[0].input, facts.context_window) == (0.15, 128_000)


def test_the_price_list_is_loaded_only_when_it_is_needed(project):
    project.orchestra_json(models={"anthropic:x": PRICE | {"contextWindow": 100_000}})
    program = """
import json, sys
from aether_orchestra import Job, run_sync
def loads(model):
    assert run_sync([Job("worker", "Go.")], root=sys.argv[1], model=model)[0].reason == "done"
    return "genai_prices" in sys.modules
print(json.dumps([loads("llamacpp:x"), loads("anthropic:x"), loads("anthropic:y")]))
"""
    output = subprocess.check_output([sys.executable, "-c", program, project.root], timeout=60)
    assert json.loads(output) == [False, False, True]
