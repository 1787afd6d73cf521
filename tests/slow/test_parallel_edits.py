"""Many children in one repository at once."""

import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import trio
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from aether_orchestra import Job, batch_result, open_orchestra
from support.model_server import ModelServer, report
from support.project import Project
from support.repository import commit_all, files, git, git_state, leftovers, run_the_prompt, shell

SOURCE = Path(__file__).parents[2]
TEXT = "src/aether_orchestra/_util/text.py"


def clone(root):
    """This project's own repository; from a source archive, one made of its files."""
    if (SOURCE / ".git").exists():
        git(SOURCE, "clone", "-q", SOURCE, root)
    else:
        for name in ("src", "docs"):
            shutil.copytree(SOURCE / name, root / name)
        for name in ("README.md", "LICENSE", ".gitignore"):
            shutil.copy(SOURCE / name, root)
        commit_all(root)


async def test_eight_children_edit_a_real_repository_at_once(project, model, tmp_path):
    root = tmp_path / "clone"
    clone(root)
    project = Project(root, model.url)
    project.write("docs/index.md", (root / "docs/index.md").read_text() + "Staged.\n")
    git(root, "add", "docs/index.md")
    project.write("README.md", (root / "README.md").read_text() + "Unstaged.\n")
    test = "from text import camel\ndef test_camel(): assert camel('a_b') == 'aB'\n"
    project.write("draft/test_text.py", test)
    pytest = f"{shlex.quote(sys.executable)} -B -m pytest -q -c {os.devnull} -p no:cacheprovider"
    project.orchestra_json(
        agents={"worker": {"isolation": "worktree", "check": "tests"}},
        checks={"tests": f"cp {TEXT} draft && {pytest} draft; s=$?; rm draft/text.py; exit $s"},
    )
    edits = {
        "append": "echo More. >> docs/index.md",
        "rename": "git mv docs/tutorial.md docs/start.md",
        "binary": r"printf '\0\1\2' > logo.bin; chmod +x logo.bin; ln -s logo.bin logo",
        "delete": "rm LICENSE",
        "liar": "echo '# A note.' >> draft/test_text.py",
        "breaker": f"echo 'camel = str.upper' >> {TEXT}",
        "left": "perl -pi -e s/^Unstaged/Left/ README.md",
        "right": "perl -pi -e s/^Unstaged/Right/ README.md",
    }
    # Nobody edits until all eight have their worktrees.
    meet = f"(cd {tmp_path}; touch $$.here; until [ $(ls *.here | wc -l) = 8 ]; do sleep .1; done)"

    def script(seen):
        if seen.turn == 0:
            return run_the_prompt(seen)
        lie = [{"path": "docs/live-table.svg", "relation": "modified"}]
        return report("All tests pass.", artifacts=lie if edits["liar"] in seen.prompt else [])

    model.script = script
    before = files(root), git_state(root)
    async with open_orchestra(root) as orchestra:
        batch = await orchestra.start(Job("worker", f"{meet}; {edit}") for edit in edits.values())
        await batch.wait()
        items = dict(zip(edits, batch_result(batch)["results"], strict=True))
        assert (files(root), git_state(root), leftovers(root)) == (*before, [])

        def having(pick):
            return {name: value for name, item in items.items() if (value := pick(item))}

        assert having(lambda i: i["reason"] != "done" and i["reason"]) == {
            "liar": "unsupported_claim",
            "breaker": "check_failed",
        }
        claims = having(lambda i: [claim["path"] for claim in i["evidence"]["unsupportedClaims"]])
        assert claims == {"liar": ["docs/live-table.svg"]}
        assert having(lambda i: i["changes"]["conflictsWith"]) == {
            "left": [items["right"]["childId"]],
            "right": [items["left"]["childId"]],
        }
        expected = shutil.copytree(root, tmp_path / "expected", symlinks=True)
        for name in list(edits)[:7]:
            result = await orchestra.apply(items[name]["childId"])
            assert (result.applied, list(result.files)) == (True, items[name]["changes"]["files"])
            await trio.run_process(["bash", "-c", edits[name]], cwd=expected)
        assert (await orchestra.apply(items["right"]["childId"])).conflicts == ("README.md",)
    assert (files(root), git_state(root)) == (files(expected), before[1])


# Child N touches only what has its number in the name, and its own lines of the shared file.
EDITS = [
    "echo more >> dir/{n}.txt",
    "rm -f dir/{n}.txt",
    "mkdir -p new/deep; mv dir/{n}.txt new/deep/{n}.txt",
    "chmod +x dir/{n}.txt",
    r"printf '\0{n}\r\n' > {n}.bin",
    "ln -s dir/{n}.txt {n}.link",
    "perl -pi -e 's/^{n}5$/one\\ntwo/' shared.txt",
    "perl -ni -e 'print unless /^{n}4$/' shared.txt",
]
CHILD = st.lists(st.sampled_from(EDITS), min_size=2, max_size=4, unique=True)


@settings(max_examples=6, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
@given(
    st.tuples(*[CHILD] * 4),
    st.lists(st.permutations(range(4)), min_size=3, max_size=3, unique_by=tuple),
)
def test_disjoint_changes_give_one_tree_in_any_order(children, orders):
    commands = ["; ".join(edits).format(n=n) for n, edits in enumerate(children, 1)]

    async def main(root, expected):
        await trio.run_process(["bash", "-c", "; ".join([*commands, "true"])], cwd=expected)
        async with open_orchestra(root) as orchestra:
            outcomes = await orchestra.run(map(shell, commands))
            assert not any(outcome.changes.conflicts_with for outcome in outcomes)
            for order in orders:
                for index in order:
                    assert (await orchestra.apply(outcomes[index].child_id)).applied
                # git has no empty folders.
                assert contents(root) == contents(expected)
                git(root, "reset", "-q", "--hard")
                git(root, "clean", "-qfd")

    def contents(root):
        return {name: value for name, value in files(root).items() if value}

    with ModelServer(run_the_prompt) as model, tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder, "project"), model.url)
        project.write("shared.txt", "".join(f"{n}\n" for n in range(10, 50)))
        for n in range(1, 5):
            project.write(f"dir/{n}.txt", f"file {n}\n" * 10)
        expected = shutil.copytree(project.root, Path(folder, "expected"))
        commit_all(project.root)
        trio.run(main, project.root, expected)
