"""The `aether-orchestra` command."""

import click

from aether_orchestra._cli.apply import apply, diff, discard
from aether_orchestra._cli.control import cancel, message, watch
from aether_orchestra._cli.history import list_command, prune
from aether_orchestra._cli.init import init, schema
from aether_orchestra._cli.install import install
from aether_orchestra._cli.login import login
from aether_orchestra._cli.options import Group, command, json_option, say, say_json
from aether_orchestra._cli.run import resume, retry, run
from aether_orchestra._cli.show import show
from aether_orchestra._cli.trust import check, trust
from aether_orchestra._cli.worker import worker
from aether_orchestra._orchestra import project
from aether_orchestra._util.open_files import raise_open_files
from aether_orchestra._util.text import one_line


@click.group(cls=Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="aether-orchestra")
def main() -> None:
    """Run batches of the sub-agents that .aether/settings.json defines.

    An ID is a batch's, a child's, the start of either, or `last`: this project's newest batch.

    Exit codes: 0 all succeeded, 1 some child did not, 2 bad usage or configuration,
    130 interrupted.
    """
    raise_open_files()


@command
@json_option
def agents(root: str, as_json: bool) -> None:
    """List the agents that a task can name."""
    settings = project.load_project(root)
    for problem in settings.problems:
        say(str(problem), err=True)
    found = settings.invocable
    if as_json:
        keys = ("name", "description", "model", "source")
        say_json([{key: getattr(agent, key) for key in keys} for agent in found])
        return
    for agent in found:
        say(f"{agent.name} ({agent.model})\n  {one_line(agent.description, 400)}")
    if not found:
        say('No agent in .aether/settings.json has "agentInvocable": true.', err=True)


for _command in (run, resume, show, apply, prune, agents, check, trust, init, schema, worker):
    main.add_command(_command)
for _command in (watch, cancel, message, retry, install, login, diff, discard):
    main.add_command(_command)
main.add_command(list_command, "list")
