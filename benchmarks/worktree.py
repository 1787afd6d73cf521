"""In a repository of 10,000 files: a worktree beside git's own, and one apply beside 40."""

import os
import random
import tempfile
import time
from pathlib import Path
from statistics import median

import trio

from aether_orchestra import Job, TurnStarted, open_orchestra
from support.model_server import ModelServer, call, report
from support.project import Project
from support.repository import commit_all, git

FILES, ROUNDS, AIM = 10_000, 7, 1.5
CHILDREN, APPLY_AIM = 40, 3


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


async def applies(orchestra, root: Path) -> tuple[float, float]:
    """Seconds to apply one child, and a whole batch."""
    batch = await orchestra.start([Job("worker", "{item}", isolation="worktree", each=CHILDREN)])
    [task] = await batch.wait()
    seconds: dict[int, list[float]] = {1: [], CHILDREN: []}
    for _ in range(ROUNDS):
        for count, key in ((1, task.items[0].child_id), (CHILDREN, batch.id)):
            began = time.perf_counter()
            result = await orchestra.apply(key)
            seconds[count].append(time.perf_counter() - began)
            assert result.applied
            assert len(result.files) == count
            for name in result.files:
                (root / name).unlink()
            for note in Path(os.environ["AETHER_ORCHESTRA_STATE"]).glob("changes/*/*.landed"):
                note.unlink()  # so that each round is a first apply
    return median(seconds[1]), median(seconds[CHILDREN])


def script(seen):
    name = f"new{seen.prompt.split()[0]}.txt" if seen.prompt[0].isdigit() else "new.txt"
    return report("Done.") if seen.turn else call("coding__write_file", filePath=name, content="x")


async def main() -> None:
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
            one, many = await applies(orchestra, project.root)
    ratios = []
    for index, stage in enumerate(("Ready to work", "Saved and removed")):
        floor, ours = (median(each[side][index] for each in rounds) for side in (0, 1))
        ratios.append(ours / floor)
        print(f"{stage}: child {ours:.2f} s; plain git {floor:.2f} s; ratio {ours / floor:.2f}")
    print(f"Apply: one child {one:.2f} s; {CHILDREN} children {many:.2f} s; ratio {many / one:.2f}")
    if many / one > APPLY_AIM:
        raise SystemExit(f"{CHILDREN} children should cost at most {APPLY_AIM} times one to apply.")
    if ratios[0] > AIM:
        raise SystemExit(f"A worktree should cost at most {AIM} times `git worktree add`.")


if __name__ == "__main__":
    trio.run(main)
