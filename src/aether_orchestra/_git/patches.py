"""Saved changes as patches."""

from aether_orchestra._git.store import Store
from aether_orchestra._util.text import well_formed


async def child_patch(store: Store, child_id: str) -> str:
    """For reading: binary files are only named. It is empty if the child has no changes."""
    if (saved := store.load(child_id)) is None or not saved.result:
        return ""
    return well_formed(await store.git(saved)("diff-tree", "-p", "-M", saved.base, saved.result))
