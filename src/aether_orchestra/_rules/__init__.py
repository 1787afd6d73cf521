"""Rules about the paths, commands, addresses and agents that one agent may use.

Importers write `AccessRules`. Whatever acts for a child asks its `ChildRules`.
"""

from aether_orchestra._rules.child import ChildRules, Refused
from aether_orchestra._rules.patterns import matches_command, matches_name
from aether_orchestra._rules.rules import AccessRules, Action, Effect, Rule

__all__ = [
    "AccessRules",
    "Action",
    "ChildRules",
    "Effect",
    "Refused",
    "Rule",
    "matches_command",
    "matches_name",
]
