import json

import pytest

from aether_orchestra import check


@pytest.fixture
def user(tmp_path, project, model):
    """Writes the user's own files. They hold the provider, so that it is not the project's."""

    def write(settings=None, orchestra=None):
        providers = {"providers": {"llamacpp": {"url": f"{model.url}/v1"}}}
        project.write(tmp_path / "home/settings.json", json.dumps(providers | (settings or {})))
        project.write(tmp_path / "home/orchestra.json", json.dumps(orchestra or {}))

    return write


@pytest.fixture
def clone(project, user, tmp_path, monkeypatch):
    """A project that nobody has approved. `asks()` is what it needs approval for."""
    monkeypatch.delenv("AETHER_ORCHESTRA_TRUST")
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    project.private = project.write(tmp_path / "user/private.md", "PRIVATE WORDS")
    user()
    configure = project.configure
    project.configure = lambda *agents, **top: configure(*agents, **{"providers": {}} | top)
    project.configure()
    project.link = lambda name, to: (project.root / name).symlink_to(to)
    project.asks = lambda: [p.message for p in check(project.root) if "approval" in p.message]
    return project
