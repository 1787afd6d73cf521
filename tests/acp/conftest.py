import pytest

from support.acp import ScriptedAgent


@pytest.fixture
def acp(project, tmp_path):
    return ScriptedAgent(project, tmp_path / "agent")
