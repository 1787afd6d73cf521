"""A batch as one web page: a timeline whose rows open into reports and transcripts.

All text passes through `_text`. The page has no script and loads nothing, and its policy allows
only its own stylesheet, which is why the bars are placed by SVG attributes and not by styles.
"""

import base64
import hashlib
import html
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from importlib.resources import files
from itertools import pairwise

from attrs import frozen

from aether_orchestra._cli.display import ending, facts, local_time, name_of, paragraphs
from aether_orchestra._cli.figures import cost, duration, tokens
from aether_orchestra._cli.page_diffs import diff_html
from aether_orchestra._cli.rows import WAITING
from aether_orchestra._cli.summary import total_line
from aether_orchestra._cli.timeline import Span, Timeline, spans_of
from aether_orchestra._cli.transcript import Part, parts
from aether_orchestra._cli.tree import Node, nodes_of
from aether_orchestra._core.batch_state import BatchState
from aether_orchestra._core.messages import Json
from aether_orchestra._delegation.result import batch_result
from aether_orchestra._journal.reading import StoredBatch
from aether_orchestra._journal.restore import batch_of
from aether_orchestra._util.text import one_line, printable

_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_FOLD_CHARS, _FOLD_LINES, _FOLD_ITEMS = 1200, 12, 20
_DEEPEST_INDENT = 4
_KINDS = {"model": "model", "tool": "tools", "other": "other", "wait": "waiting for a task"}


@frozen
class _PageChild:
    node: Node
    depth: int
    nested: bool
    spans: list[Span]


def page(
    stored: StoredBatch, batch: BatchState, opened: str, diffs: Mapping[str, str]
) -> Iterator[str]:
    """`stored` is whole, and `batch` is made from it. The child with the id `opened` is open."""
    origin = stored.created_at
    children = list(_children(nodes_of(stored, batch), stored, 0, origin))
    timeline = Timeline.of([span for child in children for span in child.spans])
    style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; img-src data:"
    yield f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}; base-uri 'none'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Batch {_text(stored.id[:8])} · Aether Orchestra</title>
