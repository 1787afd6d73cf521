"""The real coding agents that `.ci/run` installs: offline, with a scratch home and dummy keys.

with open_host("codex", tmp_path, steps(call("exec_command", cmd="ls"))) as host:
    host.run(project.root)
    host.model.turns[-1].results
"""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from support.host_model import HostModel
from support.namespace import Namespace
from support.node import npm_program

HOSTS = ("claude", "codex", "opencode", "gemini")
_HEADLESS = {"claude": "-p", "codex": "exec", "opencode": "run", "gemini": "-p"}


class Host:
    """`env` and the user's own settings, under `home`, point the agent at `model`.

    Start any other program beside it as `[*host.network.enter, …]`, with `env=host.env`.
    """

    def __init__(self, name, folder, network, model):
        self.name, self.network, self.model = name, network, model
        self.home, self.log, scratch = folder / "host-home", folder / "host.log", folder / "tmp"
        for each in self.home, scratch:
            each.mkdir(parents=True, exist_ok=True)
        programs = npm_program(name), sys.executable, shutil.which("node"), shutil.which("git")
        path = os.pathsep.join([*(str(Path(each).parent) for each in programs), os.defpath])
        self.env = {"HOME": str(self.home), "TMPDIR": str(scratch), "PATH": path, "LANG": "C.UTF-8"}
        self.configure()

    def configure(self, **settings):
        """Write the user's settings again, with these keys on top."""
        getattr(self, f"_{self.name}")(settings)

    def start(self, folder, *flags, prompt="Go."):
        """One headless turn, in a process group of its own. Its output goes to `log`."""
        word = _HEADLESS[self.name]
        words = [*flags, word] if word.startswith("-") else [word, *flags]
        with self.log.open("a") as log:
            return subprocess.Popen(
                [*self.network.enter, self.name, *words, prompt],
                cwd=folder,
                env=self.env | {"PWD": str(folder)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def run(self, folder, *flags, seconds=240):
        """`start`, and wait for a clean exit."""
        with self.start(folder, *flags) as process:
            try:
                assert process.wait(seconds) == 0, self.log.read_text()[-2000:]
            finally:
                process.kill()

    def _write(self, name, content):
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(content if isinstance(content, str) else json.dumps(content))

    def _claude(self, settings):
        self._write(".claude/settings.json", settings)
        self.env |= {
            "ANTHROPIC_BASE_URL": self.model.url,
            "ANTHROPIC_API_KEY": "dummy-anthropic-key",
            "ANTHROPIC_MODEL": "claude-opus-5-6",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "MCP_CONNECT_TIMEOUT_MS": "30000",  # On a busy machine, it would not wait for a server.
        }

    def _codex(self, settings):
        provider = {"name": "s", "base_url": f"{self.model.url}/v1", "env_key": "OPENAI_API_KEY"}
        top = {"model": "gpt-5.5", "model_provider": "s", "model_providers": {"s": provider}}
        lines = (f"{key} = {_toml(value)}\n" for key, value in (top | settings).items())
        self._write(".codex/config.toml", "".join(lines))
        self.env["OPENAI_API_KEY"] = "dummy-openai-key"

    def _opencode(self, settings):
        options = {"baseURL": f"{self.model.url}/v1", "apiKey": "dummy-opencode-key"}
        provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m": {}}}
        top = {"model": "scripted/m", "provider": {"scripted": provider}}
        self._write(".config/opencode/opencode.json", top | settings)
        self.env |= {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_AUTOUPDATE": "1"}

    def _gemini(self, settings):
        top = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "model": {"name": "gemini-2.5-pro"},
            "privacy": {"usageStatisticsEnabled": False},
        }
        self._write(".gemini/settings.json", top | settings)
        self.env |= {
            "GOOGLE_GEMINI_BASE_URL": self.model.url,
            "GEMINI_API_KEY": "dummy-gemini-key",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
        }


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    return json.dumps(value)


@contextmanager
def open_host(name, folder, script=None):
    with Namespace() as network, HostModel(script, network.listen()) as model:
        yield Host(name, folder, network, model)
