"""What every contender is asked to do."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

KEY = "sk-benchmark-0123456789abcdef"
MODEL = "stub"
SYSTEM = "You are a careful explorer. Finish with a JSON report."
PROMPT = "Read the file and report."
WARM_UP = "Warm up: read the file and report."
WARM_UP_TURNS = 4
LINE = "lorem ipsum " * 5 + "end\n"  # 64 bytes
MAX_TURNS = 1000
TOKENS_PER_SECOND = 50
GC_VARIABLE = "BENCH_GC_THRESHOLD"


@dataclass(frozen=True)
class Workload:
    """`children` at once, each reading a file in all its turns but the last.

    With `tokens`, a turn streams that many, each in a record of its own. Without, it is short and
    comes in one write.
    """

    children: int
    turns: int = 4
    api: Literal["chat", "messages"] = "chat"
    tls: bool = False
    tokens: int = 0
    latency: float = 0.05  # until the first byte
    file_bytes: int = 2048
    cancel: bool = False  # The first turn streams without end, and is cancelled.
    open_files: int | None = None

    @property
    def turn_seconds(self) -> float:
        return self.latency + self.tokens / TOKENS_PER_SECOND


def summary(turns: int) -> str:
    return f"Finished the task after {turns - 1} tool calls and found nothing to change."


async def read_file(path: str) -> str:
    """Read a text file."""
    return Path(path).read_text()
