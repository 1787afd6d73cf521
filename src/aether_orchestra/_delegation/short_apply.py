"""An apply's short result, made from its full one."""

from aether_orchestra._core.messages import Json
from aether_orchestra._delegation.pages import size
from aether_orchestra._delegation.short import without_empties
from aether_orchestra._delegation.slicing import cut, greatest

_MOST_CHARS = 4000  # of each list, and of the check's output
_CHECK_FAILED = (
    "The merged changes fail the check, so nothing was written. Have a sub-agent mend that with "
    "message_subagent, then apply again."
)
_CONFLICTS = "To have the sub-agents mend their conflicts, call again with resolve true."


def short_apply(result: Json, cap: int) -> Json:
    """`children` has only those that were not applied."""
    check = result["check"]
    failed = bool(check and check["exitCode"])
    lists = {key: result.get(key, []) for key in ("files", "conflicts", "warnings")}
    lists["children"] = [] if failed else [c for c in result["children"] if not c["applied"]]

    def form(room: int) -> Json:
        parts = {key: cut(entries, room)[0] for key, entries in lists.items()}
        counts = {f"{key}Count": len(lists[key]) for key in lists if parts[key] != lists[key]}
        found: Json = without_empties(
            {
                "applied": result["applied"],
                **parts,
                **counts,
                "check": check and check | {"output": check["output"][-room:] * failed},
                "next": _CHECK_FAILED if failed else _CONFLICTS * bool(result["conflicts"]),
            }
        )
        return found

    return form(greatest(1, _MOST_CHARS, lambda room: size(form(room)) <= cap))
