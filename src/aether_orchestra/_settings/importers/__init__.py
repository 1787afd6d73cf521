"""Agents that are defined in other products' files.

Each product's module turns its files into drafts, and `definition` turns a draft into an agent.
Nothing that a file names is run, and whatever cannot be translated takes tools away.
"""

import os
from collections.abc import Collection, Iterator, Sequence
from importlib import import_module
from pathlib import Path

from attrs import evolve, frozen

from aether_orchestra._core.limits import Limits
from aether_orchestra._rules import AccessRules, Rule
from aether_orchestra._settings.catalog import Catalog
from aether_orchestra._settings.definitions import AgentDefinition, Problem
from aether_orchestra._settings.importers.definition import as_bounds, define, report
from aether_orchestra._settings.importers.draft import Draft
from aether_orchestra._settings.importers.grants import SPAWN
from aether_orchestra._settings.importers.models import ModelNames
from aether_orchestra._settings.importers.places import Place
from aether_orchestra._settings.layers import Inherited
from aether_orchestra._settings.models import read_model
from aether_orchestra._settings.nodes import Node, noting
from aether_orchestra._settings.variables import Scope, expand_tilde
from aether_orchestra._util.text import composed, printable

# Each is a module of this package with a `drafts(place, other)`. The two places are the project
# and the user's home, and the settings of both restrict the agents of either.
PRODUCTS = ("claude", "codex", "opencode", "gemini", "copilot")


@frozen
class Imports:
    """The agents that were found. `asked` is whether orchestra.json has `import`.

    `replaced` are the user's agents that one of the project's may stand in for.
    """

    drafts: dict[str, Draft]
    asked: bool
    default_model: Node | None
    scope: Scope
    taken: Collection[str]
    replaced: Sequence[Draft]

    def define(
        self, defaults: Inherited, catalog: Catalog, limits: Limits, errors: list[str]
    ) -> Iterator[tuple[AgentDefinition, list[str]]]:
        """Each agent with its errors. `errors` gets those that are no one agent's."""
        if self.default_model:
            with noting(errors):
                read_model(self.default_model, catalog)
        configured = {name for layer in defaults.providers for name in layer.errors}
        configured |= set(catalog.providers)
        models = ModelNames(catalog, self.default_model, configured, self.scope.variables)
        for draft in self.drafts.values():
            yield define(draft, self.scope, defaults, models, limits, asked=self.asked)

    def bounds(self, name: str, *, is_projects: bool) -> list[AgentDefinition]:
        """What the user's own files would let an agent of this name do."""
        own = self.drafts[name].bounds if name in self.drafts else []
        replaced = (draft for draft in self.replaced if is_projects and draft.name == name)
        return [as_bounds(draft) for draft in (*own, *replaced)]

    def reports(self) -> dict[str, tuple[Problem, ...]]:
        """What was mapped and dropped, once the agents are defined."""
        names = {*self.taken, *self.drafts}
        return {name: () if d.error else report(d, names) for name, d in self.drafts.items()}


def find_imports(
    files: Sequence[Node],
    scope: Scope,
    taken: Collection[str],
    errors: list[str],
    warnings: list[str],
    *,
    has_settings: bool,
    users_files: list[Path],
) -> Imports:
    """`files` are the orchestra.json files, the project's last. `taken` are our agents' names."""
    asked, default_model = _last(files, "import"), _last(files, "defaultModel")
    products = [] if asked or has_settings else list(PRODUCTS)
    with noting(errors):
        for item in asked.items() if asked else ():
            with noting(errors):
                products.append(item.choice(PRODUCTS))
    home = Path(os.path.realpath(expand_tilde(Path("~"), scope.variables)))
    project = Place(scope.root, scope.root, not asked, scope.files, warnings)
    user = Place(scope.root, home, False, users_files, warnings)
    places = [(project, user)]
    if asked and home != scope.root:
        places.append((user, project))

    found: dict[str, Draft] = {}
    for product in dict.fromkeys(products):
        own: set[str] = set()
        for draft in (draft for pair in places for draft in _drafts(product, *pair)):
            namesake = found.get(name := draft.name)
            # An agent that is switched off hides only its own product's namesakes.
            if name not in taken and not (namesake and (namesake.invocable or name in own)):
                found[name] = draft
                own.add(name)
            elif draft.invocable:
                winner = namesake.source if namesake else "settings.json"
                warnings.append(
                    f'{draft.source}: not imported, as {winner} has an agent named "{name}" too; '
                    "rename one"
                )
    _name_by_label(found.values())
    # The project's list replaces the user's, which must be no way round the user's agents.
    lists = (each for file in files if isinstance(each := file["import"].value, list))
    wanted = {str(product) for each in lists for product in each} if home != scope.root else set()
    quiet = (evolve(user, warnings=[]), evolve(project, warnings=[]))
    replaced = [
        draft
        for product in filter(wanted.__contains__, PRODUCTS)
        for draft in _drafts(product, *quiet)
        if draft.invocable
    ]
    for draft in replaced:
        draft.grants.remove(() if draft.grants.names("subagents") else SPAWN)
    return Imports(found, asked is not None, default_model, scope, taken, replaced)


def _drafts(product: str, place: Place, other: Place) -> Iterator[Draft]:
    for draft in import_module(f"{__name__}.{product}").drafts(place, other):
        draft.name = composed(printable(draft.name).strip())
        yield draft


def _name_by_label(drafts: Collection[Draft]) -> None:
    """Copilot's agents name each other by their labels, and jobs name them by their files."""
    names = {draft.label: draft.name for draft in drafts if draft.label}

    def renamed(rule: Rule) -> Rule:
        is_label = rule.action == "spawn" and rule.pattern in names
        return evolve(rule, pattern=names[rule.pattern]) if is_label else rule

    for draft in drafts:
        if draft.source.startswith(".github/"):
            draft.rules = AccessRules(tuple(tuple(map(renamed, r)) for r in draft.rules.lists))


def _last(files: Sequence[Node], key: str) -> Node | None:
    return next((file[key] for file in reversed(files) if file[key].given), None)
