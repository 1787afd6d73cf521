import pytest
from click.testing import CliRunner

from aether_orchestra._cli import main


@pytest.fixture
def cli(project):
    """In this process, which is quicker."""

    def invoke(command, *arguments, code=0, input=None):
        arguments = [command, "--dir", str(project.root), *map(str, arguments)]
        done = CliRunner().invoke(main, arguments, input, catch_exceptions=False, color=True)
        assert done.exit_code == code, done.output
        return done

    return invoke