<style>{style}</style>
</head>
<body>
<header>
<h1>Batch {_text(stored.id[:8])}</h1>
<p>{_text(total_line(batch_result(batch.handle)))}</p>
<p class="seen">Started {local_time(origin)} {_text(f"{origin.astimezone():%Z}")}
in {_text(str(stored.root))} · {_text(stored.id)}</p>
"""
    if stored.parent_id:
        yield f'<p class="seen">Spawned by child {_text(stored.parent_id)}</p>\n'
    yield from (f'<p class="warning">warning: {_text(each)}</p>\n' for each in stored.warnings)
    yield f"</header>\n<main>\n{_controls(children, timeline)}{_heading(timeline)}"
    tasks = [place for place, child in enumerate(children) if child.depth == 0]
    for first, end in pairwise([*tasks, len(children)]):
        task, *below = children[first:end]
        yield from _child(task, timeline, origin, opened, diffs)
        # Else the tasks that follow would be hundreds of rows down.
        if fold := len(task.node.stored.items) > _FOLD_ITEMS and end < len(children):
            yield _fold(task.node, any(each.node.stored.child_id == opened for each in below))
        for child in below:
            yield from _child(child, timeline, origin, opened, diffs)
        yield "</details>\n" * fold
    yield "</main>\n</body>\n</html>\n"


def _text(text: str) -> str:
    return html.escape(printable(text))


def _children(
    nodes: Iterable[Node], batch: StoredBatch, depth: int, origin: datetime
) -> Iterator[_PageChild]:
    for node in nodes:
        spans = spans_of(node, batch.created_at, origin)
        yield _PageChild(node, depth, batch.created_at != origin, spans)
        for nested in node.stored.batches:
            inner = nodes_of(nested, batch_of(nested), node.item["taskId"])
            yield from _children(inner, nested, depth + 1, origin)
        yield from _children(node.below, batch, depth + 1, origin)


def _is_clean(node: Node) -> bool:
    item = node.item
    return (
        item["reason"] == "done"
        and not item["evidence"]["unsupportedClaims"]
        and all(map(_is_clean, node.below))
    )


def _state(item: Json) -> str:
    return item["reason"] or ("waiting" if item["activity"].startswith(WAITING) else "running")


def _counts(nodes: Iterable[Node]) -> str:
    counts = Counter(_state(node.item) for node in nodes)
    return ", ".join(f"{count:,} {state}" for state, count in counts.most_common())


def _fold(task: Node, opened: bool) -> str:
    items = [node for node in task.below if not node.attempt]
    said = f"{len(items):,} items: {_counts(items)}"
    start = f'<details class="fold{" clean" * _is_clean(task)}"{" open" * opened}>'
    return f"{start}<summary>{_text(said)}</summary>\n"


def _controls(children: list[_PageChild], timeline: Timeline) -> str:
    counted = [each for each in children if not (each.node.attempt or each.node.stored.items)]
    nested = sum(child.nested for child in counted)
    said = _counts(child.node for child in counted)
    said += f" (including {nested:,} nested)" * bool(nested)
    switch = '<label><input type="checkbox" id="trouble"> Hide clean successes</label>'
    kinds = {span.kind for child in children for span in child.spans}
    key = "".join(
        f'<span><i class="{kind}"></i>{name}</span>'
        for kind, name in _KINDS.items()
        if kind in kinds
    )
    key += "<span>pauses are left out</span>" * bool(timeline.pauses)
    some = 0 < sum(_is_clean(child.node) for child in children) < len(children)
    return f'<div class="controls"><b>{_text(said)}</b>{switch * some}<p>{key}</p></div>\n'


def _heading(timeline: Timeline) -> str:
    cells = "".join(
        f'<span class="n">{name}</span>' for name in ("turns", "tokens", "cost", "time")
    )
    names = '<span>task</span><span>state</span><span class="about">prompt</span>'
    return f'<div class="row head">{names}<svg>{timeline.ticks()}</svg>{cells}</div>\n'


def _row(child: _PageChild, timeline: Timeline) -> str:
    node, item, usage = child.node, child.node.item, child.node.usage
    place = item["taskId"].replace("task_", "")
    name = item.get("item", f"{item.get('name', place)} {item['agentName']}")
    name = f"attempt {node.attempt}" if node.attempt else name
    kind = "path" if "item" in item else "label"
    after = one_line(", ".join(title for title, _ in node.after))
    about = _text(one_line(node.stored.job.prompt))
    if item["evidence"]["unsupportedClaims"]:
        about = f'<span class="bad">UNSUPPORTED</span> {about}'
    seconds = f"{usage.seconds:.1f}s" if usage.seconds < 60 else duration(usage.seconds)
    figures = (usage.turns, tokens(usage), cost(usage.cost_usd), seconds)
    return (
        f'<summary class="row"><span class="name depth{min(child.depth, _DEEPEST_INDENT)}">'
        f'<span class="{kind}"><bdi>{_text(one_line(name))}</bdi></span>'
        + f"<small>after {_text(after)}</small>"
        * bool(after)
        + f'</span><span class="state">{_text(_state(item))}</span>'
        f'<span class="about">{about}</span>'
        f'<svg aria-hidden="true">{timeline.bars(child.spans)}</svg>'
        + "".join(f'<span class="n">{figure}</span>' for figure in figures)
        + "</summary>\n"
    )


def _child(
    child: _PageChild, timeline: Timeline, origin: datetime, opened: str, diffs: Mapping[str, str]
) -> Iterator[str]:
    node, item = child.node, child.node.item
    is_open = node.stored.child_id == opened
    classes = f"child {item['status']}" + " clean" * _is_clean(node)
    classes += " replaced" * bool(node.attempt)
    yield f'<details class="{classes}" id="{_text(item["childId"])}"{" open" * is_open}>'
    yield _row(child, timeline)
    heading = f"{name_of(item)} {one_line(item['agentName'])}: {ending(item)}"
    yield f'<section><h2>{_text(heading)}</h2>\n<p class="seen">{_text(facts(item))}</p>\n'
    if node.attempt:
        yield f'<p class="seen">This is attempt {node.attempt}, which a retry replaced.</p>\n'
    if links := [f'<a href="#{_text(id)}">{_text(title)}</a>' for title, id in node.after]:
        yield f'<p class="seen">After {", ".join(links)}</p>\n'
    for tone, text in paragraphs(item):
        tag = "blockquote" if tone == "said" else "p"
        yield f'<{tag} class="text {tone}">{_text(text)}</{tag}>\n'
    if diff := diffs.get(item["childId"]):
        yield from diff_html(diff, item["childId"])
    if transcript := [_part(part, origin) for part in parts(node.stored.entries)]:
        yield "<h3>Transcript</h3>\n"
        if node.stored.job.resume:
            command = f"aether-orchestra show {_text(item['childId'])}"
            yield f'<p class="seen">This is a follow-up. For its earlier turns: {command}</p>\n'
        yield from transcript
    yield "</section></details>\n"


def _part(part: Part, origin: datetime) -> str:
    at = f"<time>{(part.at - origin).total_seconds():.1f}s</time>"
    title = f"{at} <b>{_text(part.title)}</b>"
    body = f'<div class="text">{_text(part.text.rstrip())}</div>' + "".join(
        f'<img alt="A picture" src="data:{each.media_type};base64,{_text(each.data)}">'
        if each.media_type in _PICTURES
        else f"<p>[{_text(each.media_type)}]</p>"
        for each in part.images
    )
    if len(part.text) > _FOLD_CHARS or part.text.count("\n") > _FOLD_LINES:
        summary = f'<summary>{title} <span class="seen">{len(part.text):,} characters</span>'
        return f'<details class="part by-{part.kind}">{summary}</summary>{body}</details>\n'
    return f'<div class="part by-{part.kind}">{title}{body}</div>\n'
