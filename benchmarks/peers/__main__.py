"""Measures Aether Orchestra beside its peers. With no options, it rewrites the docs' figures."""

import argparse
import os
import sys
import time

from benchmarks.peers import page
from benchmarks.peers.contenders import CONTENDERS
from benchmarks.peers.rows import MORE_ROWS, ROWS
from benchmarks.peers.runs import allow_open_files, run_other
from benchmarks.peers.workload import GC_VARIABLE

OTHERS = "overlap", "graph", "cancel"


def main() -> None:
    known = ROWS | MORE_ROWS
    parser = argparse.ArgumentParser(prog="scripts/test -s peers --", description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=known, default=ROWS)
    parser.add_argument(
        "--contenders", nargs="+", choices=CONTENDERS, default=(), help="those beside ours"
    )
    parser.add_argument(
        "--gc-threshold", type=int, help="give every contender this threshold for the collector"
    )
    options = parser.parse_args()
    if options.gc_threshold:
        os.environ[GC_VARIABLE] = str(options.gc_threshold)
    allow_open_files()
    whole, load, began = not sys.argv[1:], os.getloadavg()[0], time.monotonic()
    rows = {name: known[name](options.contenders) for name in options.rows}
    blocks = {"figures": page.figures(rows.values()), "profile": page.profile(rows.values())}
    if whole:
        blocks["others"] = page.printed({name: run_other(name) for name in OTHERS})
        blocks["claim"] = page.claim(rows)
    blocks["conditions"] = page.conditions(load, time.monotonic() - began)
    print(*filter(None, blocks.values()), sep="\n\n")
    if whole:
        page.write(blocks)
        page.write_plot(rows["chat30"])


if __name__ == "__main__":
    main()
