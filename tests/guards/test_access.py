"""The tool ceiling, `allowPaths`, and the files that no child may change."""

import json

from support.external import attach, job, raw_server
from support.model_server import call, calls, report, turns
from support.project import agent


def told(project, model, *pairs):
    """What each call, made one a turn, told the model."""
    model.script = turns(*(call(f"coding__{name}", **args) for name, args in pairs), report("ok"))
    assert project.run().reason == "done"
    return model.requests[-1].results


def write(path):
    return "write_file", {"filePath": str(path), "content": "new"}


def test_every_ceiling_holds_over_an_agents_own_filter(project, model):
    project.configure(agent(tools={"allow": ["coding__bash", "coding__grep", "coding__find"]}))
    project.write("../home/orchestra.json", json.dumps({"tools": {"deny": ["coding__grep"]}}))
    project.orchestra_json(tools={"allow": [{"readOnly": True}]})
    model.script = turns(calls(("coding__bash", {"command": "touch ran"})), report("ok"))
    project.run()
    assert model.requests[0].tools == ["coding__find"]
    assert "not available" in model.requests[-1].results[0]
    assert not (project.root / "ran").exists()


def test_a_server_that_the_ceiling_rules_out_never_starts(project, model):
    attach(project, model, raw_server())
    project.orchestra_json(tools={"deny": ["ext__*"]})
    assert project.run("[]").warnings == ()
    assert not (project.root / "starts").exists()


def test_a_denial_that_matches_no_tool_of_its_server_is_a_warning(project, model):
    attach(project, model, raw_server(), agent(tools={"deny": ["ext__die", "ext__drop"]}))
    project.orchestra_json(tools={"deny": ["ext__no*", "ext__zzz*"]})
    ceiling, own = project.run(job().prompt).warnings
    assert '"ext__zzz*"' in ceiling
    assert '"ext__drop"' in own


def test_allow_paths_opens_those_places_and_no_others(project, model):
    project.write("../my docs/a.txt", "a fact")
    secret = project.write("../my docs too/b.txt", "private")
    (project.root.parent / "my docs/link").symlink_to(secret)
    project.orchestra_json(allowPaths=["../my docs"])
    read, found, written, *refused = told(
        project,
        model,
        ("read_file", {"filePath": "../my docs/a.txt"}),
        ("grep", {"pattern": "fact", "path": "../my docs"}),
        write("../my docs/new.txt"),
        ("read_file", {"filePath": "../my docs/link"}),
        ("read_file", {"filePath": "../my docs too/b.txt"}),
    )
    assert "a fact" in read
    assert "a.txt" in found
    assert "File created" in written
    assert all("outside the project" in result for result in refused)


def test_allow_paths_unprotects_nothing(project, model):
    project.write("conf/servers.json", '{"servers": {"coding": {"type": "in-memory"}}}')
    absent = {"type": "file", "path": "later.json", "optional": True}
    project.configure(mcps=["conf/servers.json", absent])
    project.orchestra_json(allowPaths=[".."])
    protected = [
        "../other/.git/hooks/pre-commit",
        "../other/.aether/settings.json",
        "../home/settings.json",
        "../home/orchestra.json",
        "../state/output/1.txt",
        "conf/servers.json",
        "later.json",
    ]
    *refused, allowed = told(project, model, *map(write, [*protected, "../other/notes.txt"]))
    assert all("is protected" in result for result in refused)
    assert "File created" in allowed
