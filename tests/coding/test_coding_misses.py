"""A call that can mean one thing is taken, and one that misses is told where to look."""

import base64
import json

import pytest

from aether_orchestra._tools.coding.nearest import nearest_text
from support.model_server import call, report, turns
from support.project import agent

EDIT = {"oldString": "one", "newString": "two"}
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)


@pytest.mark.parametrize(
    "step",
    [
        ("edit_file", {"path": "a", "edits": json.dumps([EDIT])}),
        ("edit_file", {"filePath": "a", "edits": json.dumps(EDIT)}),
        ("edit_file", {"file": "a", "edits": {"oldText": "one", "newText": "two"}}),
        ("edit_file", {"path": "a", "filePath": "a", "old_str": "one", "new_str": "two"}),
        ("write_file", {"file_name": "a", "contents": "two"}),
        (
            "bash",
            {"command": ["bash", "-lc", "true; printf two > ../a # it"], "workdir": ".aether"},
        ),
        ("bash", {"cmd": "printf two > a", "timeout_ms": "60000"}),
    ],
)
def test_arguments_in_another_products_form_are_taken(project, use, step):
    path = project.write("a", "one")
    use(("read_file", {"path": "a"}), step)
    assert path.read_text() == "two"


def test_near_forms_of_reads_are_taken_and_two_meanings_are_not(project, use):
    project.write("a.txt", "one\nTwo\nthree\n")
    lines, found, both = use(
        ("read_file", {"path": "a.txt", "start_line": 2, "end_line": 2}),
        ("grep", {"query": "two", "-i": True, "-A": 1, "path": "*.txt"}),
        ("read_file", {"filePath": "a.txt", "path": "b.txt"}),
    )
    assert lines.startswith("2\tTwo\n[")
    assert found == "a.txt:2:Two\na.txt-3-three"
    assert "path (beside filePath): is not an argument" in both


@pytest.mark.parametrize(
    ("text", "old", "said"),
    [
        (
            "x\npay 10\u00a0EUR now",
            "10 EUR",
            'U+00A0 NO-BREAK SPACE) after "10", where oldString has a space',
        ),
        (
            "if x:\n\tgo()\n",
            "if x:\n    go()",
            "Line 2 has a tab at the start, where oldString has 4 spaces",
        ),
        (
            "first = 1 \nsecond = 2",
            "first = 1\nsecond",
            'Line 1 has a space after "first = 1", where oldString has nothing',
        ),
        ("a\nsay(\u201chi\u201d)", 'say("hi")', "U+201C LEFT DOUBLE QUOTATION MARK"),
        (
            "pass\n    return total(items, tax)\n",
            "return total(item, tax)",
            'Line 2 has "s" after "return total(item"',
        ),
        (
            "if x:\n        go()",
            "if x:\n    go()",
            "has 8 spaces at the start, where oldString has 4",
        ),
        ("x = 1\n\nreturn x + 1", "x = 1\nreturn x + 1", "Line 2 has nothing at the start"),
        ("def f():\n    return 1\n", "    1\tdef f():", 'oldString has "    1\t"'),
    ],
)
def test_a_failed_edit_names_the_nearest_text_and_the_difference(text, old, said):
    assert said in nearest_text(text, old)


def test_a_failed_edit_says_what_it_can(project, use):
    project.write("a", "limit = compute(10)\n")
    pairs = [
        ("limit = 5", "limit = compute(10)"),
        ("limit = compute(1)", "x"),
        ("zebra crossing", "x"),
    ]
    edits = [("edit_file", {"path": "a", "old": old, "new": new}) for old, new in pairs]
    _, made, near, far = use(("read_file", {"path": "a"}), *edits)
    assert "newString is at line 1" in made
    assert "The nearest text is:\n1\tlimit = compute(10)\n" in near
    assert "Read the file again" in far
    same = ("edit_file", {"path": "a", "old": "10", "new": "10"})
    assert "change nothing" in use(("read_file", {"path": "a"}), same)[1]


def test_a_missing_file_gets_the_nearest_name(project, use):
    for name in ("Shot 9.41\u202fAM.txt", "src/core/parser.py", "src/view.tsx"):
        project.write(name, "")
    expected = {
        "Shot 9.41 AM.txt": 'BREAK SPACE) after "Shot 9.41", where yours has a space.',
        "parser.py": "Did you mean src/core/parser.py?",
        "src/core/parsre.py": "Did you mean src/core/parser.py?",
        "src/view.js": "Did you mean src/view.tsx?",
        "zebra.md": "zebra.md does not exist.",
    }
    *results, folder = use(
        *(("read_file", {"path": name}) for name in expected), ("list_files", {"path": "core"})
    )
    for result, end in zip(results, expected.values(), strict=True):
        assert result.endswith(end)
    assert "Did you mean src/core?" in folder


def test_a_name_is_found_however_its_accents_are_stored(project, use):
    path = project.write("e\u0301.txt", "one")
    use(
        ("read_file", {"path": "\u00e9.txt"}),
        ("write_file", {"path": "\u00e9.txt", "content": "two"}),
    )
    assert path.read_text() == "two"


def test_an_image_is_shown_unless_it_would_fail_the_request(project, model):
    project.configure(agent(model="anthropic:x"))
    images = {"ok": PNG, "cut": PNG[:40], "tall": PNG[:20] + b"\0\0\x7f\0" + PNG[24:]}
    for name, data in images.items():
        project.write(name, data)
    model.script = turns(*(call("coding__read_file", path=name) for name in images), report("ok"))
    project.run()
    sent = json.dumps(model.requests[-1].body)
    assert sent.count("image/png") == 1
    assert base64.b64encode(PNG).decode() in sent
    assert "damaged or unfinished" in sent
    assert "32,512 pixels" in sent


def test_a_search_that_misses_by_its_form_is_taken_or_explained(project, use):
    project.write("{{name}}/README.md", "one\r\ntwo\r\nthree\r\n")
    braces, lines, case, none, plain = use(
        ("find", {"pattern": "**/{{name}}/*.md"}),
        ("grep", {"pattern": r"one.*\ntw.*"}),
        ("find", {"pattern": "readme.*"}),
        ("grep", {"pattern": "one", "glob": "*.rst"}),
        ("grep", {"pattern": "four", "glob": "*.md"}),
    )
    assert braces == "{{name}}/README.md"
    assert lines == "{{name}}/README.md:1:one\n{{name}}/README.md:2:two"
    assert "another case match, such as {{name}}/README.md" in case
    assert "No file that was searched has such a name" in none
    assert plain == "No matches."


def test_an_edit_that_copied_line_numbers_is_told_so(project, use):
    project.write("a", "one\ntwo\n")
    edit = {"path": "a", "oldString": "1\tone\n2\ttwo", "newString": "three"}
    assert "Leave out the line numbers" in use(("read_file", {"path": "a"}), ("edit_file", edit))[1]
