"""`checks` in orchestra.json: the commands that judge children's work, by name."""

from collections.abc import Iterable, Mapping

from aether_orchestra._settings.homes import home_of
from aether_orchestra._settings.nodes import Node, noting
from aether_orchestra._util.text import composed, one_line


def read_checks(files: Iterable[Node], errors: list[str], everyone: list[str]) -> dict[str, str]:
    """Later files win. An unreadable entry is left out, and so is what it was meant to replace.

    An unreadable section goes to `everyone`: a bare command may have been meant for all agents.
    """
    checks: dict[str, str] = {}
    for file in files:
        with noting(everyone):
            section = file.once("checks")
            if section.given and not isinstance(section.value, dict):
                raise section.expected("an object", f"; {home_of('checks')}")
            for name in section.object() if section.given else ():
                checks.pop(composed(name), None)
                with noting(errors):
                    checks[composed(name)] = _command(section.once(name))
    return checks


def check_name(node: Node, checks: Mapping[str, str]) -> str:
    if (name := composed(node.text())) not in checks:
        raise node.error(unknown_check(name, checks))
    return name


def unknown_check(name: str, checks: Mapping[str, str]) -> str:
    fix = f"use one of: {', '.join(checks)}" if checks else "the project has none"
    return f"check '{one_line(name, 80)}' is not a key of \"checks\" in orchestra.json; {fix}"


def _command(node: Node) -> str:
    if "\0" in node.text():
        raise node.error("a command cannot hold a NUL character")
    return node.text()
