"""Moving commits between two clones of a repository."""

import base64
import os
from collections.abc import Sequence
from secrets import token_hex

from aether_orchestra._core.errors import WorktreeError
from aether_orchestra._git.command import Git
from aether_orchestra._runners.temporal.messages import Pack
from aether_orchestra._util.secrets import Secrets

MAX_PACK_BYTES = 32 << 20


def _lines(items: Sequence[str]) -> bytes:
    return "".join(f"{item}\n" for item in items).encode()


async def pack(git: Git, tips: Sequence[str], haves: Sequence[str], secrets: Secrets) -> Pack:
    """What `tips` hold and `haves` do not. Raises `WorktreeError` for too much, or for a key."""
    # A snapshot has no history, so git leaves out only the files of the trees that are named.
    revisions = _lines([*tips, *(f"^{each}{end}" for each in haves for end in ("", "^{tree}"))])
    done = await git.run(
        "pack-objects", "--revs", "--no-sparse", "--stdout", "--quiet", stdin=revisions
    )
    if (size := len(done.stdout.data)) > MAX_PACK_BYTES:
        raise WorktreeError(
            f"the files come to {size / 2**20:,.0f} MiB compressed, and at most "
            f"{MAX_PACK_BYTES >> 20} MiB go through Temporal; have git ignore the large ones, or "
            "push them and fetch them into the workers' clones"
        )
    if secrets:
        await _refuse_keys(git, revisions, secrets)
    return Pack(base64.b64encode(done.stdout.data).decode())


async def _refuse_keys(git: Git, revisions: bytes, secrets: Secrets) -> None:
    listed = await git.run("rev-list", "--objects", "--stdin", stdin=revisions)
    mark = token_hex(16)
    shown = await git.run("cat-file", f"--batch={mark}%(rest)", stdin=listed.stdout.data)
    for each in shown.stdout.data.split(mark.encode()):
        if secrets.are_in(each):
            name = os.fsdecode(each.partition(b"\n")[0]) or "a commit"
            raise WorktreeError(
                f"{name} holds a key, and keys must not pass through Temporal; take it out, or "
                "have git ignore the file"
            )


async def unpack(git: Git, given: Pack) -> None:
    """git checks every object, and takes a commit only with all that it refers to."""
    await git.run("unpack-objects", "-q", "--strict", stdin=base64.b64decode(given.data))
