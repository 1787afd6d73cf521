"""A batch as one web page: a timeline whose rows open into reports and transcripts.

All text passes through `_text`. The page has no script and loads nothing, and its policy allows
only its own stylesheet, which is why the bars are placed by SVG attributes and not by styles.
"""

import base64
import hashlib
import html
import math
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.resources import files
from typing import NamedTuple

from attrs import frozen

from aether_orchestra._cli.display import ending, facts, local_time, paragraphs, total_line
from aether_orchestra._cli.figures import cost, duration, tokens
from aether_orchestra._cli.transcript import Part, parts
from aether_orchestra._core.batch_state import BatchState
from aether_orchestra._core.messages import AssistantMessage, Json, ToolMessage
from aether_orchestra._core.outcomes import Usage
from aether_orchestra._delegation.result import batch_result
from aether_orchestra._journal.reading import StoredBatch, StoredChild
from aether_orchestra._journal.restore import batch_of
from aether_orchestra._util.text import one_line, printable

_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_FOLD_CHARS, _FOLD_LINES = 1200, 12
_DEEPEST_INDENT = 4
_JITTER_SECONDS = 1.0  # an entry is dated when it is written, a little after its progress
_TICKS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600)


class _Span(NamedTuple):
    """Seconds since the batch began."""

    kind: str
    start: float
    end: float


@frozen
class _PageChild:
    path: tuple[int, ...]
    stored: StoredChild
    item: Json
    usage: Usage
    spans: list[_Span]


def page(stored: StoredBatch, batch: BatchState, opened: str) -> Iterator[str]:
    """`stored` is whole, and `batch` is made from it. The child with the id `opened` is open."""
    origin = stored.created_at
    children = list(_children(stored, batch, (), origin))
    length = max([0.01, *(span.end for child in children for span in child.spans)])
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
    yield f"</header>\n<main>\n{_controls(children)}{_heading(length)}"
    for child in children:
        yield from _child(child, length, origin, child.stored.child_id == opened)
    yield "</main>\n</body>\n</html>\n"


def _text(text: str) -> str:
    return html.escape(printable(text))


def _children(
    stored: StoredBatch, batch: BatchState, above: tuple[int, ...], origin: datetime
) -> Iterator[_PageChild]:
    each = zip(
        stored.children, batch_result(batch.handle)["results"], batch.snapshot(), strict=True
    )
    for index, (child, item, state) in enumerate(each):
        spans = list(_spans(child, origin))
        if item["status"] == "running":
            since = spans[-1].end if spans else (stored.created_at - origin).total_seconds()
            spans.append(_Span("other", since, (datetime.now(UTC) - origin).total_seconds()))
        yield _PageChild((*above, index), child, item, state.usage, spans)
        for nested in child.batches:
            yield from _children(nested, batch_of(nested), (*above, index), origin)


def _spans(child: StoredChild, origin: datetime) -> Iterator[_Span]:
    """Each entry ends a span. The child's own clock gives its length, so a pause is a gap."""
    before, unanswered, last_end = 0.0, 0, -math.inf
    for line in child.entries:
        kind = "tool" if unanswered else "other"
        for message in line.messages:
            if isinstance(message, AssistantMessage):
                kind, unanswered = "model", len(message.calls)
            elif isinstance(message, ToolMessage):
                unanswered -= 1
        end, seconds = (line.at - origin).total_seconds(), line.progress.usage.seconds
        start = end - max(0.0, seconds - before)
        if start < last_end + _JITTER_SECONDS:
            start = min(last_end, end)
        yield _Span(kind, max(0.0, start), max(0.0, end))
        before, last_end = seconds, end


def _is_clean(child: _PageChild) -> bool:
    return child.item["reason"] == "done" and not child.item["evidence"]["unsupportedClaims"]


def _controls(children: list[_PageChild]) -> str:
    counts = Counter(child.item["reason"] or "running" for child in children)
    nested = sum(len(child.path) > 1 for child in children)
    said = ", ".join(f"{count:,} {reason}" for reason, count in counts.most_common())
    said += f" (including {nested:,} nested)" * bool(nested)
    switch = '<label><input type="checkbox" id="trouble"> Hide clean successes</label>'
    key = "".join(
        f'<span><i class="{kind}"></i>{name}</span>'
        for kind, name in (("model", "model"), ("tool", "tools"), ("other", "other"))
    )
    some = 0 < sum(map(_is_clean, children)) < len(children)
    return f'<div class="controls"><b>{_text(said)}</b>{switch * some}<p>{key}</p></div>\n'


def _heading(length: float) -> str:
    step = next((tick for tick in _TICKS if length / tick <= 6), (length // 21600 + 1) * 3600)
    ticks = "".join(
        f'<text x="{at / length:.2%}" y="14">{f"{at:g}s" if at < 60 else duration(at)}</text>'
        for at in (step * count for count in range(int(length * 0.92 / step) + 1))
    )
    cells = "".join(
        f'<span class="n">{name}</span>' for name in ("turns", "tokens", "cost", "time")
    )
    names = '<span>task</span><span>state</span><span class="about">prompt</span>'
    return f'<div class="row head">{names}<svg>{ticks}</svg>{cells}</div>\n'


def _child(child: _PageChild, length: float, origin: datetime, opened: bool) -> Iterator[str]:
    item, usage, depth = child.item, child.usage, len(child.path) - 1
    bars = "".join(
        f'<rect class="{kind}" x="{start / length:.2%}" width="{(end - start) / length:.2%}" '
        'y="4" height="12"/>'
        for kind, start, end in child.spans
        if (end - start) / length >= 0.0001
    )
    name = _text(one_line(f"{'/'.join(map(str, child.path))} {item['agentName']}"))
    seconds = f"{usage.seconds:.1f}s" if usage.seconds < 60 else duration(usage.seconds)
    figures = (usage.turns, tokens(usage), cost(usage), seconds)
    classes = f"child {item['status']}" + " clean" * _is_clean(child)
    about = _text(one_line(child.stored.job.prompt))
    if item["evidence"]["unsupportedClaims"]:
        about = f'<span class="bad">UNSUPPORTED</span> {about}'
    yield (
        f'<details class="{classes}" id="{_text(item["childId"])}"{" open" * opened}>'
        f'<summary class="row"><span class="name depth{min(depth, _DEEPEST_INDENT)}">{name}</span>'
        f'<span class="state">{_text(item["reason"] or "running")}</span>'
        f'<span class="about">{about}</span>'
        f'<svg aria-hidden="true">{bars}</svg>'
        + "".join(f'<span class="n">{figure}</span>' for figure in figures)
        + f"</summary>\n<section><h2>{name}: {_text(ending(item))}</h2>\n"
        f'<p class="seen">{_text(facts(item))}</p>\n'
    )
    for tone, text in paragraphs(item):
        tag = "blockquote" if tone == "said" else "p"
        yield f'<{tag} class="text {tone}">{_text(text)}</{tag}>\n'
    if transcript := [_part(part, origin) for part in parts(child.stored.entries)]:
        yield "<h3>Transcript</h3>\n"
        if child.stored.job.resume:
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
