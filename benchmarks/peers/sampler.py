"""Where our CPU time goes, by part. Sampling costs well under 1% of it."""

import gc
import signal
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType

SCHEDULER, COLLECTOR = "trio's scheduler", "Python's cycle collector"
THREADS, REST = "Other threads: SQLite and files", "The batch, the loop and the rest"
# A sample belongs to the innermost frame that is in one of these. The first match counts.
PARTS = {
    "/_providers/http/reading.py": "Parsing events, building requests",
    "/_providers/http/": "Sockets, TLS and HTTP",
    "/_providers/apis/": "Parsing events, building requests",
    "/_providers/": "Budgets, retries and rate limits",
    "/_models/": "Budgets, retries and rate limits",
    "/_core/budget.py": "Budgets, retries and rate limits",
    "/_tools/": "Tools",
    "/_journal/": "The journal",
    "/_util/secrets.py": "Hiding keys",
    "/aether_orchestra/_": REST,
    __file__: COLLECTOR,  # It interrupted the timing of a collection, and is dropped.
}


@cache
def _part_of(file: str) -> str | None:
    return next((part for place, part in PARTS.items() if place in file), None)


@contextmanager
def sampling() -> Iterator[Counter[str]]:
    """Seconds of CPU by part, complete once the block has ended."""
    seconds: Counter[str] = Counter()
    last = time.thread_time()

    def sample(_: int, frame: FrameType | None) -> None:
        nonlocal last
        if seconds[COLLECTOR] < 0:  # in a finalizer, during a collection that is being timed
            return
        while frame and not _part_of(frame.f_code.co_filename):
            frame = frame.f_back
        now = time.thread_time() - seconds[COLLECTOR]
        if not (frame and frame.f_code.co_filename == __file__):
            seconds[(frame and _part_of(frame.f_code.co_filename)) or SCHEDULER] += now - last
            last = now

    def collecting(phase: str, _: object) -> None:
        if threading.current_thread() is threading.main_thread():
            seconds[COLLECTOR] += time.thread_time() * (-1 if phase == "start" else 1)

    others = time.process_time() - time.thread_time()
    signal.signal(signal.SIGPROF, sample)
    signal.setitimer(signal.ITIMER_PROF, 0.002, 0.002)
    gc.callbacks.append(collecting)
    try:
        yield seconds
    finally:
        gc.callbacks.remove(collecting)
        signal.setitimer(signal.ITIMER_PROF, 0)
        seconds[THREADS] = time.process_time() - time.thread_time() - others
