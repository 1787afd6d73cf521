"""Measures Aether Orchestra beside its peers. A full run rewrites the manual's figures."""

import argparse
import os
import time

from benchmarks.peers import page
from benchmarks.peers.contenders import CONTENDERS
from benchmarks.peers.rows import ROWS
from benchmarks.peers.runs import allow_open_files
from benchmarks.peers.workload import GC_VARIABLE


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/test -s peers --", description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument(
        "--gc-threshold", type=int, help="give every contender this threshold for the collector"
    )
    options = parser.parse_args()
    if options.gc_threshold:
        os.environ[GC_VARIABLE] = str(options.gc_threshold)
    allow_open_files()
    load, began = os.getloadavg()[0], time.monotonic()
    names = [name for name in CONTENDERS if name in options.contenders]
    rows = [measure(names) for name, measure in ROWS.items() if name in options.rows]
    text = f"{page.tables(rows, names)}\n\n{page.conditions(load, time.monotonic() - began)}"
    print(text)
    if (len(rows), len(names)) == (len(ROWS), len(CONTENDERS)) and not options.gc_threshold:
        page.write_page(text)
        page.write_plot(rows)


if __name__ == "__main__":
    main()
