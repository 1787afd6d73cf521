"""What a worktree costs in a repository of 10,000 files, beside plain `git worktree`."""

import os
import random
import tempfile
import time
from pathlib import Path
from statistics import median

import trio

from aether_orchestra import Job, TurnStarted, open_orchestra
from support.model_server import ModelServer, call, report, turns
from support.project import Project
from support.repository import commit_all, git

FILES, ROUNDS, AIM = 10_000, 7, 1.5


def fill(project: Project) -> None:
    """Files of about 6 kB, a hundred to a folder, with some work uncommitted."""
    draw = random.Random(0)
    words = [draw.randbytes(4).hex() for _ in range(500)]
    for n in range(FILES):
        lines = (" ".join(draw.choices(words, k=6)) for _ in range(draw.randint(10, 210)))
        project.write(f"folder{n // 100}/file{n}.txt", "\n".join(lines))
    commit_all(project.root)
    git(project.root, "gc", "-q")
    time.sleep(1)
    git(project.root, "update-index", "-q", "--really-refresh", "--force-write-index")
    project.write("folder0/file0.txt", "edited")
    project.write("untracked.txt", "new")


def plain(root: Path, path: Path) -> tuple[float, float]:
    began = time.perf_counter()
    git(root, "worktree", "add", "-q", "--detach", path)
    ready = time.perf_counter()
    (path / "new.txt").write_text("x")
    git(path, "add", "-A")
    git(path, "commit", "-qm", "Work")
    git(root, "worktree", "remove", path)
    return ready - began, time.perf_counter() - began


async def child(orchestra) -> tuple[float, float]:
    began = time.perf_counter()
    batch = await orchestra.start([Job("worker", "Write a file.", isolation="worktree")])
    async with batch.watch() as events:
        asked = [time.perf_counter() async for event in events if isinstance(event, TurnStarted)]
    [outcome] = await batch.wait()
    assert outcome.changes.files == ("new.txt",)
    return asked[0] - began, time.perf_counter() - began


async def main() -> None:
    script = turns(call("coding__write_file", filePath="new.txt", content="x"), report("Done."))
    with ModelServer(script) as model, tempfile.TemporaryDirectory() as folder:
        os.environ["AETHER_HOME"] = os.environ["AETHER_ORCHESTRA_STATE"] = f"{folder}/home"
        os.environ["AETHER_ORCHESTRA_TRUST"] = "1"
        project = Project(Path(folder, "project"), model.url)
        fill(project)
        async with open_orchestra(project.root) as orchestra:
            await child(orchestra)  # loads what is imported on first use
            rounds = [
                (plain(project.root, Path(folder, "plain")), await child(orchestra))
                for _ in range(ROUNDS)
            ]
    ratios = []
    for index, stage in enumerate(("Ready to work", "Saved and removed")):
        floor, ours = (median(each[side][index] for each in rounds) for side in (0, 1))
        ratios.append(ours / floor)
        print(f"{stage}: child {ours:.2f} s; plain git {floor:.2f} s; ratio {ours / floor:.2f}")
    if ratios[0] > AIM:
        raise SystemExit(f"A worktree should cost at most {AIM} times `git worktree add`.")


if __name__ == "__main__":
    trio.run(main)
