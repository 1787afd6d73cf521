"""Names and lines that break naive decoding or splitting."""

import os
import sys

import pytest

from support.model_server import calls


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8_is_shown_with_a_replacement(project, use):
    project.write(os.fsdecode(b"odd/a\xff.txt"), "needle\n")
    results = use(
        ("list_files", {"path": "odd"}),
        ("find", {"pattern": "*.txt"}),
        ("grep", {"pattern": "needle", "outputMode": "content"}),
        ("grep", {"pattern": "needle", "outputMode": "filesWithMatches"}),
        ("grep", {"pattern": "needle", "outputMode": "count"}),
        ("bash", {"command": "echo odd/*"}),
    )
    assert [result for result in results if "a\ufffd.txt" not in result] == []


def test_only_a_newline_ends_a_line(project, use):
    line = "a\u2028b\u2029c\x85d\x0ce"
    path = project.write("a.txt", f"{line}\nsecond\n")
    page, found, edited = use(
        ("read_file", {"filePath": "a.txt"}),
        ("grep", {"pattern": "^a", "path": "a.txt", "outputMode": "content"}),
        ("edit_file", {"filePath": "a.txt", "oldString": "second", "newString": "2nd"}),
    )
    assert f"1\t{line}\n" in page
    assert "2\tsecond" in page
    assert found == f"a.txt:1:{line}"
    assert "at line 2" in edited
    assert path.read_bytes() == f"{line}\n2nd\n".encode()


def test_a_lone_surrogate_from_the_model_is_replaced_or_refused(project, use):
    results = use(
        ("write_file", {"filePath": "a.txt", "content": "a\ud83db"}),
        ("edit_file", {"filePath": "a.txt", "oldString": "b", "newString": "\ud83d"}),
        ("bash", {"command": "echo '\ud83d'"}),
        ("grep", {"pattern": "\ud83d"}),
        ("find", {"pattern": "\ud83d"}),
        ("read_file", {"filePath": "\ud83d"}),
    )
    assert (project.root / "a.txt").read_text() == "a\ufffd\ufffd"
    assert [result for result in results if "The tool failed" in result] == []


def test_a_write_without_content_makes_no_empty_file(project, use):
    results = use(calls(("coding__write_file", {"filePath": "a"}), ("coding__write_file", "")))
    assert ["content" in result for result in results] == [True, True]
    assert not (project.root / "a").exists()


def test_git_opens_neither_an_editor_nor_a_pager(use, monkeypatch):
    monkeypatch.setenv("GIT_EDITOR", "sleep 600 #")
    git = "git -c user.name=a -c user.email=a@example.com -c core.pager='sleep 600'"
    commit = f"{git} commit -q --allow-empty"
    command = f"git init -q && {commit} -m first && {commit} --amend && {git} -p log --format=%s"
    [result] = use(("bash", {"command": command, "timeout": 20_000}))
    assert result.startswith("exitCode: 0")
    assert result.endswith("first\n")
