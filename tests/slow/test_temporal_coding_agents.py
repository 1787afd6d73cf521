"""A coding agent on a worker is held to the caller's caps."""

import pytest

from aether_orchestra import Job, Limits, run_sync
from support.acp import ScriptedAgent, closes, costs, run, write


@pytest.fixture
def capped(farm, repo, tmp_path):
    """Gives the agent's script, and a way to run it as `name` under a cap of $1."""
    acp = ScriptedAgent(repo, tmp_path / "agent")

    def run_capped(name, count=1):
        acp.configure(name)
        farm.configure(acp={name: acp.entry})
        farm.start("one")
        jobs = [Job("worker", "Go.", isolation="worktree")] * count
        return run_sync(jobs, root=repo.root, limits=Limits(max_cost_usd=1))

    return acp, run_capped


def test_claude_code_is_told_its_share_and_its_changes_come_back(capped):
    acp, run_capped = capped
    acp.play([write("a.txt"), closes("Wrote.", "a.txt"), costs(0.25)])
    [outcome] = run_capped("claude")
    assert outcome.reason == "done", outcome.error
    assert (outcome.changes.files, outcome.usage.cost_usd) == (("a.txt",), 0.25)
    [session] = acp.log("session/new")
    assert session["params"]["_meta"]["claudeCode"]["options"]["maxBudgetUsd"] == 1


def test_one_that_reports_no_cost_is_refused_before_it_starts(capped):
    acp, run_capped = capped
    [outcome] = run_capped("codex")
    assert "cannot be held to limits.maxCostUsd" in outcome.error
    assert not acp.log()


def test_it_stops_when_its_own_reports_use_the_cap_up(capped):
    acp, run_capped = capped
    acp.play([costs(3), write("late.txt"), closes("Done.")])
    [outcome] = run_capped("scripted")
    assert (outcome.reason, outcome.evidence.files_changed) == ("budget", ())


def test_they_stop_when_together_they_use_the_cap_up(capped):
    acp, run_capped = capped
    acp.play([*[costs(0.6), run("sleep 1")] * 40, closes("Done.")])
    assert [outcome.reason for outcome in run_capped("scripted", 2)] == ["budget"] * 2
