"""`install`: the server's entry in a host's configuration for this project."""

import os
import shutil
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from aether_orchestra._cli.hosts.entries import HOSTS, NAME, SERVER, Host, server_program
from aether_orchestra._cli.options import command, say
from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.messages import Json
from aether_orchestra._orchestra import project

_TIMEOUT_FLAG = "--host-timeout"


@command
@click.argument("name", metavar="HOST", type=click.Choice(list(HOSTS), case_sensitive=False))
def install(root: str, name: str) -> None:
    """Register the server with a host, for this project.

    HOST is claude, codex, opencode, gemini, vscode or cursor. The rest of its file stays as it is.
    """
    from aether_orchestra._cli.hosts.variables import GATEWAYS, needed_variables  # slow

    host, settings = HOSTS[name], project.load_project(root)
    paths = [settings.root / file for file in host.files]
    path = next(filter(os.path.lexists, paths), paths[-1])
    if not path.resolve().is_relative_to(settings.root):
        raise UsageError(f"{path} leads out of the project, to {path.resolve()}; nothing changed")
    variables = needed_variables(settings, os.environ)
    if host.lists_variables:
        variables += GATEWAYS
    try:
        before = path.read_bytes() if path.exists() else b""
        after = _edited(before, host, variables)
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"Cannot use {path}, so it is unchanged: {_cause(error)}") from None
    if after == before:
        say(f'{path} already has "{NAME}".')
    else:
        _save(path.resolve(), after)
        say(f'Wrote "{NAME}" to {path}. Restart the host, if it is open.')
    if _entry(host, after.decode("utf-8-sig")).get("enabled") is False:
        say(f'The host will not start "{NAME}" while its "enabled" is false.')
    if not settings.invocable:
        say("This project has no agents yet; `aether-orchestra init` writes some.")
    say(host.approval)


def _edited(data: bytes, host: Host, variables: Sequence[str]) -> bytes:
    """Raises `ValueError`."""
    original = data.decode("utf-8-sig")
    text = unix = original.replace("\r\n", "\n")
    for path, value in _changes(host, _entry(host, text), variables):
        text = host.format.put(text, (host.table, NAME, *path), value)
    if text == unix:
        return data
    if any(_changes(host, _entry(host, text), variables)):
        raise ValueError(f'"{host.table}" is written in a way that cannot be added to')
    newline = "\r\n" if "\r\n" in original else "\n"
    return BOM_UTF8 * data.startswith(BOM_UTF8) + text.replace("\n", newline).encode()


def _entry(host: Host, text: str) -> Json:
    found = host.format.parse(text)
    for key, what in (host.table, "the file"), (NAME, f'"{host.table}"'):
        found = _typed(found, dict, what).get(key, {})
    entry: Json = _typed(found, dict, f'"{NAME}"')
    return entry


def _changes(
    host: Host, entry: Json, variables: Sequence[str]
) -> Iterator[tuple[tuple[str, ...], object]]:
    """What the entry lacks. The user's own flags, variables, timeouts and approvals stay."""
    words = _command_line(host, entry)
    wanted: Json = {"command": words}
    if not host.joins_command:
        wanted = {"command": words[0], "args": words[1:]}
    wanted |= host.fixed | {key: entry.get(key, value) for key, value in host.defaults.items()}
    if host.lists_variables:
        listed = _typed(entry.get("env_vars", []), list, '"env_vars"')
        wanted["env_vars"] = listed + [name for name in variables if name not in listed]
    yield from (((key,), value) for key, value in wanted.items() if entry.get(key) != value)
    if host.reference:
        given = _typed(entry.get("env", {}), dict, '"env"')
        yield from ((("env", n), host.reference.format(n)) for n in variables if n not in given)


def _command_line(host: Host, entry: Json) -> list[str]:
    program = server_program()
    given = entry.get("command", [])
    words = [*(given if isinstance(given, list) else [given])]
    words += _typed(entry.get("args", []), list, '"args"')
    if ("url" in entry or "httpUrl" in entry) or (words and SERVER not in str(words)):
        raise ValueError(f'its "{NAME}" is another server; rename or remove that')
    if not words:
        words = [program, *host.args]
    elif Path(str(words[0])).name == SERVER:  # Anything else starts it in the user's own way.
        words[0] = program
    if host.timeout:
        if _TIMEOUT_FLAG in words:
            del words[(at := words.index(_TIMEOUT_FLAG)) : at + 2]
        limit = entry.get(host.timeout.key, host.defaults.get(host.timeout.key, 0))
        if (limit := _typed(limit, int | float, f'"{host.timeout.key}"')) > 0:
            words += [_TIMEOUT_FLAG, f"{limit / host.timeout.per_second:g}"]
    return words


def _typed(value: Any, kind: Any, what: str) -> Any:
    if not isinstance(value, kind):
        names = {dict: "an object", list: "a list"}
        raise ValueError(f"{what} is not {names.get(kind, 'a number')}")
    return value


def _save(path: Path, data: bytes) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        path.parent.mkdir(exist_ok=True)
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(data)
        draft.replace(path)
    except OSError as error:
        if draft.exists():
            draft.unlink()
        raise UsageError(f"Cannot write {path}: {_cause(error)}") from None


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
