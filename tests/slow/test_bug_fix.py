"""A twenty-turn bug fix in a published package, played through the tools.

In toolz 1.2.0, `tail(0, [1, 2])` gives the whole list. A model wrote these turns, and they keep
the argument forms that models bring from other products. Run with `-s` to read the transcript.
"""

import os
import shutil
import sys
from importlib.metadata import distribution
from pathlib import Path

from aether_orchestra import Job, Succeeded, ToolEnded, open_orchestra
from support.model_server import call, report, turns
from support.repository import commit_all, git

SOURCE, TESTS = "toolz/itertoolz.py", "toolz/tests/test_itertoolz.py"
REPRODUCE = 'python -c "from toolz import tail; print(tail(0, [1, 2]), tail(0, iter([1, 2])))"'
PYTEST = "python -m pytest -q -p no:cacheprovider"
NEW_TEST = """def test_tail_of_nothing():
    assert tail(0, [1, 2]) == []
    assert tail(0, 'AB') == ''
    assert tail(0, iter([1, 2])) == ()
    assert tail(0, {'a': 1}) == ()


def test_drop():"""

# Each turn's tool, its arguments, and what the next turn took from its answer.
TURNS = [
    ("list_files", {"path": "."}, "toolz/"),
    ("git", {"command": "git status --short --branch"}, "## main"),
    ("find", {"pattern": "**/*itertoolz*"}, TESTS),
    ("grep", {"pattern": r"def tail\b", "include": "*.py", "-n": True}, f"{SOURCE}:325:"),
    ("read_file", {"path": SOURCE, "start_line": 305, "end_line": 355}, "return seq[-n:]"),
    ("bash", {"cmd": REPRODUCE}, "[1, 2] ()"),
    ("grep", {"pattern": r"\btail\(", "path": "toolz", "-C": 1}, "return tail(1, seq)[0]"),
    ("grep", {"pattern": r"\[-\w+:\]", "glob": "toolz/*.py", "output_mode": "count"}, SOURCE),
    ("git", {"command": f"blame -L 335,338 {SOURCE}"}, "336)         return seq[-n:]"),
    ("grep", {"query": "^def test_(tail|drop)", "path": TESTS, "-A": 8}, "def test_drop():"),
    ("read_file", {"file_path": TESTS, "offset": 0, "limit": 30}, "tail"),
    ("edit_file", {"path": TESTS, "old_str": "def test_drop():", "new_str": NEW_TEST}, "edited"),
    ("bash", {"command": f"{PYTEST} {TESTS} -k tail 2>&1 | tail -20"}, "1 failed, 1 passed"),
    (
        "edit_file",
        {
            "filePath": SOURCE,
            "edits": {
                "oldString": "    try:\n        return seq[-n:]\n",
                "newString": "    try:\n        return seq[-n:] if n else seq[:0]\n",
            },
        },
        "at line 336",
    ),
    ("bash", {"command": ["bash", "-lc", REPRODUCE]}, "[] ()"),
    (
        "edit_file",
        {
            "file_path": SOURCE,
            "edits": '[{"oldText": "    [40, 50]\\n\\n    See Also:\\n        drop\\n", "newText":'
            ' "    [40, 50]\\n    >>> tail(0, [10, 20])\\n    []\\n\\n    See Also:\\n'
            '        drop\\n"}]',
        },
        "1 replacement",
    ),
    (
        "bash",
        {"command": f"{PYTEST} --doctest-modules {SOURCE} {TESTS}", "run_in_background": True},
        "bash-1",
    ),
    ("read_background_bash", {"id": "bash-1", "wait": 120_000}, "status: completed"),
    ("git", {"command": "diff"}, "+        return seq[-n:] if n else seq[:0]"),
    ("git", {"command": "status --short"}, f" M {SOURCE}\n M {TESTS}\n"),
]


async def test_no_call_of_a_real_fix_is_refused(project, model, monkeypatch):
    package = distribution("toolz")
    assert package.version == "1.2.0"
    clutter = shutil.ignore_patterns("__pycache__")
    shutil.copytree(package.locate_file("toolz"), project.root / "toolz", ignore=clutter)
    project.write(".gitignore", "__pycache__/\n")
    commit_all(project.root)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    claims = [{"path": path, "relation": "modified"} for path in (SOURCE, TESTS)]
    model.script = turns(
        *(call(f"coding__{name}", **arguments) for name, arguments, _ in TURNS),
        report("tail(0, seq) is now empty for sequences too.", artifacts=claims),
    )
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start([Job("worker", "tail(0, [1, 2]) should be empty. Fix it.")])
        async with batch.watch() as events:
            answers = [event async for event in events if isinstance(event, ToolEnded)]
        [outcome] = await batch.wait()
    for answer in answers:
        print(f"\n>>> {answer.name} {answer.arguments}\n{answer.text}")

    assert len(answers) == 20
    assert [answer.text for answer in answers if answer.is_error] == []
    for (*_, used), result in zip(TURNS, model.requests[-1].results, strict=True):
        assert used in result
    assert isinstance(outcome, Succeeded)
    assert outcome.evidence.files_changed == (SOURCE, TESTS)
    assert git(project.root, "diff", "--shortstat").endswith("10 insertions(+), 1 deletion(-)")
