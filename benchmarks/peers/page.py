"""The rows as Markdown and as a plot."""

import os
import platform
import re
from collections.abc import Collection, Mapping
from importlib.metadata import version
from pathlib import Path

from benchmarks.peers.contenders import CONTENDERS, FLOOR, OURS, PEERS
from benchmarks.peers.rows import Row
from benchmarks.peers.runs import CAP_SECONDS, ROOT

PAGE, README = ROOT / "docs/explanation/performance.md", ROOT / "README.md"
BLOCK = re.compile(r"(<!-- measured (\w+) -->(\n*)).*?<!-- end -->", re.DOTALL)
VERDICTS = {True: "met", False: "**missed**", None: ""}
COLOURS = {OURS: "#0b6bcb", FLOOR: "#d0d4d9"}


def number(value: float | None) -> str:
    if value is None:
        return f"capped at {CAP_SECONDS} s"
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def markdown(header: list[str], lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines])


def figures(rows: Collection[Row]) -> str:
    def cells(row: Row) -> list[str]:
        peers = {name: row.values[name] for name in PEERS if name in row.values}
        best = min(peers, key=lambda name: peers[name] or float("inf"), default=None)
        return [
            row.title,
            number(row.values[OURS]),
            f"{number(peers[best])}, {CONTENDERS[best].title}" if best else "",
            number(row.values[FLOOR]) if FLOOR in row.values else "",
            row.target,
            ": ".join(filter(None, [row.result, VERDICTS[row.met]])),
        ]

    header = ["Measure", "Ours", "Best peer", "Floor", "At most", "Result"]
    return markdown(header, list(map(cells, rows)))


def profile(rows: Collection[Row]) -> str:
    if not (rows := [row for row in rows if row.parts]):
        return ""
    parts = sorted({part for row in rows for part in row.parts})
    parts.sort(key=lambda part: -rows[0].parts.get(part, 0))
    lines = [[part, *(number(row.parts.get(part, 0)) for row in rows)] for part in parts]
    return markdown(["Our CPU time in", *(row.title for row in rows)], lines)


def printed(outputs: Mapping[str, str]) -> str:
    lines = (f"{name}: {line}" for name, text in outputs.items() for line in text.splitlines())
    return "\n".join(["```text", *lines, "```"])


def claim(rows: Mapping[str, Row]) -> str:
    paced = [rows[name] for name in ("chat30", "chat150", "messages30", "messages150")]
    times, ratios = sorted(row.values[OURS] for row in paced), sorted(row.result for row in paced)
    missed = sum(row.met is False for row in rows.values())
    return (
        f"A turn of 400 tokens, streamed over TLS at 50 a second, takes {times[0]:.0f} to "
        f"{times[-1]:.0f} ms of CPU: {ratios[0]} to {ratios[-1]} of the cheapest framework that we "
        f"measured. One core carries about {rows['capacity'].values[OURS]:,.0f} such streams, and "
        f"10,000 children take {rows['crowd'].values[OURS]:,.0f} MiB."
    ) + f" We miss {missed} of our own targets." * bool(missed)


def conditions(load: float, seconds: float) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = [*(CONTENDERS[name].package for name in PEERS), "openai", "anthropic", "trio"]
    return (
        f"Linux, Python {platform.python_version()}, {len(os.sched_getaffinity(0))} cores of "
        f"{model[1] if model else platform.machine()}. The load average was {load:.1f} at the "
        f"start, and the run took {seconds / 60:.0f} minutes.\n"
        f"Versions: {', '.join(f'{package} {version(package)}' for package in packages)}."
    )


def write(blocks: Mapping[str, str]) -> None:
    """Put each between its pair of comments."""
    for file in (PAGE, README):
        file.write_text(
            BLOCK.sub(lambda it: f"{it[1]}{blocks[it[2]]}{it[3]}<!-- end -->", file.read_text())
        )


def write_plot(row: Row) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 2.8), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [CONTENDERS[name].title for name in row.values],
        [value or 0 for value in row.values.values()],
        color=[COLOURS.get(name, "#7d8793") for name in row.values],
    )
    axes.bar_label(bars, list(map(number, row.values.values())), padding=3)
    axes.set_title(row.title, loc="left", fontsize=11)
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.set_xticks([])
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "peers"}):
        figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})
