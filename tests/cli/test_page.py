"""`show --html`, as an HTML parser reads it."""

import base64
import hashlib
import json
import sqlite3
from contextlib import closing
from html.parser import HTMLParser

import pytest
import trio
from click.testing import CliRunner

from aether_orchestra import Job, open_orchestra, run_sync
from aether_orchestra._cli import main
from support import asking
from support.model_server import call, fail, report, turns
from support.project import CLI, agent
from support.waiting import until
from support.window import open_window

MARKUP = '"></div></details></style><script>a()</script><img src=x onerror=a()><!-- &amp; 探す'
TAGS = """html head meta title style body header main section h1 h2 h3 p div span b i label input
blockquote bdi details summary svg rect text time"""
ATTRIBUTES = """lang charset http-equiv content name class id type open aria-hidden x y width
height"""


class Page(HTMLParser):
    """`children` has the text and the bars of each row, by id."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.children, self.style, self._open = [], {}, "", []
        self._child = {"text": "", "bars": []}
        self.feed(source)
        assert not self._open

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, attrs := dict(attrs)))
        if tag == "details" and "id" in attrs:
            self._child = self.children[attrs["id"]] = {"text": "", "bars": []} | attrs
        elif tag == "rect":
            start, width = (float(attrs[key].rstrip("%")) for key in ("x", "width"))
            self._child["bars"].append((attrs["class"], start, start + width))
        if tag not in ("meta", "input", "img"):
            self._open.append(tag)

    def handle_endtag(self, tag):
        assert self._open.pop() == tag

    def handle_data(self, data):
        if self._open[-1:] == ["style"]:
            self.style += data
        else:
            self._child["text"] += f"{data}\n"


def show(project, *arguments, code=0):
    arguments = ["show", "--dir", str(project.root), *map(str, arguments)]
    done = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done.output


def test_text_stays_text_and_the_page_needs_nothing_else(project, model):
    project.configure(agent(MARKUP))
    model.script = turns(
        call(MARKUP, path=MARKUP).saying(MARKUP * 40),
        report(
            f"{MARKUP}\x00\u202e",
            details=MARKUP,
            artifacts=[{"path": MARKUP, "relation": "read"}],
        ),
    )
    jobs = [Job(MARKUP, MARKUP), Job(f"no{MARKUP}", "Go.")]
    good, bad = run_sync(jobs, root=project.root, journal=True)
    page = Page(show(project, good.child_id[:8], "--html"))
    assert {tag for tag, _ in page.tags} <= set(TAGS.split())
    assert {name for _, attrs in page.tags for name in attrs} <= set(ATTRIBUTES.split())
    text = page.children[good.child_id]["text"]
    for shown in (MARKUP * 40, f"call {MARKUP}", f"error of {MARKUP}", f"{MARKUP}\ufffd\ufffd"):
        assert shown in text
    assert text.splitlines()[2] == "UNSUPPORTED"  # in the row itself, which no filter hides
    assert page.children[good.child_id]["class"] == "child success"
    assert "unknown_agent" in page.children[bad.child_id]["text"]
    assert ["open" in child for child in page.children.values()] == [True, False]
    [policy] = (attrs["content"] for _, attrs in page.tags if "http-equiv" in attrs)
    digest = base64.b64encode(hashlib.sha256(page.style.encode()).digest()).decode()
    assert policy.startswith(f"default-src 'none'; style-src 'sha256-{digest}';")
    assert "url(" not in page.style


def test_a_nested_child_lies_beneath_its_parent_and_within_its_call(project, model):
    servers = {"coding": {"type": "in-memory"}, "subagents": {"type": "in-memory"}}
    project.configure(mcps=[{"type": "inline", "servers": servers}])
    model.script = lambda seen: asking.script(seen).after(0.05)
    jobs = [Job("worker", "nest bash sleep 0.2; echo $((6 * 7))"), Job("worker", "bash true")]
    first, last = run_sync(jobs, root=project.root, journal=True)
    file = project.root / "my pagé.html"
    assert str(file) in show(project, first.child_id, "--html", "-o", file)
    parent, nested, sibling = Page(file.read_text()).children.values()
    assert (parent["id"], sibling["id"]) == (first.child_id, last.child_id)
    assert nested["text"].startswith("0/0 worker\ndone\n")
    assert "42" in nested["text"].partition("result of coding__bash")[2]
    kinds = [kind for kind, _, _ in parent["bars"] if kind != "other"]
    assert kinds == ["model", "tool", "model"]
    [(start, end)] = (bar[1:] for bar in parent["bars"] if bar[0] == "tool")
    assert start - 2 <= nested["bars"][0][1] < nested["bars"][-1][2] <= end + 2
    assert max(bar[2] for child in (parent, sibling) for bar in child["bars"]) == pytest.approx(
        100, abs=5
    )


async def test_a_running_batch_has_a_page_and_a_terminal_gets_a_file(project, model):
    model.script = asking.script
    async with open_orchestra(project.root, journal=True) as orchestra:
        batch = await orchestra.start([Job("worker", "hang")])
        await until(lambda: model.requests)
        with open_window([CLI, "show", batch.id, "--html"], project.root) as window:
            assert window.finish() == 0
    assert "<html" not in window.all_text
    [child] = Page((project.root / f"batch-{batch.id[:8]}.html").read_text()).children.values()
    assert child["class"] == "child running"
    assert child["bars"][-1][2] == pytest.approx(100, abs=0.1)


async def test_a_pipeline_shows_its_items_waits_and_attempts_without_the_pause(
    project, model, tmp_path
):
    project.configure(mcps=[])
    model.script = lambda seen: fail(400) if seen.prompt.startswith("7") else report("Fine.")
    jobs = [
        Job("worker", "{item}", name=MARKUP, each=[*map(str, range(21)), MARKUP]),
        Job("worker", "Review.", name="review", after=[MARKUP]),
    ]
    async with open_orchestra(project.root, journal=True) as orchestra:
        batch = await orchestra.start(jobs)
        first = (await batch.wait())[0].items[7]
        [file] = (tmp_path / "state").glob("journals/*.db")
        with closing(sqlite3.connect(file)) as db, db:  # That was yesterday.
            db.execute("UPDATE entries SET at = at - 86400")
            db.execute("UPDATE batches SET created = created - 86400")
        model.script = turns(report("Late.").after(0.2))
        move, review = await (await orchestra.retry(batch.id)).wait()
    source = await trio.to_thread.run_sync(show, project, "last", "--html")
    page = Page(source)
    assert {tag for tag, _ in page.tags} <= {"a", "small", *TAGS.split()}
    ids = [item.child_id for item in move.items]
    order = [move.child_id, *ids[:8], first.child_id, *ids[8:], review.child_id]
    assert list(page.children) == order
    assert page.children[first.child_id]["text"].startswith("attempt 1\nprovider_error\n")
    assert f"after {MARKUP}" in page.children[review.child_id]["text"]
    assert ("a", {"href": f"#{move.child_id}"}) in page.tags
    assert page.children[review.child_id]["bars"][0][0] == "wait"
    assert '<details class="fold"><summary>22 items: 22 done' in source
    assert "pauses are left out" in source
    assert any(end - start > 0.5 for _, start, end in page.children[ids[7]]["bars"])
    opened = await trio.to_thread.run_sync(show, project, first.child_id, "--html")
    assert '<details class="fold" open>' in opened


def test_bad_requests_are_explained(project):
    [outcome] = run_sync([Job("nonesuch", "Go.")], root=project.root, journal=True)
    key = json.loads(show(project, outcome.child_id, "--json"))["batchId"]
    assert "not both" in show(project, key, "--html", "--json", code=2)
    assert "needs --html" in show(project, key, "-o", project.root / "a.html", code=2)
    assert "cannot write" in show(project, key, "--html", "-o", project.root / "no/a", code=2)
    assert "no batch" in show(project, "nonesuch", "--html", code=2)
