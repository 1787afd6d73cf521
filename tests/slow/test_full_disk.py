"""A state folder on a real file system that has no room left."""

import json
import subprocess

from support.project import CLI

SESSION = """
set -e
for n in 1 2 3; do "$0" run --tasks tasks.json >/dev/null 2>&1; done
cat /dev/zero >"$AETHER_ORCHESTRA_STATE/filler" 2>/dev/null || true
"$0" run --tasks tasks.json >/dev/null 2>refusal && exit 9
"$0" prune --older-than 0 >&2
"$0" run --json -t worker Go.
"""


def test_prune_makes_room_on_a_full_disk(project, tmp_path):
    project.orchestra_json(models={"llamacpp:scripted": {"contextWindow": 10**7}})
    task = {"agentName": "worker", "prompt": "word " * 100_000}
    project.write("tasks.json", json.dumps({"tasks": [task]}))
    (state := tmp_path / "state").mkdir()
    small = ["bwrap", "--dev-bind", "/", "/", "--size", str(12 << 20), "--tmpfs", state]
    done = subprocess.run(
        [*small, "sh", "-c", SESSION, CLI], cwd=project.root, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["results"][0]["reason"] == "done"
    assert "prune" in (project.root / "refusal").read_text()
