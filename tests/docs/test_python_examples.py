"""Every `python` block of the manual is a whole program, run here in a project on loopback."""

import runpy
from functools import partial

import pytest
import trio

import aether_orchestra
from aether_orchestra import aio, list_batches
from support.manual import STARTER_AGENTS, blocks
from support.model_server import report, turns

EXAMPLES = blocks("python")


def test_the_examples_are_found():
    assert {"README.md", "docs/how-to/python.md"} <= {e.name.rpartition("-")[0] for e in EXAMPLES}


@pytest.mark.parametrize("block", EXAMPLES, ids=[block.name for block in EXAMPLES])
def test_an_example_runs_children_that_succeed(block, project, model, monkeypatch, tmp_path):
    project.configure(*STARTER_AGENTS)
    monkeypatch.chdir(project.root)
    typed = {"data": {"path": "/login", "methods": ["POST"]}} if "=Route" in block.code else {}
    model.script = turns(report("done", **typed))
    # A child's failure does not raise, so the journal is asked how each one ended.
    for module in (aether_orchestra, aio):
        for name in ("open_orchestra", "run_sync"):
            monkeypatch.setattr(module, name, partial(getattr(module, name), journal=True))

    (script := tmp_path / "example.py").write_text(block.code, "utf-8")
    runpy.run_path(str(script), run_name="__main__")
    reasons = {reason for batch in trio.run(list_batches) for reason in batch.reasons}
    if "open_batch(" in block.code:  # It has no journal, so it must judge itself.
        assert "assert " in block.code
    else:
        assert reasons == {"done"}
