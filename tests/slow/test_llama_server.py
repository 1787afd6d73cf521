"""All three APIs against llama.cpp's own server. `scripts/conda-tools` installs it."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import aclosing, suppress
from functools import partial
from importlib.resources import files
from pathlib import Path

import httpx2
import huggingface_hub
import pytest

from aether_orchestra._core.errors import ModelError
from aether_orchestra._core.messages import (
    AssistantMessage,
    Request,
    ToolCall,
    ToolMessage,
    ToolResult,
    ToolSpec,
    UserMessage,
)
from aether_orchestra._providers.catalog import resolve
from aether_orchestra._providers.local.worker.smollm2 import convert
from aether_orchestra._providers.remote import RemoteModels
from aether_orchestra._settings.definitions import AgentDefinition, ModelSettings, ProviderSettings
from support.project import Project, agent

pytestmark = [
    pytest.mark.timeout(900),
    pytest.mark.parametrize("name", ["llamacpp:chat", "anthropic:messages", "openai:responses"]),
]

PATH = {"type": "string", "enum": ["a.txt", "b.txt", "c.txt"]}
READ = ToolSpec(
    "read", "Reads a file.", {"type": "object", "properties": {"path": PATH}, "required": ["path"]}
)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    program = shutil.which("llama-server")
    assert program, "llama-server is not on PATH; .ci/run shows how to install it"
    folder = tmp_path_factory.mktemp("llama")
    wanted = ["config.json", "tokenizer.json", "model.safetensors"]
    repo = "HuggingFaceTB/SmolLM2-135M-Instruct"
    checkpoint = Path(huggingface_hub.snapshot_download(repo, allow_patterns=wanted))
    convert(wanted, checkpoint.joinpath, folder / "model.gguf", lambda fraction: None)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    template = files("aether_orchestra._providers.local.worker") / "chat.jinja"
    command = [program, "-m", folder / "model.gguf", "--jinja", "--chat-template-file", template]
    command += f"--host 127.0.0.1 --port {port} -t 1 -np 1 -c 2048".split()
    address, log = f"http://127.0.0.1:{port}", folder / "log"
    with log.open("wb") as out, subprocess.Popen(command, stdout=out, stderr=out) as server:
        try:
            while not is_healthy(address):
                assert server.poll() is None, log.read_text()
                time.sleep(0.2)
            yield f"{address}/v1"
        finally:
            server.kill()


def is_healthy(address):
    with suppress(httpx2.TransportError):
        return httpx2.get(f"{address}/health", trust_env=False).is_success
    return False


async def ask(url, name, *messages, **options):
    overrides = {name.partition(":")[0]: ProviderSettings(url=url, auth="none")}
    definition = AgentDefinition(
        name="a", description="", model=name, source="", providers=overrides
    )
    async with aclosing(RemoteModels({})) as models:
        settings = ModelSettings(temperature=0, max_tokens=60)
        model = models.model(resolve(definition, name, {}), settings)
        request = Request(system="Be brief.", messages=messages, **options)
        return await model.respond(request, lambda event: None)


def example(path, word):
    """So small a model calls a tool only after it has seen that done."""
    return (
        UserMessage(f"Read {path}"),
        AssistantMessage("", (ToolCall(f"call_{word}", "read", json.dumps({"path": path})),)),
        ToolMessage(f"call_{word}", ToolResult(word)),
        AssistantMessage(f"It says {word}."),
    )


async def test_a_call_is_made_and_its_result_is_used(url, name):
    history = *example("a.txt", "apple"), *example("b.txt", "lemon"), UserMessage("Read c.txt")
    turn = partial(ask, url, name, *history, tools=(READ,))
    first = await turn()
    [call] = first.message.calls
    assert (first.stop, call.name, json.loads(call.arguments)) == ("end", "read", {"path": "c.txt"})
    second = await turn(first.message, ToolMessage(call.id, ToolResult("cherry")))
    assert "cherry" in second.message.text
    assert second.tokens.input > first.tokens.input + first.tokens.output
    assert second.tokens.cached >= first.tokens.input


async def test_the_output_cap_holds_and_shows(url, name):
    cut = await ask(url, name, UserMessage("Tell a long story."), max_output_tokens=3)
    assert (cut.stop, cut.tokens.output) == ("length", 3)


async def test_overflow_is_recognised(url, name):
    with pytest.raises(ModelError) as caught:
        await ask(url, name, UserMessage("word " * 3000))
    assert caught.value.fault == "overflow"


def test_a_child_with_an_effort_runs_to_its_end(url, name, tmp_path, monkeypatch):
    monkeypatch.setenv("AETHER_HOME", str(tmp_path / "home"))
    project = Project(tmp_path, url)
    settings = {"temperature": 0, "maxTokens": 40}
    project.configure(
        agent(model=name, reasoningEffort="low", modelSettings=settings),
        providers={name.partition(":")[0]: {"url": url, "auth": "none"}},
        mcps=[],
    )
    project.orchestra_json(limits={"maxTurns": 2})
    outcome = project.run("What is the capital of France?")
    assert outcome.reason in ("done", "max_turns", "no_report"), outcome
    assert outcome.output
    assert outcome.usage.input_tokens > 0 < outcome.usage.output_tokens
