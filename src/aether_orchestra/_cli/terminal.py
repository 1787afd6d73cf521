"""Putting children's questions to the person at the terminal."""

import os
import termios
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import click
import trio

from aether_orchestra._cli.options import say
from aether_orchestra._core.questions import Answer, Question
from aether_orchestra._schema.forms import FormField, form_fields
from aether_orchestra._util.text import one_line

# So that a reply meant for a withdrawn question does not land on the next one.
_SETTLE_SECONDS = 1.0
_YES_OR_NO = {"y": True, "yes": True, "n": False, "no": False}


class Terminal:
    """Shares stderr between questions, one at a time, and progress, which waits for them.

    `make_way` takes the live table off the screen, while there is one. `title_of` gives a
    child's title by its id.
    """

    def __init__(self) -> None:
        self.make_way: Callable[[], None] | None = None
        self.title_of: Callable[[str], str | None] = lambda _: None
        self._turn = trio.Lock()
        self._held: list[str] | None = None
        self._settled_at = float("-inf")

    @property
    def asking(self) -> bool:
        """Whether a question is on the screen."""
        return self._held is not None

    def say(self, line: str) -> None:
        """Print a line of progress now, or after the question on the screen."""
        if self._held is None:
            self._clear()
            say(line, err=True)
        else:
            self._held.append(line)

    @asynccontextmanager
    async def screen(self) -> AsyncIterator[None]:
        """Have the screen to oneself, between questions."""
        async with self._turn:
            yield

    def _clear(self) -> None:
        if self.make_way is not None:
            self.make_way()

    async def ask(self, question: Question) -> Answer | None:
        """An `on_question` callback."""
        async with self._turn:
            await trio.sleep_until(self._settled_at)
            if (keyboard := _open_keyboard()) is None:
                return None
            self._clear()
            held = self._held = []
            try:
                async with keyboard:
                    return await _converse(keyboard, question, self.title_of(question.child_id))
            except EOFError:
                say("\nDismissed.", err=True)
                return Answer("cancel")
            except trio.BrokenResourceError:  # the terminal hung up
                return None
            except trio.Cancelled:
                self._settled_at = trio.current_time() + _SETTLE_SECONDS
                say("\nThe question is withdrawn.", err=True)
                raise
            finally:
                self._held = None
                for line in held:
                    self.say(line)


def _open_keyboard() -> trio.lowlevel.FdStream | None:
    """The terminal that shows stderr, unless there is none or we are a background job on it.

    Opened afresh: stdin may be the task file, and making it non-blocking would affect the shell.
    """
    with suppress(OSError, termios.error):
        if os.tcgetpgrp(2) == os.getpgrp():
            termios.tcflush(2, termios.TCIFLUSH)  # what was typed ahead answers nothing
            return trio.lowlevel.FdStream(os.open(os.ttyname(2), os.O_RDONLY | os.O_NOCTTY))
    return None


async def _converse(
    keyboard: trio.abc.ReceiveStream, question: Question, title: str | None
) -> Answer | None:
    who = one_line(f"{title or question.task_id} {question.agent_name}")
    try:
        fields = form_fields(question.schema)
    except ValueError as error:  # an external server can send any schema
        say(f"{who} has a question whose form cannot be shown: {error}", err=True)
        return None
    say(f"\n{who} asks (Ctrl-D dismisses):\n{question.message}\n", err=True)
    if not fields:
        agreed = await _fill(keyboard, FormField("answer", "boolean", True, {}, {}))
        return Answer("accept" if agreed else "decline")
    values = {field.name: await _fill(keyboard, field) for field in fields}
    return Answer("accept", {name: value for name, value in values.items() if value is not None})


async def _fill(keyboard: trio.abc.ReceiveStream, field: FormField) -> Any:
    if about := field.schema.get("description"):
        say(str(about), err=True)
    while True:
        click.echo(_prompt(field), err=True, nl=False)
        text = await _read_line(keyboard)
        value = _parse(field, text) if text else field.schema.get("default")
        if (error := field.error(value)) is None:
            return value
        say(f"That {error}.", err=True)


def _prompt(field: FormField) -> str:
    choices = (v if v == label else f"{v} = {label}" for v, label in field.choices.items())
    hints = ["yes/no" if field.kind == "boolean" else "/".join(choices)]
    if field.kind == "array":
        hints.append("commas between")
    if "default" in field.schema:
        hints.append(f"default {field.schema['default']}")
    elif not field.required:
        hints.append("optional")
    hint = "; ".join(filter(None, hints))
    label = field.schema.get("title") or field.name
    return one_line(f"{label} [{hint}]:" if hint else f"{label}:", 4000) + " "


def _parse(field: FormField, text: str) -> Any:
    """The value that `text` spells, or else the text, for `FormField.error` to refuse."""

    def choice(word: str) -> str:
        same = (value for value in field.choices if value.casefold() == word.casefold())
        return word if word in field.choices else next(same, word)

    if field.kind == "boolean":
        return _YES_OR_NO.get(text.lower(), text)
    if field.kind == "array":
        words = [text] if choice(text) in field.choices else text.split(",")
        return [choice(word.strip()) for word in words]
    if field.kind in ("integer", "number"):
        for number in (int, float):
            with suppress(ValueError):
                return number(text)
    return choice(text)


async def _read_line(keyboard: trio.abc.ReceiveStream) -> str:
    line = b""
    while not line.endswith(b"\n"):
        if not (more := await keyboard.receive_some()):
            raise EOFError
        line += more
    return line.decode(errors="replace").strip()
