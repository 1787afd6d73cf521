"""What an apply did."""

from typing import final

from attrs import field, frozen

from aether_orchestra._core.messages import Json
from aether_orchestra._core.outcomes import Check


@final
@frozen
class AppliedChild:
    """One child's part in an apply: whether its changes were written, and where they conflict."""

    child_id: str
    applied: bool
    conflicts: tuple[str, ...] = ()


@final
@frozen
class Applied:
    """What an apply did. `applied` is true only if all that was asked for was written cleanly.

    `files` were written or deleted, or committed to `branch`. `conflicts` are those of all the
    `children`. `check` is the run on the merged tree; if it failed, nothing was written.
    """

    applied: bool
    files: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()
    children: tuple[AppliedChild, ...] = field(default=(), kw_only=True, eq=False)
    check: Check | None = field(default=None, kw_only=True, eq=False)
    branch: str | None = field(default=None, kw_only=True, eq=False)
    warnings: tuple[str, ...] = field(default=(), kw_only=True, eq=False)

    def as_json(self) -> Json:
        """As `apply --json` prints it."""
        check = self.check
        return {
            "applied": self.applied,
            "files": list(self.files),
            "conflicts": list(self.conflicts),
            "children": [
                {"childId": c.child_id, "applied": c.applied, "conflicts": list(c.conflicts)}
                for c in self.children
            ],
            "check": check
            and {"name": check.name, "exitCode": check.exit_code, "output": check.output},
            **({"branch": self.branch} if self.branch else {}),
            **({"warnings": list(self.warnings)} if self.warnings else {}),
        }
