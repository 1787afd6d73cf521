"""Codex's `.codex/rules/*.rules`: calls of `prefix_rule` in Starlark. They are parsed, not run."""

import ast
import math
from collections.abc import Iterator
from itertools import product

from aether_orchestra._rules import Effect, Rule
from aether_orchestra._settings.front_matter import BadMarkdown
from aether_orchestra._settings.importers.places import Place

_EFFECTS: dict[str, Effect] = {"forbidden": "deny", "prompt": "ask"}
_MAX_SPELLINGS = 1000


def command_rules(place: Place) -> Iterator[Rule]:
    """Those that restrict. Raises `BadMarkdown` if one cannot be read."""
    for path in place.walk(place.base / ".codex" / "rules", ".rules", deep=False):
        source, line = place.shown(path), 1
        try:
            for node in ast.walk(ast.parse(place.text(path))):
                if isinstance(node, ast.Call) and ast.unparse(node.func) == "prefix_rule":
                    line = node.lineno
                    yield from _rules(node, f"at line {line} of {source}")
        except (SyntaxError, ValueError, TypeError, KeyError, RecursionError) as error:
            raise BadMarkdown(
                f"{source}: the rule at line {getattr(error, 'lineno', None) or line} cannot be "
                'read; write it as prefix_rule(pattern=["git", "push"], decision="forbidden")'
            ) from None


def _rules(call: ast.Call, origin: str) -> Iterator[Rule]:
    given = dict(zip(("pattern", "decision"), call.args, strict=False))
    given |= {each.arg or "decision": each.value for each in call.keywords}
    decision = ast.literal_eval(given["decision"]) if "decision" in given else "allow"
    if decision != "allow":
        words = [[w] if isinstance(w, str) else w for w in ast.literal_eval(given["pattern"])]
        if math.prod(map(len, words)) > _MAX_SPELLINGS:
            raise ValueError
        for each in product(*words):
            yield Rule("run", _EFFECTS[decision], f"{' '.join(each)} *", origin)
