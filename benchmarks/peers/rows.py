"""The table's rows: what each measures, who takes part, and its target."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cache
from statistics import median

from benchmarks.peers import runs
from benchmarks.peers.contenders import AGNO, CONTENDERS, FLOOR, OURS, PEERS, SERVER, TABLE
from benchmarks.peers.runs import Figures
from benchmarks.peers.workload import Workload

CHAT = Workload(30, turns=2, tls=True, tokens=400)
MESSAGES = replace(CHAT, api="messages")
BUSY_CHAT, BUSY_MESSAGES = replace(CHAT, children=150), replace(MESSAGES, children=150)
BRIEF, LIVE = replace(CHAT, turns=8, tokens=25), replace(CHAT, children=500)
UNPOLLED = replace(BRIEF, tokens=4, latency=0.47)
ONE_WRITE, CANCELLED = Workload(1000), Workload(1000, cancel=True)
CROWD = Workload(10_000, turns=2)
LONG, HALF_AS_LONG = (Workload(1, turns=turns, file_bytes=4096) for turns in (200, 100))
ROUNDS = 3  # for our short runs, which are easily disturbed
START_ROUNDS = 4
MAX_PEAK_MB = 10**9 / 2**20
SHOWN = "cpu_ms", "child_kb", "peak_mb", "pause_ms", "quiet_ms"  # as each run ends
QUARTER = Fraction(1, 4)


@dataclass
class Row:
    """`values` is by contender, with None for one that was capped."""

    title: str
    values: dict[str, float | None]
    target: str = ""
    result: str = ""
    met: bool | None = None  # None if a contender that it needs was left out
    parts: dict[str, float] = field(default_factory=dict)  # our CPU time, in the row's unit


# Is given the contenders that the user has asked for, if any.
Measure = Callable[[Sequence[str]], Row]


@cache
def measured(name: str, workload: Workload) -> Figures | None:
    """The round with the median CPU time. Rows that share a workload share its runs."""
    rounds = []
    for _ in range(ROUNDS if name == OURS and workload in (ONE_WRITE, CANCELLED) else 1):
        if (figures := runs.run_workload(name, workload)) is None:
            return None
        brief = " ".join(f"{key}={figures[key]:.1f}" for key in SHOWN if figures.get(key))
        print(f"{name}: {brief} on {workload}", file=sys.stderr)
        rounds.append(figures)
    middle = median(each["cpu_ms"] for each in rounds)
    return next(each for each in rounds if each["cpu_ms"] == middle)


def figure(name: str, workload: Workload, key: str) -> float | None:
    return (measured(name, workload) or {}).get(key)


def against_peers(title: str, share: Fraction, values: dict) -> Row:
    row = Row(title, values, f"{share} of the best peer's")
    best = min((values[name] for name in PEERS if values.get(name)), default=None)
    if best and OURS in values:
        ratio = values[OURS] / best
        row.result, row.met = f"{ratio:.2f}", ratio <= share
    return row


def compared(
    title: str,
    workload: Workload,
    others: Sequence[str],
    *,
    key: str = "cpu_ms",
    share: Fraction = QUARTER,
    ours: str = OURS,
    profiled: bool = False,
) -> Measure:
    """`others` take part unless the user names some."""

    def measure(asked: Sequence[str]) -> Row:
        values = {OURS: figure(ours, workload, key)}
        for name in asked or others:
            if name != OURS and workload.api in CONTENDERS[name].apis:
                values[name] = figure(name, workload, key)
        row = against_peers(title, share, values)
        if profiled:
            turns = 1 if workload.cancel else workload.children * workload.turns
            parts = measured(OURS, workload)["parts"]
            row.parts = {part: seconds * 1000 / turns for part, seconds in parts.items()}
        return row

    return measure


def delay(workload: Workload) -> Measure:
    """The pause between turns, less that of turns which are too short to be read at intervals."""

    def measure(_: Sequence[str]) -> Row:
        turn_ms = workload.turn_seconds * 1000
        added = figure(OURS, workload, "pause_ms") - figure(OURS, UNPOLLED, "pause_ms")
        title = f"Time added to a turn of {workload.tokens} tokens (ms)"
        met = added <= max(0.03 * turn_ms, 30)
        return Row(title, {OURS: added}, "3%, or 30 ms", f"{added / turn_ms:.1%}", met)

    return measure


def capacity(_: Sequence[str]) -> Row:
    share = figure(OURS, LIVE, "cpu_ms") * LIVE.children / (LIVE.turn_seconds * 1000)
    streams = round(LIVE.children / share, -1)
    result = f"{LIVE.children} took {share:.0%} of a core"
    return Row("Live streams that would fill a core", {OURS: streams}, result=result)


def crowd(condition: str = "", workload: Workload = CROWD) -> Measure:
    def measure(_: Sequence[str]) -> Row:
        run, title = measured(OURS, workload), f"Peak memory, 10,000 children{condition} (MiB)"
        peak, result = run["peak_mb"], f"{run['peak_in_flight']:,} in flight"
        return Row(title, {OURS: peak}, "1 GB", result, peak < MAX_PEAK_MB)

    return measure


def journal(_: Sequence[str]) -> Row:
    half, whole = (figure(OURS, workload, "journal_kb") for workload in (HALF_AS_LONG, LONG))
    target, result = "2.1 times that at 100", f"{whole / half:.2f}"
    return Row("Journal of 200 turns (KiB)", {OURS: whole}, target, result, whole <= 2.1 * half)


def fastest(run: Callable[..., Figures], key: str, subjects: Sequence) -> dict:
    """Subjects take turns. The first round may compile bytecode, so the least counts."""
    rounds = [[run(subject)[key] for subject in subjects] for _ in range(START_ROUNDS)]
    return dict(zip(subjects, map(min, zip(*rounds, strict=True)), strict=True))


def imports(asked: Sequence[str]) -> Row:
    names = [OURS, *(name for name in asked or PEERS if name in PEERS)]
    values = fastest(runs.run_import, "import_ms", names)
    return against_peers("CPU to import (ms)", QUARTER, values)


def server(_: Sequence[str]) -> Row:
    ours, empty = fastest(runs.run_server, "start_ms", (True, False)).values()
    title, target = "Server start to `tools/list` (ms)", "1.25 times an empty `mcp` server's"
    return Row(title, {OURS: ours}, target, f"{ours / empty:.2f}", ours <= 1.25 * empty)


# The manual's rows. The costlier peers are in few of them, which keeps a run short.
ROWS: dict[str, Measure] = {
    "chat30": compared("CPU per turn, Chat, 30 children (ms)", CHAT, PEERS),
    "chat150": compared(
        "CPU per turn, Chat, 150 children (ms)", BUSY_CHAT, [AGNO, FLOOR], profiled=True
    ),
    "messages30": compared("CPU per turn, Messages, 30 children (ms)", MESSAGES, [AGNO]),
    "messages150": compared("CPU per turn, Messages, 150 children (ms)", BUSY_MESSAGES, [AGNO]),
    "table": compared("Chat, 30 children, live table on (ms)", CHAT, [AGNO], ours=TABLE),
    "progress": compared("Chat, 30 children, MCP progress on (ms)", CHAT, [AGNO], ours=SERVER),
    "delay": delay(CHAT),
    "brief": delay(BRIEF),
    "capacity": capacity,
    "write": compared(
        "CPU per turn, one write, 1,000 children (ms)", ONE_WRITE, [AGNO, FLOOR], profiled=True
    ),
    "memory": compared(
        "Memory per child, 1,000 in flight (KiB)",
        ONE_WRITE,
        [AGNO, FLOOR],
        key="child_kb",
        share=Fraction(2, 3),
    ),
    "cancel": compared(
        "Cancel 1,000 streams, until quiet (ms)",
        CANCELLED,
        [AGNO, "langchain", FLOOR],
        key="quiet_ms",
        share=Fraction(1, 3),
        profiled=True,
    ),
    "crowd": crowd(),
}
MORE_ROWS: dict[str, Measure] = {
    "secure": crowd(" over TLS", replace(CROWD, tls=True)),
    "cramped": crowd(", 1,024 open files", replace(CROWD, open_files=1024)),
    "long": compared("CPU per turn, one child of 200 turns (ms)", LONG, [AGNO, "langchain"]),
    "journal": journal,
    "import": imports,
    "server": server,
}
