"""The powers in the project's files that an installed coding agent obeys.

They can hold hooks, servers and addresses, and an agent that is started by a program asks nobody.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from aether_orchestra._settings.coding_agents import (
    BUILT_IN,
    PREFIX,
    PRODUCTS,
    CodingAgent,
    Product,
    installed,
    product_of,
)
from aether_orchestra._settings.definitions import Settings
from aether_orchestra._settings.trust import Power

# Claude Code is made to ask whatever its `permissions` allow, and they change with every "always".
_HARMLESS = ("$schema", "permissions", "model")
_MOST_BYTES = 1 << 20


def project_file_powers(product: Product, directory: Path) -> Iterator[Power]:
    """They are the same for a copy of the project, such as a worktree."""
    folders = [directory, *directory.parents]
    top = next((n for n, each in enumerate(folders) if os.path.lexists(each / ".git")), 0)
    for folder in folders[: top + 1]:
        for path in sorted(p for glob in product.project_files for p in folder.glob(glob)):
            if path.is_file() and (digest := _digest(path)):
                text = f"let {PREFIX}{product.name} run the hooks and servers that this file names"
                yield Power.of(os.path.relpath(path, directory), text, digest)


def _digest(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            if path.parent.name == ".claude":
                with suppress(ValueError, AttributeError, RecursionError):
                    keys = json.loads(file.read(_MOST_BYTES)).items()
                    rest = {key: value for key, value in keys if key not in _HARMLESS}
                    return json.dumps(rest, sort_keys=True) if rest else None
                file.seek(0)
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None  # Nor can the agent read it.


def coding_agent_powers(settings: Settings) -> Iterator[Power]:
    """Those of the coding agents that the settings name."""
    models = [m for agent in settings.invocable for m in (agent.model, *agent.fallback_models)]
    entries = {**BUILT_IN, **settings.catalog.coding_agents}
    for model in dict.fromkeys((*models, *settings.catalog.usable_aliases().values())):
        entry = (
            entries.get(name := model.removeprefix(PREFIX)) if model.startswith(PREFIX) else None
        )
        if isinstance(entry, CodingAgent) and (product := product_of(name, entry)):
            yield from project_file_powers(product, settings.root)


def unnamed_agent_powers(settings: Settings) -> Iterator[Power]:
    """Those of the others that could run here, for a caller who names one as the model."""
    entries = settings.catalog.coding_agents.items()
    own = [product_of(name, each) for name, each in entries if isinstance(each, CodingAgent)]
    named = set(coding_agent_powers(settings))
    for product in PRODUCTS.values():
        powers = [p for p in project_file_powers(product, settings.root) if p not in named]
        if powers and (product in own or product in installed(os.environ)):
            yield from powers
