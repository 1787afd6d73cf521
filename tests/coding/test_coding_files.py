import os
import re

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from aether_orchestra import Job, run_sync
from aether_orchestra._tools.coding.edits import Edit, apply_edits
from aether_orchestra._util.secrets import Secrets
from support.model_server import call, calls, report


def read(path, **more):
    return "read_file", {"filePath": path, **more}


def write(path, content):
    return "write_file", {"filePath": path, "content": content}


def edit(path, *pairs, **more):
    edits = [{"oldString": old, "newString": new, **more} for old, new in pairs]
    return "edit_file", {"filePath": path, "edits": edits}


@pytest.mark.parametrize("saved", ["día\n二\n", "\ufeffdía\r\n二\r\n", "día\n二"])
def test_a_file_reads_the_same_however_it_was_saved(project, use, saved):
    project.write("my notes.txt", saved)
    assert use(read("my notes.txt")) == ["1\tdía\n2\t二"]


def test_pages_cover_a_long_file_exactly_once(project, model):
    lines = [f"line {n} " + "é" * (n % 90) for n in range(1500)]
    project.write("long.txt", "\n".join(lines) + "\n")

    def script(seen):
        more = re.search(r"offset=(\d+)", seen.results[-1] if seen.turn else "offset=1")
        if not more:
            return report("done")
        return call("coding__read_file", filePath="long.txt", offset=int(more[1]))

    model.script = script
    project.run()
    pages = model.requests[-1].results
    assert all(" of 1500." in page and len(page.encode()) < 32_200 for page in pages)
    shown = re.findall(r"^ *(\d+)\t(.*)$", "\n".join(pages), re.MULTILINE)
    assert shown == [(str(n), line) for n, line in enumerate(lines, 1)]


def test_offset_and_limit_pick_lines(project, use):
    project.write("a", "1\n2\n3\n")
    project.write("empty", "")
    middle, past, zero, empty = use(
        read("a", offset=2, limit=1), read("a", offset=4), read("a", offset=0), read("empty")
    )
    assert middle == "2\t2\n[Lines 2-2 of 3. For more, use offset=3.]"
    assert "the file has 3 lines" in past
    assert zero.startswith("1\t1")
    assert empty == "[The file is empty.]"


def test_what_is_not_ordinary_text_gets_a_clear_answer(project, use):
    os.mkfifo(project.root / "fifo")
    (project.root / "loop").symlink_to("loop")
    project.write("binary", b"\x89PNG\0\0")
    project.write("latin", b"caf\xe9\n")
    project.write("wide", "x" + "é" * 3_000_000 + "\nnext\n")
    os.truncate(project.write("huge", "text\n" * 10_000), 2**36)
    expected = {
        "fifo": "is a pipe",
        ".": "is a directory",
        "missing": "does not exist",
        "latin/below": "Not a directory",
        "loop": "symbolic links",
        "nul\0": "not a valid path",
        "n" * 300: "too long",
        "binary": "is binary",
        "latin": "not UTF-8",
        "wide": "é [cut, of 6000002 bytes; go on with offset=1, column=2000]\n2\tnext",
        "huge": "Only the first 256 MB",
    }
    for result, part in zip(use(*map(read, expected)), expected.values(), strict=True):
        assert part in result
    results = use(write("fifo", "x"), edit("fifo", ("a", "b")), read("huge"), edit("huge", "ab"))
    assert "is a pipe" in results[0]
    assert "is a pipe" in results[1]
    assert "too large" in results[3]


def test_a_child_knows_the_files_that_it_wrote(project, use):
    first, *_ = use(write("a/b/é.txt", "é"), edit("a/b/é.txt", "éx"), write("a/b/é.txt", "last"))
    assert first == "File created: a/b/é.txt, 2 bytes."
    assert [p.read_text() for p in (project.root / "a/b").iterdir()] == ["last"]


def test_an_unread_file_is_not_changed(project, use):
    path = project.write("a", "old")
    for result in use(write("a", "new"), edit("a", ("old", "new"))):
        assert "Call read_file first" in result
    assert path.read_text() == "old"


