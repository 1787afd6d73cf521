"""Fills each `<!-- generated: PART -->` line of the manual's reference.

It asks the installed product, through the surfaces that users have, so a new command, key or tool
appears by itself. `python docs/generate.py PAGE` prints a page with its parts filled.
"""

import inspect
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import distribution
from pathlib import Path
from typing import Any
from unittest.mock import patch

import anyio
import click
from click.testing import CliRunner
from mcp import Client, StdioServerParameters

from aether_orchestra import Agent, Job, Succeeded, run_sync
from aether_orchestra.testing import ScriptedModel, report

Schema = dict[str, Any]

MARKER = re.compile(r"^<!-- generated: (.+) -->$", re.M)
PROGRAMS = distribution("aether-orchestra").entry_points.select(group="console_scripts")
REQUIRED_FLAGS = {"skills": ["--dir", "skills"]}


def fill(markdown: str) -> str:
    return MARKER.sub(lambda marker: "\n\n".join(generate(marker[1])), markdown)


def generate(part: str) -> Iterable[str]:
    match part.split():
        case ["commands"]:
            return (text for each in PROGRAMS for text in command(each.name, each.load()))
        case ["orchestra.json"]:
            return orchestra_json()
        case ["mcp", "tools"]:
            return mcp_tools()
        case ["tools", "of", *servers]:
            return builtin_tools(servers)
        case ["module", name]:
            return [f"```{{eval-rst}}\n.. automodule:: {name}\n```"]
    raise ValueError(f"docs/generate.py has no part named {part!r}")


# Markdown


def prose(text: str | None) -> str:
    """Help text as Markdown: but for code spans and bold words, nothing in it is markup."""
    pieces = re.split(r"(`[^`]*`|\*\*\w+\*\*)", inspect.cleandoc(text or "").replace("\b", ""))
    pieces[::2] = [re.sub(r"[*_\[\\<]", r"\\\g<0>", piece) for piece in pieces[::2]]
    return "".join(pieces)


def table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> Iterator[str]:
    def line(cells: Iterable[str]) -> str:
        return "".join("| " + " ".join(c.split()).replace("|", r"\|") + " " for c in cells) + "|"

    if body := list(map(line, rows)):
        yield "\n".join([line(header), line("---" for _ in header), *body])


# Commands


def command(name: str, it: click.Command, shared: Iterable[tuple[str, str]] = ()) -> Iterator[str]:
    """A group's table has the options that all of its commands take."""
    context = click.Context(it, info_name=name)
    members = dict(sorted(it.commands.items())) if isinstance(it, click.Group) else {}
    if members:
        first, *others = map(options, members.values())
        shared = rows = [row for row in first if all(row in other for other in others)]
    else:
        rows = [row for row in options(it) if row not in shared]
    yield f"### {name.partition(' ')[2]}" if " " in name else f"## {name}"
    yield f"`{' '.join([name, *it.collect_usage_pieces(context)])}`"
    yield prose(it.help)
    yield from table(("Option of every command" if members else "Option", "Meaning"), rows)
    for word, member in members.items():
        yield from command(f"{name} {word}", member, shared)


def options(it: click.Command) -> list[tuple[str, str]]:
    records = (each.get_help_record(click.Context(it)) for each in it.params)
    return [(f"`{flags}`", prose(text)) for flags, text in filter(None, records) if text]


# JSON Schemas


def kind(schema: Schema) -> str:
    if choices := schema.get("anyOf"):
        return " or ".join(kind(each) for each in choices if each.get("type") != "null")
    if values := schema.get("enum"):
        return " or ".join(f"`{value}`" for value in values if value is not None)
    if isinstance(items := schema.get("items"), dict):
        return f"list of {kind(items)}"
    if isinstance(values := schema.get("additionalProperties"), dict):
        return f"{kind(values)} by name"
    types = schema.get("type", "any")
    return types if isinstance(types, str) else " or ".join(t for t in types if t != "null")


