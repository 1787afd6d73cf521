"""What `check` tells of an imported agent's rules, and whether the agent can do its job."""

from collections.abc import Collection, Iterator

from aether_orchestra._rules import matches_name
from aether_orchestra._settings.importers import grants as our
from aether_orchestra._settings.importers.draft import Draft, listed


def rule_notes(draft: Draft) -> Iterator[str]:
    rules = [rule for each in draft.rules.lists for rule in each]
    for effect, verb in (("deny", "denied by"), ("ask", "put to a person by")):
        if origins := dict.fromkeys(rule.origin for rule in rules if rule.effect == effect):
            yield f"some calls are {verb}: {listed(origins)}"
    if draft.grants.allows(our.SHELL) and draft.rules.limit("run", "read", "edit", "fetch"):
        yield (
            "rules judge a command by its text, so a script or a program that it runs can get "
            "past them; only a sandbox confines a shell"
        )


def handicaps(draft: Draft, agents: Collection[str]) -> Iterator[str]:
    """`agents` are the names of all that there are."""
    grants = draft.grants
    if grants.allow == [] and draft.dropped:
        yield "it is left with no tools; list some that exist here"
    elif grants.allows(our.EDIT) and not grants.allows(our.READ):
        yield "it cannot edit a file, as it may not read one first; give it the tool that reads"
    elif grants.allow and grants.filter().deny == ("*",):
        yield "it is left with no tools, as all that it lists are withheld"
    if grants.allows(our.SHELL) and (rule := draft.rules.default("run")) and rule.effect == "ask":
        yield f"its commands need a person, so most fail in an unattended run ({rule.origin})"
    if grants.names("subagents") and grants.allows(our.SPAWN):
        for rule in draft.rules.about("spawn"):
            named = rule.effect == "allow" and "*" not in rule.pattern
            if named and not any(matches_name(rule, name) for name in agents):
                yield f'it is meant to spawn "{rule.pattern}", but there is no such agent here'
