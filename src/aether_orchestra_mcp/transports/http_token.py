"""The token that every caller over HTTP must show. Quick to import."""

import json
import os
import re
import secrets
import shlex
import stat
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import platformdirs

TOKEN_VARIABLE = "AETHER_ORCHESTRA_TOKEN"
_LEAST_CHARS = 16


class Token(NamedTuple):
    """`file` is where it is kept, unless the user gave it."""

    value: str
    file: Path | None = None

    def instructions(self, url: str) -> str:
        """They name the token and never show it, since stderr often goes to a log."""
        headers = {"Authorization": f"Bearer ${{{TOKEN_VARIABLE}}}"}
        entry = {"mcpServers": {"orchestra": {"type": "http", "url": url, "headers": headers}}}
        text = f"The client's entry:\n  {json.dumps(entry)}"
        if self.file:
            export = f"export {TOKEN_VARIABLE}=$(cat {shlex.quote(str(self.file))})"
            text += f"\nThe token is in {self.file}\nBefore you start the client:\n  {export}"
        return text


def required_token(environ: Mapping[str, str]) -> Token:
    """The user's, or else the one in the state directory, made if need be. Raises `ValueError`."""
    if TOKEN_VARIABLE in environ:  # Even if empty: whoever set it expects it to be used.
        return Token(_usable(environ[TOKEN_VARIABLE], TOKEN_VARIABLE))
    state = environ.get("AETHER_ORCHESTRA_STATE")
    path = Path(state or platformdirs.user_state_path("aether-orchestra")).resolve() / "http-token"
    try:
        if not path.exists():
            _create(path)
        found = path.stat()
        if found.st_uid != os.geteuid() or found.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
            raise ValueError(f"Others can use the token in {path}. Delete it, to get a new one.")
        return Token(_usable(path.read_text("utf-8-sig", "replace"), f"The token in {path}"), path)
    except OSError as error:
        why = f"Cannot keep a token in {path}: {error.strerror}. Set {TOKEN_VARIABLE} instead."
        raise ValueError(why) from None


def _create(path: Path) -> None:
    """Whole or not at all, and of two servers that start together, the first wins."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
        print(secrets.token_hex(32), file=draft, flush=True)
        os.link(draft.name, path)


def _usable(text: str, what: str) -> str:
    if not re.fullmatch(f"[!-~]{{{_LEAST_CHARS},}}", token := text.strip()):
        raise ValueError(
            f"{what} must be at least {_LEAST_CHARS} ASCII characters, with no spaces. "
            "Remove it, and the server makes one."
        )
    return token
