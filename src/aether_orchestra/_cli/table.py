"""Laying rows out for a window. Text goes in as `Text`, so none of it is read as markup."""

from collections import Counter
from typing import TypeAlias

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from aether_orchestra._cli.figures import cached, cost, duration, tokens
from aether_orchestra._cli.rows import STATES, Row, view_of
from aether_orchestra._core.batch_state import BatchState

_COLOURS = dict(zip(STATES, ("cyan", "dim", "green", "red", "yellow"), strict=True))
_FIGURES = {"turns": 5, "tokens": 6, "cached": 6, "cost": 7, "time": 6, "id": 8}
# Each goes, in this order, if less than this is left for what the child is doing.
_LEAST_FOR_DOING = {"cached": 28, "tokens": 28, "turns": 20, "cost": 20, "time": 20, "id": 20}
_WIDEST = 160
_GAP = "  "
_Cell: TypeAlias = tuple[str, str]  # text, and its style


def frame(
    batch: BatchState, seconds: float, width: int, height: int, child_id: str | None = None
) -> list[Text]:
    """At most `height` lines, none wider than `width`."""
    width = min(width, _WIDEST)
    view = view_of(batch, height - 2, child_id)
    usage = view.usage
    lines = _table(view.rows, width) if view.rows else []
    if view.hidden and view.rows:
        more = f"… and {view.hidden.total():,} more: "
        lines.append(Text(more + _counts(view.hidden).plain, "dim"))
    total = [f"{tokens(usage)} tokens", cost(usage.cost_usd), duration(seconds)]
    if usage.cached_tokens:
        total.insert(1, f"{cached(usage.input_tokens, usage.cached_tokens)} of input cached")
    known = [figure for figure in total if not figure.startswith("?")]
    lines.append(_counts(view.counts).append(" · ".join(["", *known])))
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    return lines


def _counts(counts: Counter[str]) -> Text:
    return Text(", ").join(Text(f"{counts[s]:,} {s}", _COLOURS[s]) for s in STATES if counts[s])


def _table(rows: list[Row], width: int) -> list[Text]:
    names = [_name(row, max(width // 3, 10)) for row in rows]
    for_name = min(max(map(cell_len, ["task", *names])), max(width // 3, 10))
    for_state = max(len(label) for label in ("running", *(row.label for row in rows)))
    figures = dict(_FIGURES)
    if not any(row.usage.cached_tokens for row in rows):
        del figures["cached"]

    def spare() -> int:
        taken = (for_name, for_state, *figures.values())
        return width - sum(taken) - len(_GAP) * len(taken)

    for heading, least in _LEAST_FOR_DOING.items():
        if spare() < least:
            figures.pop(heading, None)
    for_doing = spare()

    def line(name: str, state: _Cell, doing: _Cell, values: dict[str, str]) -> Text:
        cells: list[str | _Cell] = [_fit(name, for_name) + _GAP]
        cells.append((_fit(state[0], for_state), state[1]))
        if for_doing >= len("doing"):
            cells += _GAP, (_fit(doing[0], for_doing), doing[1])
        rest = "".join(_GAP + values[heading].rjust(room) for heading, room in figures.items())
        return Text.assemble(*cells, rest)

    head = line("task", ("state", ""), ("doing", ""), {heading: heading for heading in figures})
    head.stylize("bold")
    lines = [head]
    for name, row in zip(names, rows, strict=True):
        values = {
            "turns": str(row.usage.turns),
            "tokens": tokens(row.usage),
            "cached": cached(row.usage.input_tokens, row.usage.cached_tokens),
            "cost": cost(row.usage.cost_usd),
            "time": duration(row.seconds),
            "id": row.id,
        }
        doing = row.doing, "dim" if row.state in ("waiting", "done") else ""
        lines.append(line(name, (row.label, _COLOURS[row.state]), doing, values))
    return lines


def _name(row: Row, width: int) -> str:
    """Items are mostly paths, which differ at their ends."""
    margin = "  " * row.depth + "└ " * bool(row.depth)
    if row.is_item and cell_len(row.name) > (room := width - len(margin)) > 1:
        return f"{margin}…{set_cell_size(row.name[::-1], room - 1)[::-1]}"
    return margin + row.name


def _fit(text: str, width: int) -> str:
    if cell_len(text) > width:
        return set_cell_size(text, width - 1) + "…"
    return set_cell_size(text, width)
