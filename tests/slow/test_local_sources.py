"""Folders, GGUF files and a Hub on loopback, with the real converter, client and engine."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import pytest
import trio

from aether_orchestra import Job, Notice, open_orchestra

pytestmark = pytest.mark.timeout(1200)


@pytest.fixture(scope="module")
def checkpoint():
    wanted = ["config.json", "tokenizer.json", "model.safetensors"]
    repo = "HuggingFaceTB/SmolLM2-135M-Instruct"
    return Path(huggingface_hub.snapshot_download(repo, allow_patterns=wanted))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves `hub.files` as the repository org/repo, and lists downloads in `hub.fetched`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path.startswith("/api/models/org/repo/tree/"):
                rows = [{"type": "file", "path": n, "size": 1, "oid": "0"} for n in server.files]
                body = json.dumps(rows).encode()
            elif (body := server.files.get(name := self.path.rpartition("/")[2])) is None:
                return self.send_error(404)
            elif self.command == "GET":
                server.fetched.append(name)
            self.send_response(200)
            self.send_header("X-Repo-Commit", "1" * 40)
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("Content-Length", len(body))
            self.end_headers()
            return self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.fetched = {}, []
        threading.Thread(target=server.serve_forever).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("AETHER_HOME", str(tmp_path / "home"))
        yield server
        server.shutdown()


async def run(root, model, notices=None):
    """The outcome of one child with no tools on `local:{model}`."""
    agent = {
        "name": "a",
        "description": "Answers.",
        "model": f"local:{model}",
        "agentInvocable": True,
        "prompts": [{"type": "text", "text": "Be brief."}],
        "modelSettings": {"temperature": 0, "maxTokens": 120},
    }
    (root / ".aether").mkdir(parents=True, exist_ok=True)
    (root / ".aether/settings.json").write_text(json.dumps({"agents": [agent]}))
    async with open_orchestra(root) as orchestra:
        batch = await orchestra.start([Job("a", "What is the capital of France?")])
        async with batch.watch() as events:
            async for event in events:
                if isinstance(event, Notice) and notices is not None:
                    notices.append(event)
        [outcome] = await batch.wait()
    return outcome


async def test_a_folder_is_converted_once_and_the_file_runs_as_any_gguf(checkpoint, hub, tmp_path):
    notices, outcomes = {"one": [], "two": []}, []

    async def convert(name):
        outcomes.append(await run(tmp_path / name, checkpoint, notices[name]))

    async with trio.open_nursery() as nursery:
        for name in notices:
            nursery.start_soon(convert, name)
    assert ["Paris" in outcome.report.summary for outcome in outcomes] == [True, True]
    assert sum(any("converting" in n.message for n in seen) for seen in notices.values()) == 1

    [converted] = (tmp_path / "cache").rglob("*.gguf")
    from_path = await run(tmp_path, converted)
    # With no schema to hold it, so small a model rambles. At temperature 0 it does so alike.
    assert from_path.output, from_path

    hub.files = {"m-F16.gguf": b"", "m-Q8_0.gguf": converted.read_bytes()}
    from_hub = await run(tmp_path, "org/repo", seen := [])
    assert from_hub.output == from_path.output
    assert any("downloading m-Q8_0.gguf" in n.message and 0 < n.fraction <= 1 for n in seen)
    hub.files = {}
    assert (await run(tmp_path, "org/repo")).output == from_path.output
    assert hub.fetched == ["m-Q8_0.gguf"]


async def test_another_family_is_refused_before_its_weights_are_fetched(hub, tmp_path):
    config = b'{"model_type": "gpt2"}'
    hub.files = {"config.json": config, "tokenizer.json": b"{}", "model.safetensors": b"large"}
    outcome = await run(tmp_path, "org/repo")
    assert "only SmolLM2 is converted (its model type is 'gpt2')" in outcome.error
    assert hub.fetched == ["config.json"]


async def test_what_cannot_be_fetched_or_loaded_is_explained(hub, tmp_path, monkeypatch):
    assert "HTTP 404; check the name" in (await run(tmp_path, "org/other")).error
    (tmp_path / "cut.gguf").write_bytes(b"GGUF\x03\0\0\0")
    assert "llama.cpp cannot load" in (await run(tmp_path, "cut.gguf")).error
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "it is not cached" in (await run(tmp_path, "org/repo")).error
