import os

import pytest

from support.repository import git


def grep(pattern, **more):
    return "grep", {"pattern": pattern, **more}


def items(result):
    return [line for line in result.split("\n") if not line.startswith("[")]


@pytest.fixture(autouse=True)
def _tree(project):
    project.write("src/a b.py", "one\nneedle\nthree\nfour\n")
    project.write("src/deep/c.txt", "\ufeffNeedle\r\nneedle\r\n")
    project.write("build/d.py", "needle\n")
    project.write(".git/config", "needle\n")
    project.write(".gitignore", "build/\n")
    os.mkfifo(project.root / "src/fifo")


def test_grep_gives_lines_files_or_counts(use):
    lines, files, counts = use(
        grep("^needle$"),
        grep("needle", output_mode="files_with_matches", glob="*.txt"),
        grep("^needle", outputMode="count", caseInsensitive=True, path="src"),
    )
    assert lines == "src/a b.py:2:needle\nsrc/deep/c.txt:2:needle"
    assert files == "src/deep/c.txt"
    assert counts == "src/a b.py:1\nsrc/deep/c.txt:2"


def test_grep_options_narrow_and_widen_the_result(use):
    context, limited, across = use(
        grep("needle", type="py", contextAround=1, contextAfter=2, lineNumbers=False),
        grep("needle", headLimit=1),
        grep(r"N[^\n]*\nneedle", multiline=True, path="src/deep/c.txt"),
    )
    assert context == "src/a b.py-one\nsrc/a b.py:needle\nsrc/a b.py-three\nsrc/a b.py-four"
    assert len(items(limited)) == 1
    assert "the first 1 of 2 matches" in limited
    assert len(items(across)) == 2


def test_a_models_text_and_the_users_rg_settings_never_become_flags(project, use, monkeypatch):
    monkeypatch.setenv("RIPGREP_CONFIG_PATH", str(project.write("rc", "--invert-match\n")))
    project.write("-v", "--version\n")
    project.write("-", "--version\n")
    flag, dash, glob = use(
        grep("--version", path="-v"), grep("--version", path="-"), ("find", {"pattern": "-v"})
    )
    assert flag == "-v:1:--version"
    assert dash == "-:1:--version"
    assert glob == "-v"


def test_searches_that_cannot_run_say_why(project, use):
    project.write("blob", b"\0needle")
    expected = [
        (grep("("), "unclosed group"),
        (grep("a", type="nonsense"), "nonsense"),
        (grep("a\0"), "null byte"),
        (grep("a", path="src/fifo"), "is a pipe"),
        (grep("a", path="gone"), "does not exist"),
        (grep("needle", path="blob"), "binary file matches"),
        (("find", {"pattern": "[a"}), "unclosed character class"),
        (("list_files", {"path": "blob"}), "Not a directory"),
    ]
    for result, (_, part) in zip(use(*(step for step, _ in expected)), expected, strict=True):
        assert part in result


def test_a_flood_of_matches_is_cut_and_says_so(project, use):
    project.write("flood", "x" * 3_000_000 + "\n" + "x\n" * 500_000)
    [result] = use(grep("x", path="flood"))
    assert len(result) < 33_000
    assert "stopped early" in result
    assert "flood:2:x" in result


def test_find_matches_names_and_paths(use):
    everything, named, pathed, below = use(
        ("find", {"pattern": "**/*"}),
        ("find", {"pattern": "*.{py,rs}"}),
        ("find", {"pattern": "./src/**/*.txt"}),
        ("find", {"pattern": "deep/*", "path": "src"}),
    )
    assert items(everything) == [
        ".aether/settings.json",
        ".gitignore",
        "src/a b.py",
        "src/deep/c.txt",
    ]
    assert named == "src/a b.py"
    assert items(pathed) == items(below) == ["src/deep/c.txt"]


def test_list_files_describes_entries_without_following_links(project, use):
    (project.root / "src/link").symlink_to("gone")
    source, plain, hidden = use(
        ("list_files", {"path": "src"}), ("list_files", {}), ("list_files", {"includeHidden": True})
    )
    assert source == "a b.py (22 bytes)\ndeep/\nfifo (pipe)\nlink -> gone"
    assert plain == "build/\nsrc/\n[And 3 hidden; set includeHidden to see them.]"
    assert len(items(hidden)) == 5