def fields(schema: Schema, path: str = "", seen: dict[str, str] | None = None) -> Iterator[tuple]:
    """A row for each key at any depth. An object that comes twice is listed once."""
    seen = {} if seen is None else seen
    if isinstance(items := schema.get("items"), dict):
        yield from fields(items, f"{path}[]", seen)
    if isinstance(values := schema.get("additionalProperties"), dict):
        yield from fields(values, f"{path}.NAME", seen)
    for key, inner in schema.get("properties", {}).items():
        name = f"{path}.{key}".removeprefix(".")
        notes = [prose(inner.get("description"))]
        if key in schema.get("required", ()):
            notes.insert(0, "Required.")
        if inner.get("default") not in (None, "", False):
            notes.append(f"Default `{json.dumps(inner['default'])}`.")
        if most := inner.get("maximum") or inner.get("maxItems") or inner.get("maxLength"):
            notes.append(f"At most {most:,}{' characters' * ('maxLength' in inner)}.")
        first = (
            seen.setdefault(json.dumps(keys), name) if (keys := inner.get("properties")) else name
        )
        if first != name:
            notes.append(f"The keys of `{first}`.")
        yield f"`{name}`", kind(inner), " ".join(notes)
        if first == name:
            yield from fields(inner, name, seen)


def orchestra_json() -> Iterator[str]:
    program = PROGRAMS["aether-orchestra"].load()
    schema = json.loads(CliRunner().invoke(program, ["schema"], catch_exceptions=False).stdout)
    return table(("Key", "Type", "Meaning"), fields(schema))


# Tools


@contextmanager
def sample_project() -> Iterator[str]:
    """A project in which every optional tool and argument is offered, and nobody's own files."""
    agent = {
        "name": "AGENT",
        "description": "its description",
        "model": "MODEL",
        "agentInvocable": True,
        "prompts": [{"type": "text", "text": "Report."}],
    }
    extras = {"checks": {"CHECK": "true"}, "modelAliases": {"MODEL": "ollama:unused"}}
    with tempfile.TemporaryDirectory() as scratch:
        home, root = Path(scratch, "home"), Path(scratch, "project")
        home.mkdir()
        (home / "settings.json").write_text(json.dumps({"agents": [agent]}))
        (home / "orchestra.json").write_text(json.dumps(extras))
        (home / "ty").touch(0o755)  # The language tools are offered only if there is a server.
        variables = {
            "PATH": f"{os.environ['PATH']}:{home}",
            "HOME": str(home),
            "AETHER_HOME": str(home),
            "AETHER_ORCHESTRA_STATE": str(Path(scratch, "state")),
            "BRAVE_SEARCH_API_KEY": "never-sent",
        }
        with patch.dict(os.environ, variables, clear=True):
            subprocess.run(["git", "init", "--quiet", root], check=True)
            yield str(root)


def mcp_tools() -> Iterator[str]:
    async def ask(root: str) -> Any:
        program = str(Path(sys.executable).with_name("aether-orchestra-mcp"))
        server = StdioServerParameters(command=program, env=dict(os.environ), cwd=root)
        with anyio.fail_after(60):
            async with Client(server) as client:
                return (await client.list_tools()).tools

    with sample_project() as root:
        tools = anyio.run(ask, root)
    for tool in tools:
        yield f"### {tool.name}"
        yield prose(tool.description)
        yield from table(("Argument", "Type", "Meaning"), fields(tool.input_schema))


def builtin_tools(servers: list[str]) -> Iterator[str]:
    model = ScriptedModel(report("Seen."))
    flags = {name: REQUIRED_FLAGS.get(name, []) for name in servers}
    reader = Agent("reader", "Sees the tools", model=model, servers=flags)
    with sample_project() as root:
        [outcome] = run_sync([Job("reader", "Report.")], root=root, agents=[reader])
    if not isinstance(outcome, Succeeded):
        raise RuntimeError(f"Cannot list the tools of {servers}: {outcome.error}")
    for tool in model.requests[0].tools:
        hints = ", ".join(f"`{hint}`" for hint, holds in tool.hints.items() if holds)
        yield f"### {tool.name}"
        if servers != ["subagents"]:  # These are the MCP server's tools, described on its page.
            yield prose(tool.description)
            yield from table(("Argument", "Type", "Meaning"), fields(tool.parameters))
        if hints:
            yield f"Hints: {hints}."


if __name__ == "__main__":
    print(fill(Path(sys.argv[1]).read_text("utf-8")))
