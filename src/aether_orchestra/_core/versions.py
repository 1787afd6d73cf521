"""What a file held before and after a child changed it, and whether that change is still there."""

import hashlib
import re
from collections import Counter

from attrs import evolve, frozen

ABSENT = ""
_WORD = re.compile(rb"[\w\x80-\xff]+")


def blob_id(data: bytes | None) -> str:
    """git's name for this content, so that a committed file need not be read."""
    if data is None:
        return ABSENT
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()


@frozen
class Versions:
    """`original` is a `blob_id`. The texts are known only while file tools alone changed it."""

    original: str
    before: bytes | None = None
    after: bytes | None = None

    def then(self, later: "Versions") -> "Versions":
        if self.after is None or self.after != later.before:
            return Versions(self.original)
        return evolve(self, after=later.after)

    def is_undone_in(self, data: bytes | None) -> bool:
        if blob_id(data) == self.original:
            return True
        if self.before is None or self.after is None or data is None:
            return False
        # By words, so that neither a formatter nor another's change elsewhere looks like an undo.
        before, after, now = (Counter(_WORD.findall(x)) for x in (self.before, self.after, data))
        added, removed = after - before, before - after
        return (
            bool(added or removed)
            and all(now[word] <= before[word] for word in added)
            and all(now[word] >= before[word] for word in removed)
        )
