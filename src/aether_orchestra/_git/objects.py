"""Where our snapshots and saved changes are: git objects, outside the user's repository.

No push can send them from here, and no `git gc` can delete them. A recorded commit is `kept`
whole, so it needs nothing of the user's history. There are no refs, and so no lock files: the
records say what is wanted, and whoever uses the folder holds it against `collect`.
"""

import json
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path

import trio
from attrs import field, frozen

from aether_orchestra._git.command import GIT_SECONDS, Git
from aether_orchestra._util.locks import locked

# Blobs can be missing from a partial clone, and must not be fetched for this.
_PACK = ("pack-objects", "--revs", "--quiet", "--non-empty", "--missing=allow-any", "--window=0")


@frozen
class Objects:
    """Ours, at `path`, for the repository whose git directory is `common`."""

    path: Path
    common: Path
    environ: Mapping[str, str] = field(repr=False)

    @property
    def git(self) -> Git:
        """With the repository's settings. It reads both sets of objects, and writes to ours."""
        return self.beside(Git(self.common, self.environ).using(GIT_DIR=self.common))

    def beside(self, git: Git, *others: Path) -> Git:
        """`git`, writing here. `others` are further git directories whose objects it reads."""
        return reading(git, *(each / "objects" for each in (self.common, *others))).using(
            GIT_OBJECT_DIRECTORY=self.path
        )

    def held(self) -> AbstractAsyncContextManager[None]:
        return locked(self.path, GIT_SECONDS, shared=True)

    async def keep(self, git: Git, *commits: str) -> None:
        """Copy here what is not yet in a pack here."""
        await git.lines(*_PACK, "--honor-pack-keep", self.path / "pack" / "pack", stdin=commits)
        self._mark_packs()

    async def collect(self, wanted: Callable[[], Awaitable[Collection[str]]]) -> None:
        """Delete all but the `wanted` commits. Raises `TimeoutError` if the folder is in use."""
        async with locked(self.path, 0.1):
            new = await self.git.lines(*_PACK, self.path / "pack" / "pack", stdin=await wanted())
            self._mark_packs()
            spared = {f"pack-{name}" for name in new}

            def delete() -> None:
                # An index goes before its pack, as git ignores a pack that has none.
                for path in sorted(self.path.glob("*/*")):
                    if path.stem not in spared:
                        path.unlink()

            await trio.to_thread.run_sync(delete)

    def _mark_packs(self) -> None:
        for index in self.path.glob("pack/pack-*.idx"):
            index.with_suffix(".keep").touch()


def reading(git: Git, *folders: Path) -> Git:
    """`git`, with these as the only folders of objects that it reads beside its own."""
    quoted = (json.dumps(str(each), ensure_ascii=False) for each in folders)
    return git.using(GIT_ALTERNATE_OBJECT_DIRECTORIES=":".join(quoted))
