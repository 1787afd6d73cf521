"""Each child has the shared text and a short task, reads four files of its own, and reports."""

import re
from pathlib import Path

from support.billing import CHARS_PER_TOKEN, INPUT, OUTPUT, READ, WRITE, tokens
from support.model_script import Reply, Seen, call, report

CHILDREN, TURNS, SHARED_TOKENS, FILE_TOKENS = 50, 5, 20_000, 500
KEY = "scripted-key"
MODELS = {
    "anthropic": "claude-sonnet-5-6",
    "openai": "gpt-6.2-sol",
    "openrouter": "anthropic/claude-sonnet-5.6",
}
SYSTEM = "You review files against the notes that you are given."
TASKS = [f"Review part {child}." for child in range(CHILDREN)]
ANSWER = report("Reviewed.")


def _lines(start: str, count: int) -> str:
    line = f"{start} ".ljust(39, "x") + "\n"
    return line * (count * CHARS_PER_TOKEN // len(line))


SHARED = _lines("A shared note:", SHARED_TOKENS)
FILE = _lines("A line to review:", FILE_TOKENS)


def _name(child: int | str, turn: int) -> str:
    return f"part-{child}-{turn}.txt"


def write_files(root: Path) -> None:
    for child in range(CHILDREN):
        for turn in range(TURNS - 1):
            (root / _name(child, turn)).write_text(FILE)


def read_file(file_path: str) -> str:
    """Read a text file."""
    return Path(file_path).read_text()


def script(seen: Seen) -> Reply:
    """Fails on a request that lacks the shared text or a file that was read."""
    assert seen.raw.count(b"A shared note:") == SHARED.count("\n")
    assert seen.raw.count(b"A line to review:") == FILE.count("\n") * seen.turn
    if seen.turn == TURNS - 1:
        return ANSWER
    [tool] = (name for name in seen.tools if name.endswith("read_file"))
    [child] = re.findall(r"Review part (\d+)", seen.raw.decode())
    return call(tool, file_path=_name(child, seen.turn))


def least_usd() -> float:
    """With no tool's definition or framework's word, and no token written twice or in vain."""
    shared = tokens([SYSTEM, SHARED])
    total = shared * (WRITE + READ * (CHILDREN * TURNS - 1))
    for child, task in enumerate(TASKS):
        old, new = 0.0, tokens(task)
        for turn in range(TURNS - 1):
            said = tokens(call("read_file", file_path=_name(child, turn)).tool_calls)
            total += old * READ + new * WRITE + said * OUTPUT
            old, new = old + new, said + tokens(FILE)
        total += old * READ + new * INPUT + tokens(ANSWER.text) * OUTPUT
    return total / 1e6
