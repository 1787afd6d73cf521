"""The skills server, and the coding server's rules, which are files of the same form."""

import os

import pytest

from support.model_server import call, report, turns

LIST = call("skills__list_skills")


def get(name, path=None):
    return call("skills__get_skills", requests=[{"name": name, "path": path}])


def read(path):
    return call("coding__read_file", filePath=path)


@pytest.fixture
def told(project, model):
    """What each call told a child, and then the child's warnings."""

    def run(*steps, skills=("--dir", "my skills"), coding=("--rules-dir", "my skills")):
        entries = {"skills": skills, "coding": coding}
        servers = {name: {"type": "in-memory", "args": args} for name, args in entries.items()}
        project.configure(mcps=[{"type": "inline", "servers": servers}])
        model.script = turns(*steps, report("ok"))
        outcome = project.run()
        assert outcome.reason == "done", outcome
        return *model.requests[-1].results, outcome.warnings

    return run


def page(head, body="Body."):
    return f"---\n{head}\n---\n{body}\n"


def test_skills_are_listed_in_order_and_the_last_folder_wins(project, told):
    project.write("a/zip/SKILL.md", page("description: Old"))
    project.write("b/other.md", page("name: zip\ndescription: New\ntags: [x, y]"))
    project.write("a/bare/SKILL.md", "# Its title\nText")
    project.write("a/README.md", "No skill.")
    project.write("a/mine.md", page("description: x\nagent-invocable: false"))
    project.write("a/ours.md", page("description: x\ndisable-model-invocation: True"))
    args = ["--dir", "a", "--dir", "gone", "--dir", "b", "--notes-dir", "notes"]
    listed, hidden, near, warnings = told(LIST, get("mine"), get("zipp"), skills=args)
    assert listed == (
        "skills:\n- name: bare\n  description: Its title\n"
        "- name: zip\n  description: New\n  tags:\n  - x\n  - y"
    )
    assert "no such skill" in hidden
    assert "did you mean" in near
    assert warnings == ()


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\ufeff---\r\ndescription: 日本語\r\n---\r\nBody.\r\n", "description: 日本語"),
        ("\n--- \ndescription: >\n  One\n  two\n...\nBody.", "description: One two"),
        (page("description: Use when: a\n  b\ntags: x, y"), "Use when: a b\n  tags:\n  - x\n  - y"),
        (page("# note\ndescription: no\nargument-hint: [a] [b]"), "description: no"),
        (page('description: "Say "hi""\ntags:\n- 1.0'), 'Say "hi"\n  tags:\n  - 1.0'),
        (page("description:\t`x` & @y"), ": `x` & @y"),
        ("---\n---\nBody.", "description: Body."),
    ],
)
def test_front_matter_as_people_write_it(project, told, text, shown):
    project.write("my skills/s/SKILL.md", text)
    listed, loaded, warnings = told(LIST, get("s"))
    assert shown in listed
    assert (loaded, warnings) == ("name: s\npath: SKILL.md\ncontent:\nBody.", ())


def test_a_broken_skill_costs_only_itself(project, told):
    project.write("my skills/good.md", page("description: Fine"))
    project.write("my skills/a.md", "---\ndescription: x\n")
    project.write("my skills/b.md", page("agent-invocable: nope"))
    project.write("my skills/c.md", b"---\ndescription: \xe9\n---\n")
    project.write("my skills/d.md", "x" * (2**20 + 1))
    os.mkfifo(project.root / "my skills/e.md")
    listed, warnings = told(LIST)
    assert listed == "skills:\n- name: good\n  description: Fine"
    causes = ["no closing", "true or false", "UTF-8", "1 MiB", "regular file"]
    assert all(cause in warning for cause, warning in zip(causes, warnings, strict=True))


def test_paths_stay_inside_a_skill_that_is_itself_a_link(project, told):
    secret = project.write("shared/secret.txt", "private")
    folder = project.write("shared/s/SKILL.md", page("description: x")).parent
    project.write("shared/s/docs/a b.txt", "inside")
    (folder / "out").symlink_to(secret)
    (folder / "up").symlink_to("..")
    (folder / "loop").symlink_to("loop")
    project.write("my skills/flat.md", page("description: x"))
    (project.root / "my skills/s").symlink_to(folder)
    (project.root / "my skills/t").mkdir()
    (project.root / "my skills/t/SKILL.md").symlink_to(secret)
    paths = ["../secret.txt", str(secret), "out", "up/secret.txt", "loop/../out", "a\0", "docs"]
    main, inner, *refused, warnings = told(
        get("s"),
        get("s", "docs/a b.txt"),
        *(get("s", path) for path in paths),
        get("flat", "s/SKILL.md"),
        get("t"),
    )
    assert "availableFiles:\n- docs/a b.txt\ncontent:" in main
    assert inner.endswith("inside")
    assert all("error:" in text and "content:" not in text for text in refused)
    assert "link out of its folder" in warnings[0]


def test_commands_run_in_the_skills_folder_and_only_in_markdown(project, told):
    project.write("my skills/s/SKILL.md", page("description: x", "Got !`cat data`."))
    project.write("my skills/s/data", "it !`echo no`\n")
    both = call("skills__get_skills", requests=[{"name": "s"}, {"name": "s", "path": "data"}])
    loaded, _ = told(both)
    assert "Got it !`echo no`.\n\n---\nname: s\npath: data\ncontent:\nit !`echo no`" in loaded


def test_file_tools_cannot_write_a_skill(project, told):
    project.write("shared/s/SKILL.md", page("description: x"))
    (project.root / "My Skills").mkdir()
    (project.root / "My Skills/s").symlink_to("../shared/s")
    paths = ["My Skills/n.md", "My Skills/n/SKILL.md", "shared/s/run.sh", "My Skills/n/notes.txt"]
    steps = [call("coding__write_file", filePath=path, content="x") for path in paths]
    *results, _ = told(*steps, skills=["--dir", "My Skills"])
    assert ["is protected" in result for result in results] == [True, True, True, False]


@pytest.mark.parametrize(
    "head",
    [
        'triggers:\n  read: ["**/*.ts"]',
        "triggers:\n  read:\n    - **/*.ts",
        "globs: *.py, *.{js,ts}",
        "globs: [*.py, *.ts]",
        "paths:\n  - **/*.ts\n  - '*.py'",
        "paths: ['./src/**', '!**/*.txt']",
    ],
)
def test_a_rule_comes_once_with_a_file_that_it_matches(project, told, head):
    project.write("my skills/r.md", page(head, "No !`touch ran`."))
    project.write("src/a.txt", "text")
    project.write("src/deep/b.ts", "code")
    other, first, again, _ = told(read("src/a.txt"), read("src/deep/b.ts"), read("src/deep/b.ts"))
    assert first.endswith("code\n\n<system-reminder>\nNo !`touch ran`.\n</system-reminder>")
    assert other.endswith("text")
    assert again.endswith("code")


def test_rules_under_a_root_dir(project, told):
    project.write("rules/a/SKILL.md", page("paths: app/lib/*.py", "From the project"))
    project.write("more/b.md", page("paths: lib/*.py\nagent-invocable: false", "From the root"))
    project.write("more/c.md", page("paths: '{1..99999}.py'"))
    project.write("app/lib/x.py", "")
    args = ["--root-dir", "app", "--rules-dir", "rules", "--rules-dir", "more"]
    result, [warning] = told(read("lib/x.py"), coding=args)
    assert "From the project" in result
    assert "From the root" in result
    assert "c.md is left out" in warning
