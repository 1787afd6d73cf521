"""Children's changes on the web page, which people pass on."""

import html
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import trio

from aether_orchestra._core.errors import OrchestraError
from aether_orchestra._git.patches import READABLE, patches
from aether_orchestra._orchestra.history import open_store
from aether_orchestra._orchestra.keys import public_environ
from aether_orchestra._orchestra.project import load_project
from aether_orchestra._providers.catalog import key_variables
from aether_orchestra._tools.env_files import EnvFiles
from aether_orchestra._tools.toolset import ToolEnvironment
from aether_orchestra._util.secrets import Secrets
from aether_orchestra._util.text import printable

_MAX_CHARS = 200_000
_OPEN_LINES = 200
# A child may have put a secret there that is known nowhere else.
_NO_ENV_FILES = ("--", *(f":(exclude,glob)**/{name}" for name in (".env*", "*.env", ".dev.vars*")))
_TONES = {"+": "good", "-": "bad", "@": "seen"}


async def read_diffs(root: str, child_ids: Sequence[str], batch_id: str) -> Mapping[str, str]:
    """With secrets hidden as in the journal. If they cannot be known, there are no diffs."""
    store = open_store()
    if children := [saved for each in child_ids if (saved := store.load(each, batch_id))]:
        with suppress(OrchestraError, OSError):
            secrets = await _secrets(root)
            found = await patches(store, children, (*READABLE, *_NO_ENV_FILES))
            return {key: secrets.hide(data.decode(errors="replace")) for key, data in found.items()}
    return {}


async def _secrets(root: str) -> Secrets:
    settings, secrets = load_project(root), Secrets()
    public = public_environ(settings, os.environ, key_variables(settings.catalog), secrets)
    async with trio.open_nursery() as nursery:
        tools = ToolEnvironment(settings=settings, environ=public, nursery=nursery, secrets=secrets)
        await EnvFiles(tools).find()
    return secrets


def diff_html(diff: str, child_id: str) -> Iterator[str]:
    lines = printable(diff[:_MAX_CHARS]).removesuffix("\n").split("\n")
    yield f'<details class="part"{" open" * (len(lines) <= _OPEN_LINES)}>'
    yield '<summary><b>Changes</b></summary><div class="text">'
    for line in lines:
        text, tone = html.escape(line), _TONES.get(line[:1])
        if line.startswith("diff --git "):
            text = f"<b>{text}</b>"
        yield f'<span class="{tone}">{text}</span>\n' if tone else f"{text}\n"
    if len(diff) > _MAX_CHARS:
        yield f"<b>For the rest: aether-orchestra diff {html.escape(child_id)}</b>"
    yield "</div></details>\n"
