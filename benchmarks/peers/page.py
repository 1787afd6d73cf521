"""The rows as Markdown and as a plot."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from benchmarks.peers.contenders import CONTENDERS, FLOOR, OURS, PEERS
from benchmarks.peers.rows import Row
from benchmarks.peers.runs import CAP_SECONDS

DOCS = Path(__file__).parents[2] / "docs" / "explanation"
BEGIN, END = "<!-- written by benchmarks/peers -->", "<!-- end -->"
VERDICTS = {True: "Met", False: "**Missed**", None: "Not judged"}
COLOURS = {OURS: "#0b6bcb", FLOOR: "#d0d4d9"}


def number(value: float | None) -> str:
    if value is None:
        return f"capped at {CAP_SECONDS} s"
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def markdown(header: list[str], lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines])


def tables(rows: list[Row], names: list[str]) -> str:
    figures = [
        [f"{row.title} ({row.unit})"]
        + [number(row.values[name]) if name in row.values else "" for name in names]
        for row in rows
    ]
    verdicts = [
        [row.title, row.target, row.result, VERDICTS[row.met], "; ".join(row.notes)] for row in rows
    ]
    return "\n\n".join(
        [
            markdown(["Measure", *(CONTENDERS[name].title for name in names)], figures),
            markdown(["Measure", "Target", "Ours", "Verdict", "Notes"], verdicts),
        ]
    )


def conditions(load: float, seconds: float) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = [*(CONTENDERS[name].package for name in PEERS), "openai", "aiohttp", "trio", "mcp"]
    return (
        f"Linux, Python {platform.python_version()}, {len(os.sched_getaffinity(0))} cores of "
        f"{model[1] if model else platform.machine()}. The load average was {load:.1f} at the "
        f"start, and the run took {seconds / 60:.0f} minutes.\n"
        f"Versions: {', '.join(f'{package} {version(package)}' for package in packages)}."
    )


def write_page(text: str) -> None:
    page = DOCS / "performance.md"
    before, rest = page.read_text().split(BEGIN)
    page.write_text(f"{before}{BEGIN}\n\n{text}\n\n{END}{rest.split(END, 1)[1]}")


def write_plot(rows: list[Row]) -> None:
    """A panel for each row in which the peers take part."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    rows = [row for row in rows if row.values.keys() >= set(PEERS)]
    figure = Figure(figsize=(10, 7), layout="constrained")
    for axes, row in zip(figure.subplots(3, 2).flat, rows, strict=True):
        bars = axes.barh(
            [CONTENDERS[name].title for name in row.values],
            [value or 0 for value in row.values.values()],
            color=[COLOURS.get(name, "#7d8793") for name in row.values],
        )
        axes.bar_label(bars, list(map(number, row.values.values())), padding=3)
        axes.set_title(f"{row.title} ({row.unit})", loc="left", fontsize=11)
        axes.invert_yaxis()
        axes.margins(x=0.15)
        axes.set_xticks([])
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "peers"}):
        figure.savefig(DOCS / "performance.svg", metadata={"Date": None, "Creator": None})
