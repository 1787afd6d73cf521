"""A model thinks inside its output cap, so a cap that the user never set must leave it room."""

import pytest

from aether_orchestra import Job, run_sync
from support.model_server import Reply, report
from support.project import agent

NEEDED = 50_000
PRICE = {"inputUsdPerMtok": 2, "outputUsdPerMtok": 10}


def cap_of(seen):
    return seen.body.get("max_tokens") or seen.body.get("max_output_tokens")


def thinks(seen):
    if (cap := cap_of(seen)) and cap < NEEDED:
        return Reply().stopping("length").using(100, cap)
    return report("Thought through.").using(100, NEEDED)


def use(project, name, limits, **fields):
    providers = {name.partition(":")[0]: {"url": f"{project.url}/v1", "auth": "none"}}
    project.configure(agent(model=name, **fields), providers=providers, mcps=[])
    project.orchestra_json(limits=limits, models={name: PRICE})


@pytest.mark.parametrize("limits", [{}, {"maxCostUsd": 8}, {"maxTokens": 800_000}], ids=str)
@pytest.mark.parametrize(
    "name", ["anthropic:claude-opus-5-6", "anthropic:an-alias", "openai:gpt-6.2-sol", "zai:new"]
)
def test_our_own_cap_ends_no_thinking_child(project, model, name, limits):
    use(project, name, limits)
    model.script = thinks
    outcomes = run_sync([Job("worker", "Think.")] * 6, root=project.root)
    assert [outcome.reason for outcome in outcomes] == ["done"] * 6


def test_the_users_own_cap_is_never_raised(project, model):
    use(project, "anthropic:an-alias", {}, modelSettings={"maxTokens": 20_000})
    model.script = thinks
    assert "modelSettings.maxTokens" in project.run().error
    assert set(map(cap_of, model.requests)) == {20_000}