@pytest.mark.parametrize("padding", ["", f"{'#' * 1000}\n" * 70], ids=["small", "large"])
def test_a_stale_overwrite_is_refused_until_the_file_is_read_again(project, use, padding):
    path = project.write("a", "x=1\ny=1\n" + padding)
    kept = []
    results = use(
        read("a"),
        lambda: path.write_text("x=2\ny=1\n" + padding),
        write("a", "mine"),
        edit("a", ("y=1", "y=2")),
        write("a", "mine"),
        lambda: kept.append(path.read_text()),
        *(read("a", offset=offset) for offset in (1, 30, 60)),
        write("a", "mine"),
    )
    assert "has changed since you read it" in results[1]
    assert "has changed since you read it" in results[3]
    assert kept == ["x=2\ny=2\n" + padding]
    assert path.read_text() == "mine"


def test_edits_apply_all_or_not_at_all(project, use):
    path = project.write("a", "aaa\nb\nb\nc\n")
    _, ambiguous, self_overlap, missing, overlap, empty, blank = use(
        read("a"),
        edit("a", "cC", "bB"),
        edit("a", ("aa", "x")),
        edit("a", "cC", "Cd"),
        edit("a", ("b\nc", "x"), "cC"),
        edit("a"),
        edit("a", ("", "x")),
    )
    assert "edits[1]: oldString matches more than once (lines 2, 3)" in ambiguous
    assert "more than once" in self_overlap
    assert "edits[1]: oldString is not in the file" in missing
    assert "edits[0] and edits[1] overlap" in overlap
    assert "at least 1 item" in empty
    assert "edits[0].oldString" in blank
    assert path.read_text() == "aaa\nb\nb\nc\n"
    _, done = use(read("a"), edit("a", "bc", "cb", replaceAll=True))
    assert done == "File edited: a, 3 replacements, at lines 2, 3, 4."
    assert path.read_text() == "aaa\nc\nc\nb\n"


def test_the_older_edit_form_and_snake_case_work(project, use):
    path = project.write("a", "x x y")
    use(
        ("read_file", {"file_path": "a", "limit": None}),
        ("edit_file", {"filePath": "a", "oldString": "y", "newString": "z"}),
        ("edit_file", {"file_path": "a", "old_string": "x", "new_string": "", "replace_all": True}),
    )
    assert path.read_text() == "  z"


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\nc\n", "a\nb", "a\nB", b"\xef\xbb\xbfa\r\nB\r\nc\n"),
        (b"a\r\nb\nc\rd\r\n", "a\nb\nc", "a\nb\nC", b"a\r\nb\nC\rd\r\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"a\nb\n", "a\r\nb", "b\r\na", b"b\na\n"),
        (b"caf\xe9 x\n", "x", "y", b"caf\xe9 y\n"),
    ],
)
def test_an_edit_keeps_the_bytes_around_it(project, use, before, old, new, after):
    path = project.write("a", before)
    use(read("a"), edit("a", (old, new)))
    assert path.read_bytes() == after


TEXT = st.text("abéè\n", max_size=12)


@given(TEXT, TEXT.filter(bool), TEXT, TEXT, st.sampled_from(["\n", "\r\n"]))
def test_an_edit_is_str_replace_in_the_files_own_endings(head, old, tail, new, ending):
    text = head + old + tail
    assume("\n" in text)
    change = Edit(old_string=old, new_string=new, replace_all=True)
    data, lines = apply_edits(text.replace("\n", ending).encode(), [change], Secrets())
    assert data.decode() == text.replace(old, new).replace("\n", ending)
    assert len(lines) == text.count(old)


def test_editing_through_a_symlink_keeps_the_link_and_the_mode(project, use):
    target = project.write("real.sh", "echo a\n")
    target.chmod(0o755)
    (project.root / "link.sh").symlink_to("real.sh")
    use(read("link.sh"), edit("link.sh", "ab"))
    assert (project.root / "link.sh").is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("echo b\n", 0o755)


def test_parallel_edits_from_many_children_all_land(project, model):
    # Large enough to be edited in threads, where only the lock keeps edits apart.
    text = "".join(f"x{n}=1\ny{n}=1\n" for n in range(8)) + "#\n" * 1_000_000
    path = project.write("a", text)
    (project.root / "link").symlink_to("a")

    def script(seen):
        x, y = (f"{name}{seen.prompt[0]}=" for name in "xy")
        steps = (
            [read("a", limit=1)],
            [edit("a", (f"{x}1", f"{x}2")), edit("link", (f"{y}1", f"{y}2"))],
        )
        if seen.turn == len(steps):
            return report("done")
        return calls(*((f"coding__{name}", arguments) for name, arguments in steps[seen.turn]))

    model.script = script
    run_sync([Job("worker", str(n)) for n in range(8)], root=project.root)
    assert path.read_text().replace("#\n", "") == text.replace("#\n", "").replace("=1", "=2")
