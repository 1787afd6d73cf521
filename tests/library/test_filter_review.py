import pytest

from aether_orchestra import check
from aether_orchestra._settings.filter_review import CODING_TOOLS
from aether_orchestra._settings.filters import HINTS
from support.project import agent
from support.repository import commit_all


def said(project):
    return [str(problem) for problem in check(project.root)]


@pytest.mark.parametrize(
    ("tools", "told"),
    [
        ({"deny": ["coding__write_file"]}, "is denied coding__write_file but keeps coding__edit"),
        ({"deny": ["coding__w*"]}, "is denied coding__write_file but keeps coding__edit"),
        ({"allow": ["github__*"]}, 'tools.allow has "github__*", which matches no tool'),
        ({"deny": ["github__push"]}, 'tools.deny has "github__push", which matches no tool'),
        ({"allow": ["coding__ast_grep"]}, "matches no tool"),
        ({"deny": [{"destructive": False}]}, '{"destructive": false}, which matches no tool'),
        ({"allow": ["coding__bash"], "deny": [{"openWorld": True}]}, "has no tools"),
        ({"allow": ["coding__reed_file"]}, 'did you mean "coding__read_file"?'),
        ({"deny": [{"destructive": True}]}, None),
        ({"allow": ["coding__read_file", "coding__edit_file"]}, None),
        ({"deny": ["*"]}, None),
    ],
)
def test_check_reviews_an_agents_filter(project, tools, told):
    project.configure(agent(tools=tools))
    found = said(project)
    assert len(found) == bool(told)
    assert all(line.startswith("warning: ") and told in line for line in found)


def test_check_reviews_the_ceiling(project):
    project.orchestra_json(tools={"deny": ["coding__write_file", "github__*"]})
    gap, idle = said(project)
    assert gap.startswith("warning: agent 'worker': is denied coding__write_file")
    assert idle.startswith('warning: orchestra.json: tools.deny has "github__*"')


def test_check_names_a_missing_key(project):
    project.configure(agent(model="gemini:g"))
    [line] = said(project)
    assert line.startswith("warning: ")
    assert "GEMINI_API_KEY" in line


@pytest.mark.usefixtures("language_server_on_path")
def test_the_table_of_coding_tools_is_what_the_server_has(project, model, monkeypatch):
    monkeypatch.setenv("BRAVE_SEARCH_API_KEY", "unused")
    commit_all(project.root)
    for hint, value in ((hint, value) for hint in HINTS for value in (True, False)):
        project.configure(agent(tools={"allow": [{hint: value}]}))
        project.run()
        expected = {name for name, hints in CODING_TOOLS.items() if hints.get(hint) is value}
        assert set(model.requests[-1].tools) == expected
