import os
import re

import hypothesis
import pytest

from support.model_server import ModelServer
from support.project import Project
from support.repository import commit_all, run_the_prompt

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")

_OUTSIDE = re.compile(
    r"_(API_KEY|API_BASE|BASE_URL)$|^(ANTHROPIC|AWS|AZURE|CLOUD_ML|GOOGLE|OLLAMA)_"
)


@pytest.fixture(scope="session", autouse=True)
def _no_real_keys_or_settings(tmp_path_factory):
    """Session-wide, so that it also covers servers which a module's tests share."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(filter(_OUTSIDE.search, os.environ)):
            patch.delenv(name)
        # The clouds' default chains would read the user's logins and probe metadata addresses.
        nowhere = str(tmp_path_factory.mktemp("clouds") / "absent")
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
            patch.setenv(name, nowhere)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("GOOGLE_APPLICATION_CREDENTIALS", nowhere)
        patch.setenv("AZURE_TOKEN_CREDENTIALS", "EnvironmentCredential")
        patch.setenv("AETHER_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("AETHER_ORCHESTRA_STATE", str(tmp_path_factory.mktemp("state")))
        patch.setenv("AETHER_ORCHESTRA_TRUST", "1")  # tests/trust goes without
        yield


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def project(tmp_path, model, monkeypatch):
    monkeypatch.setenv("AETHER_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("AETHER_ORCHESTRA_STATE", str(tmp_path / "state"))
    return Project(tmp_path / "my project", model.url)


@pytest.fixture
def repo(project, model):
    """A committed project, whose children run their prompts in a shell."""
    model.script = run_the_prompt
    project.write("lines.txt", "".join(f"line {n}\n" for n in range(1, 21)))
    project.write(".gitignore", "*.log\n.venv\n__pycache__\n")
    commit_all(project.root)
    return project


@pytest.fixture
def language_server_on_path(tmp_path, monkeypatch):
    """Enough for the language tools to be offered. It cannot run."""
    (folder := tmp_path / "servers").mkdir()
    (folder / "ty").touch(0o755)
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{folder}")
