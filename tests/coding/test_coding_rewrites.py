"""No file tool destroys what the child was not shown, or mixes encodings."""

import re

import pytest

from aether_orchestra._util.secrets import HIDDEN
from support.model_server import call, report
from support.project import agent

TOKEN = "Zq7Zq7-a1b2c3d4e5f6g7h8"


def read(**more):
    return "read_file", {"filePath": "a", **more}


def write(content, path="a"):
    return "write_file", {"filePath": path, "content": content}


def edit(old, new, **more):
    return "edit_file", {"filePath": "a", "edits": [{"oldString": old, "newString": new, **more}]}


@pytest.mark.parametrize(
    ("content", "page", "way_on"),
    [
        (b"row\n" * 9000, {}, "read on from offset=3679."),
        (b"1\n2\n3\n", {"offset": 2}, "read on from offset=1."),
        (b"1\n" + b"x" * 3000 + b"\n", {}, "read on from offset=2, column=2001."),
        (b"caf\xe9\n", {}, "not in UTF-8"),
    ],
    ids=["pages", "start", "long line", "latin-1"],
)
def test_a_file_that_was_shown_in_part_is_not_replaced(project, use, content, page, way_on):
    path = project.write("a", content)
    assert way_on in use(read(**page), write("new"))[1]
    assert path.read_bytes() == content


def test_a_page_that_was_cut_to_fit_the_context_window_does_not_count(project, model):
    project.configure(agent(contextWindow=8000))
    path = project.write("a", text := f"{'x' * 99}\n" * 280)
    steps = iter(
        [call("coding__read_file", path="a"), call("coding__write_file", path="a", text="x")]
    )
    model.script = lambda seen: next(steps, report("ok")) if seen.tools else report("A summary.")
    project.run()
    assert "left out to fit" in model.requests[1].results[0]
    assert "no longer has all of a" in model.requests[-1].results[-1]
    assert path.read_text() == text


def test_an_edit_does_not_count_as_seeing_the_rest(project, use):
    path = project.write("a", "1\n2\n")
    use(read(limit=1), edit("1", "one"), write("one\n"))
    assert path.read_text() == "one\n2\n"


def test_following_the_notes_shows_all_of_a_long_line_and_allows_a_rewrite(project, model):
    line = "".join(f"{n}é😀" for n in range(7000))
    path = project.write("a", f"{line}\r\n")

    def script(seen):
        last = seen.results[-1] if seen.turn else "column=1]"
        if more := re.search(r"column=(\d+)\]", last):
            return call("coding__read_file", filePath="a", column=int(more[1]))
        return report("ok") if "File" in last else call("coding__write_file", **write("new")[1])

    model.script = script
    project.run()
    *pages, _ = model.requests[-1].results
    assert "".join(re.search(r"\t(\S*)", page)[1] for page in pages) == line
    assert path.read_text() == "new"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\n", b"\xef\xbb\xbfa\r\nnew\r\nb\r\n"),
        (b"a\r\nb\nc\n", b"a\r\nnew\nb\n"),
        (b"a\nb", b"a\nnew\nb\n"),
    ],
)
def test_a_rewrite_keeps_the_bom_and_line_endings(project, use, before, after):
    path = project.write("a", before)
    use(read(), write("a\nnew\nb\n"))
    assert path.read_bytes() == after


def test_an_edit_keeps_a_file_in_its_encoding(project, use):
    path = project.write("a", "# 表示\nname = 1\n".encode("shift_jis"))
    _, mixed, halved, plain = use(
        read(), edit("1", '"名前"'), edit("\\", "/", replaceAll=True), edit("name", "title")
    )
    assert "would mix two encodings" in mixed
    assert "inside a character" in halved
    assert "File edited" in plain
    assert path.read_bytes().decode("shift_jis") == "# 表示\ntitle = 1\n"


def test_a_secret_survives_edits_around_it_and_its_mask_is_never_written(project, use, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", TOKEN)
    path = project.write("a", f"é={TOKEN}\r\nB={TOKEN}\r\nPORT=80\r\n")
    _, *refused, after, before = use(
        read(),
        write("PORT=81\n"),
        write(f"A={HIDDEN}\n", "copy"),
        edit(f"B={HIDDEN}\n", ""),
        edit("PORT=80", f"C={HIDDEN}"),
        edit("hidden", "x", replaceAll=True),
        edit("a1b2", "x"),
        edit(f"B={HIDDEN}\nPORT=80", f"B={HIDDEN} # old\nPORT=81"),
        edit(f"B={HIDDEN}", f"# B={HIDDEN}"),
    )
    assert not any(result.startswith("File ") for result in refused)
    assert "Zq7" not in "".join(refused)
    assert all(result.startswith("File edited") for result in (after, before))
    assert path.read_bytes().decode() == f"é={TOKEN}\r\n# B={TOKEN} # old\r\nPORT=81\r\n"
    assert not (project.root / "copy").exists()


def test_no_cut_of_a_long_line_shows_a_part_of_a_secret(project, use, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", TOKEN)
    project.write("a", f"{'x' * 1990}{TOKEN}{'y' * 110}rare{'z' * 900}\n")
    results = use(read(), read(column=1995), ("grep", {"pattern": "rare"}))
    assert all(HIDDEN in result and not re.search("Zq7|g7h8", result) for result in results)


@pytest.mark.parametrize(
    ("head", "encoding"),
    [
        ("#!/usr/bin/python\n# -*- coding: latin-1 -*-", "latin-1"),
        ('<?xml version="1.0" encoding="Shift_JIS"?>', "Shift_JIS"),
        ('<html>\n  <meta charset="windows-1252">', "windows-1252"),
        ("名前".encode("iso2022_jp").decode(), "ISO-2022"),
        ('<?xml version="1.0" encoding="UTF-8"?>', None),
        ("# On encoding: why it matters", None),
        ('page = "<meta charset=latin-1>"', None),
    ],
)
def test_an_ascii_file_in_another_encoding_gets_no_utf_8(project, use, head, encoding):
    path = project.write("a", f"{head}\nold\n")
    _, *answers = use(read(), edit("old", "é"), write(f"{head}\nü\n"))
    assert path.read_text() == f"{head}\n{'old' if encoding else 'ü'}\n"
    assert [f"is in {encoding}," in each for each in answers] == [bool(encoding)] * 2


def test_lines_that_end_in_a_bare_cr_keep_it(project, use):
    path = project.write("a", b"1\r2\r")
    use(read(), write("1\n3\n"))
    assert path.read_bytes() == b"1\r3\r"
