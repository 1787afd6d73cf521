"""The built-in `tasks` server: a to-do list with subtasks and dependencies."""

from argparse import Namespace
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import lru_cache
from pathlib import Path
from typing import Annotated

from attrs import frozen
from pydantic import Field

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import ToolError
from aether_orchestra._core.messages import Json
from aether_orchestra._settings.definitions import Settings
from aether_orchestra._tools.flags import Flags
from aether_orchestra._tools.tasks.board import Board, Status, TodoTask
from aether_orchestra._tools.tasks.store import FolderStore, MemoryStore
from aether_orchestra._tools.toolset import ToolEnvironment, Toolset
from aether_orchestra._tools.typed import CHANGES, READS, tool, tools_of
from aether_orchestra._util.text import camel

_ADDS = dict.fromkeys(("readOnly", "destructive", "idempotent", "openWorld"), False)

Title = Annotated[str, Field(pattern=r"\S", max_length=1000)]
Deps = Annotated[list[str] | None, "The ids of tasks that must be completed first."]


def _brief(task: TodoTask) -> Json:
    fields = task.fields()
    return {key: fields.get(key) for key in ("id", "title", "status", "parent", "assignee", "deps")}


@frozen
class Tasks:
    _store: FolderStore | MemoryStore

    @tool(_ADDS)
    async def task_create(
        self,
        context: ChildContext,
        title: Title,
        description: str | None = None,
        parent_id: Annotated[str | None, "Makes this a subtask of that top-level task."] = None,
        assignee: str | None = None,
        deps: Deps = None,
    ) -> Json:
        """Add a pending task to the to-do list. This records work; it starts nothing."""
        given = {"title": title, "description": description, "assignee": assignee, "deps": deps}

        def create(board: Board) -> Json:
            return {"task": _brief(board.create(_present(given), parent_id or None))}

        return await self._store.use(create, context, write=True)

    @tool(CHANGES)
    async def task_update(
        self,
        context: ChildContext,
        id: str,
        title: Title | None = None,
        description: str | None = None,
        status: Status | None = None,
        assignee: Annotated[str | None, "Empty to leave the task unassigned."] = None,
        summary: Annotated[str | None, "What came of the task."] = None,
        deps: Deps = None,
        decisions: list[str] | None = None,
        facts: list[str] | None = None,
        next_steps: list[str] | None = None,
        blockers: list[str] | None = None,
        files_read: list[str] | None = None,
        resources: list[str] | None = None,
    ) -> Json:
        """Change a task. Each field that you give replaces the old value, lists too.
        The result names the tasks that this made ready.
        """
        given = _present(
            {
                "title": title,
                "description": description,
                "status": status,
                "assignee": assignee,
                "summary": summary,
                "deps": deps,
                "decisions": decisions,
                "facts": facts,
                "next_steps": next_steps,
                "blockers": blockers,
                "files_read": files_read,
                "resources": resources,
            }
        )
        if not given:
            raise ToolError("Give at least one field to change, such as status.")

        def update(board: Board) -> Json:
            old = board.get(id)
            waiting = [task.id for task in board.tasks() if not board.is_ready(task)]
            new = board.update(id, given)
            others = (board.get(other) for other in waiting if other != id)
            return {
                "task": _brief(new),
                "changes": [camel(key) for key in given if getattr(old, key) != getattr(new, key)],
                "newlyReady": [_brief(task) for task in others if board.is_ready(task)],
            }

        return await self._store.use(update, context, write=True)

    @tool(READS)
    async def task_list(
        self,
        context: ChildContext,
        assignee: str | None = None,
        status: Status | None = None,
        tree_id: Annotated[str | None, "Only this top-level task and its subtasks."] = None,
        ready_only: Annotated[bool, "Only pending tasks whose deps are all completed."] = False,
    ) -> Json:
        """List the tasks that pass every filter given, oldest first."""

        def select(board: Board) -> Json:
            tree = board.get(tree_id).tree if tree_id else None
            found = [
                _brief(task)
                for task in board.tasks()
                if (not assignee or task.assignee == assignee)
                and status in (None, task.status)
                and tree in (None, task.tree)
                and (not ready_only or board.is_ready(task))
            ]
            return {"count": len(found), "tasks": found}

        return await self._store.use(select, context, write=False)

    @tool(READS)
    async def task_get(self, context: ChildContext, id: str) -> Json:
        """Read all that is recorded about one task."""
        task = await self._store.use(lambda board: board.get(id), context, write=False)
        return {"task": task.fields()}


def _present(given: Json) -> Json:
    return {key: value for key, value in given.items() if value is not None}


@lru_cache(maxsize=128)
def _parse(args: tuple[str, ...]) -> Namespace:
    flags = Flags("tasks")
    flags.add_argument("--dir", type=Path, metavar="BASE")
    return flags.parse_args(args)


def _folders(_: ToolEnvironment) -> dict[Path, FolderStore]:
    return {}


def check_args(args: Sequence[str], settings: Settings) -> None:
    _parse(tuple(args))


@asynccontextmanager
async def open_server(
    args: Sequence[str], context: ChildContext, environment: ToolEnvironment
) -> AsyncIterator[Toolset]:
    """One child's task tools."""
    store: FolderStore | MemoryStore = MemoryStore()
    if (base := _parse(tuple(args)).dir) is not None:
        # From the project, not the child's copy of it: siblings are meant to see one list.
        path = environment.settings.root / base / ".aether-tasks" / "active"
        store = environment.shared(_folders).setdefault(path, FolderStore(path))
    yield Toolset(tools_of(Tasks(store)))
