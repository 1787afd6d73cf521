"""A parent reads its children's changes, and lands them."""

import json

import pytest

from aether_orchestra import Caller, UsageError, open_orchestra
from support.model_server import call, report

SPAWN, WAIT, APPLY = "spawn_subagent", "wait_subagents", "apply_subagent_changes"
SHORT = Caller(short=True, max_bytes=5000)


@pytest.fixture
async def use(repo, tmp_path):
    gated = f"until [ -e '{tmp_path}/go' ]; do sleep .05; done"
    repo.orchestra_json(checks={"no": "echo wrong; exit 3", "gated": gated})
    async with open_orchestra(repo.root, journal=True) as orchestra:

        async def use(tool, *prompts, caller=SHORT, **arguments):
            if prompts:
                task = {"agentName": "worker", "isolation": "worktree"}
                arguments["tasks"] = [task | {"prompt": prompt} for prompt in prompts]
            started = await orchestra.start_call(tool, arguments, caller=caller)
            await started.wait()
            result = await started.result()
            assert len(json.dumps(result)) <= (caller.max_bytes or 10**9)
            return result

        yield use


async def test_every_diff_comes_in_pages_and_a_batch_lands_once_it_passes(use, repo):
    built = await use(SPAWN, "seq 3 > a", "seq 3000 > b", "seq 2 > c")
    assert APPLY in built["next"]
    batch, items, offset = built["batchId"], [], 0
    while offset is not None:
        page = await use(WAIT, batchId=batch, diff=True, offset=offset)
        items, offset = items + page["results"], page.get("nextOffset")
    assert [item["diff"].split()[2] for item in items] == ["a/a", "a/b", "a/c"]
    patch, offset = items[1]["diff"], items[1]["nextOffset"]
    while offset:
        page = await use(WAIT, childId=items[1]["childId"], diff=True, offset=offset)
        patch, offset = patch + page["results"][0].get("diff", ""), page.get("nextOffset")
    assert patch.endswith("".join(f"+{n}\n" for n in range(1, 3001)))
    full = await use(WAIT, caller=Caller(), batchId=batch, diff=True)
    assert full["results"][1]["diff"] == patch

    refused = await use(APPLY, batchId=batch, check="no")
    assert (refused["applied"], refused["check"]["output"].strip()) == (False, "wrong")
    hurried = Caller(short=True, max_seconds=0.1)
    assert APPLY in (await use(APPLY, caller=hurried, batchId=batch, check="gated"))["next"]
    assert not (repo.root / "a").exists()
    repo.write("../go", "")
    landed = await use(APPLY, batchId=batch, check="gated")
    assert (landed["applied"], landed["files"]) == (True, ["a", "b", "c"])
    assert "next" not in await use(WAIT, batchId=batch)


async def test_a_conflict_names_its_way_on(use, repo, model):
    batch = (await use(SPAWN, "echo one > a", "echo two > a"))["batchId"]
    with pytest.raises(UsageError, match="no changes are saved"):
        await use(APPLY, caller=Caller(local=False), batchId=batch)
    partly = await use(APPLY, batchId=batch)
    assert (partly["applied"], len(partly["children"])) == (False, 1)
    assert "resolve true" in partly["next"]
    model.script = lambda seen: (
        report("Merged.")
        if seen.history[-1]["role"] == "tool"
        else call("coding__bash", command="echo both > a")
    )
    assert (await use(APPLY, batchId=batch, resolve=True))["applied"]
    assert (repo.root / "a").read_text() == "both\n"


async def test_a_cut_diff_goes_on_where_it_stopped_though_its_report_was_handed_on(use):
    build = {"agentName": "worker", "isolation": "worktree", "name": "b", "prompt": "seq 3000 > b"}
    built = await use(SPAWN, tasks=[build, {"agentName": "worker", "prompt": ":", "after": ["b"]}])
    page = await use(WAIT, batchId=built["batchId"], diff=True)
    [item] = (each for each in page["results"] if "diff" in each)
    assert "report" not in item
    patch, offset = item["diff"], item["nextOffset"]
    while offset:
        page = await use(WAIT, childId=item["childId"], diff=True, offset=offset)
        patch, offset = patch + page["results"][0].get("diff", ""), page.get("nextOffset")
    full = await use(WAIT, caller=Caller(), batchId=built["batchId"], diff=True)
    assert patch == full["results"][0]["diff"]
