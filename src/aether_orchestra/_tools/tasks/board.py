"""Tasks, their rules, and their form in Aether's files: one file a tree, one JSON line a task."""

import codecs
import re
import secrets
from collections.abc import Mapping
from datetime import UTC, datetime
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from aether_orchestra._core.errors import ToolError
from aether_orchestra._core.messages import Json
from aether_orchestra._util.text import one_line

MAX_TASK_BYTES = 256 * 1024
MAX_FILE_BYTES = 16 * 1024 * 1024

Status = Annotated[
    Literal["pending", "inProgress", "completed", "blocked"],
    BeforeValidator(lambda given: "inProgress" if given == "in_progress" else given),
]


class TodoTask(BaseModel):
    """Fields that we do not know are kept, for whoever wrote them."""

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, extra="allow")

    id: str
    title: str
    description: str | None = None
    status: Status
    assignee: str | None = None
    parent: str | None = None
    deps: list[str] = []
    summary: str | None = None
    decisions: list[str] = []
    facts: list[str] = []
    next_steps: list[str] = []
    blockers: list[str] = []
    files_read: list[str] = []
    resources: list[str] = []
    created_at: AwareDatetime
    updated_at: AwareDatetime

    @property
    def tree(self) -> str:
        return self.id.partition(".")[0]

    def fields(self) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)


class Board:
    """The tasks in `files`. A change rewrites one line, so a damaged one stays to be mended.

    `changed` gets the new content of each file that must be saved.
    """

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.changed: dict[str, bytes] = {}
        self.damaged: list[str] = []
        self._lines = {
            name: data.removeprefix(codecs.BOM_UTF8).splitlines() for name, data in files.items()
        }
        self._tasks: dict[str, TodoTask] = {}
        self._places: dict[str, tuple[str, int]] = {}
        for name, lines in self._lines.items():
            for index, line in enumerate(lines):
                try:
                    task = TodoTask.model_validate_json(line)
                except ValidationError:
                    if line.strip():
                        self.damaged.append(f"{name}:{index + 1}")
                else:
                    self._tasks[task.id], self._places[task.id] = task, (name, index)

    def tasks(self) -> list[TodoTask]:
        return sorted(self._tasks.values(), key=lambda task: task.created_at)

    def get(self, id: str) -> TodoTask:
        if id not in self._tasks:
            raise ToolError(f"There is no task {one_line(id, 60)!r}; task_list gives the ids.")
        return self._tasks[id]

    def is_ready(self, task: TodoTask) -> bool:
        deps = map(self._tasks.get, task.deps)
        return task.status == "pending" and all(dep and dep.status == "completed" for dep in deps)

    def create(self, given: Json, parent: str | None) -> TodoTask:
        if parent is None:
            id = self._tree_id()
            file = f"{id}.jsonl"
        elif (tree := self.get(parent).tree) != parent:
            raise ToolError(f"{parent} is a subtask and cannot have its own; use parentId {tree}.")
        else:
            id, file = self._subtask_id(parent), self._places[parent][0]
        now = datetime.now(UTC)
        blank = TodoTask(
            id=id, title="", status="pending", parent=parent, created_at=now, updated_at=now
        )
        return self._put(self._revised(blank, given), file, len(self._lines.get(file, ())))

    def update(self, id: str, given: Json) -> TodoTask:
        task = self._revised(self.get(id), given | {"updated_at": datetime.now(UTC)})
        return self._put(task, *self._places[id])

    def _tree_id(self) -> str:
        while True:
            id = f"at-{secrets.token_hex(4)}"
            if id not in self._tasks and f"{id}.jsonl" not in self._lines:
                return id

    def _subtask_id(self, parent: str) -> str:
        """Past any that a line mentions, so that a damaged task's id is never given out again."""
        mention = re.compile(re.escape(f'"{parent}.'.encode()) + rb"(\d{1,9})")
        lines = (line for file in self._lines.values() for line in file)
        numbers = (int(number) for line in lines for number in mention.findall(line))
        number = max(numbers, default=0) + 1
        while f"{parent}.{number}" in self._tasks:
            number += 1
        return f"{parent}.{number}"

    def _revised(self, task: TodoTask, given: Json) -> TodoTask:
        changes: Json = {key: None if value == "" else value for key, value in given.items()}
        if "deps" in given:
            changes["deps"] = [self.get(dep).id for dep in dict.fromkeys(given["deps"])]
            self._refuse_cycle(task.id, changes["deps"])
        return task.model_copy(update=changes)

    def _refuse_cycle(self, id: str, deps: list[str]) -> None:
        """Look only at what `deps` lead to: a cycle elsewhere must not stop this change."""
        graph, unseen = {id: deps}, list(deps)
        while unseen:
            if (other := unseen.pop()) not in graph and other in self._tasks:
                graph[other] = self._tasks[other].deps
                unseen += graph[other]
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            cycle = one_line(" -> ".join(reversed(error.args[1])), 400)
            raise ToolError(f"These deps make a cycle, {cycle}. Nothing was changed.") from None

    def _put(self, task: TodoTask, file: str, index: int) -> TodoTask:
        line = task.model_dump_json(by_alias=True, exclude_defaults=True).encode()
        if len(line) > MAX_TASK_BYTES:
            raise ToolError(f"A task can be {MAX_TASK_BYTES:,} bytes; put more in a file.")
        lines = self._lines.setdefault(file, [])
        lines[index : index + 1] = [line]
        data = b"\n".join([*lines, b""])
        if len(data) > MAX_FILE_BYTES:
            raise ToolError(f"A task with its subtasks can be {MAX_FILE_BYTES:,} bytes.")
        self._tasks[task.id], self._places[task.id] = task, (file, index)
        self.changed[file] = data
        return task