def test_a_large_directory_is_counted_whole_and_listed_in_part(project, use):
    for n in range(1200):
        project.write(f"many/{n:04}", "")
    listed, found = use(("list_files", {"path": "many"}), ("find", {"pattern": "many/*"}))
    assert listed.startswith("0000 (0 bytes)")
    assert all("the first 1000 of 1200 files" in result for result in (listed, found))


def find(pattern, **more):
    return "find", {"pattern": pattern, **more}


def test_an_ignored_folder_is_searched_when_named_and_mentioned_when_not(project, use):
    project.write(".venv/.gitignore", "*\n")
    project.write(".venv/lib/e.py", "rare\n")
    by_path, by_glob, in_the_middle, unnamed, absent = use(
        grep("rare", path=".venv"),
        find("build/*.py"),
        grep("rare", glob="**/lib/*.py"),
        grep("rare"),
        grep("nowhere"),
    )
    assert items(by_path) == items(in_the_middle) == [".venv/lib/e.py:1:rare"]
    assert items(by_glob) == ["build/d.py"]
    assert unnamed.startswith("No matches.\n[Files that git ignores match, such as .venv/lib/e.py.")
    assert absent == "No matches."


def test_a_link_is_followed_when_named_and_mentioned_when_not(project, use):
    project.write("shared/guide.md", "rare\n")
    project.write("../private/guide.md", "rare\n")
    (project.root / "src/docs").symlink_to("../shared")
    (project.root / "out").symlink_to("../private")
    (project.root / "LINK.md").symlink_to("shared/guide.md")
    named, met, itself, outside = use(
        find("src/docs/*.md"), grep("rare", path="src"), find("LINK.*"), find("out/*.md")
    )
    assert named == "shared/guide.md"
    assert "src/docs -> shared" in met
    assert "LINK.md -> shared/guide.md" in itself
    assert "outside the project" in outside


def test_brackets_are_first_a_name_and_then_a_glob(project, use):
    page = "app/[user-id]/[[...slug]].tsx"
    project.write(page, "rare\n")
    *named, glob = use(
        find(page),
        find("**/[user-id]/*.tsx"),
        find(f"{project.root}/app/**/[[...slug]].tsx"),
        grep("rare", glob="[[...slug]].tsx", outputMode="filesWithMatches"),
        find("[b-c].txt"),
    )
    assert named == [page] * 4
    assert glob == "src/deep/c.txt"


def test_matches_in_a_long_line_are_shown_with_their_columns(project, use):
    project.write("one.json", f"\ufeffshort\n{'é' * 9000}rare=1{'é' * 9000}rare=2 end\n")
    found, read = use(
        grep("rare"), ("read_file", {"filePath": "one.json", "offset": 2, "column": 36_007})
    )
    first, second = items(found)
    assert first.startswith(f"one.json:2:[from column 17881] {'é' * 60}rare=1é")
    assert first.endswith("é […]")
    assert second.endswith("érare=2 end")
    assert read.startswith("2\trare=2 end")


def test_all_of_a_named_ignored_folder_is_searched(project, use):
    git(project.root, "init", "-q")
    project.write(".gitignore", "node_modules\ndist\n")
    for name in ("node_modules/p/README", "node_modules/p/dist/i.js", "src/dist/j.js"):
        project.write(name, "rare\n")
    whole, tracked, folder = use(
        grep("rare", path="node_modules/p"), grep("rare", path="src"), find("deep")
    )
    assert whole == "node_modules/p/README:1:rare\nnode_modules/p/dist/i.js:1:rare"
    assert tracked.startswith("No matches.\n[Files that git ignores match, such as src/dist/j.js.")
    assert folder == "No files.\n[Folders: src/deep]"


def test_a_pattern_that_matches_only_as_text_is_taken_so(project, use):
    project.write("f.py", "call(x)\nrow[0]\nrow0\n")
    closed, unclosed, both = use(grep("call(x)", glob="*.py,*.rs"), grep("call("), grep("row[0]"))
    assert closed == unclosed == "f.py:1:call(x)\n[The pattern matches only as plain text.]"
    assert both == "f.py:3:row0"
