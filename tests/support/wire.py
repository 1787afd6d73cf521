"""A raw JSON-RPC client for MCP servers on stdio, for black-box checks.

It validates nothing and hides nothing: results are the dicts that were on the wire.

    with WireClient(["my-server"], protocol=MODERN, tasks=True) as client:
        created = client.call_tool("work", {"runInBackground": True})
        task = task_id(created)
        client.cancel_task(task)
        assert client.await_task(task).status == "cancelled"

=========  ==========  ==============================================================
protocol   tasks       what the server sees
=========  ==========  ==============================================================
LEGACY     False       `initialize`; plain calls
LEGACY     True        `initialize` with `capabilities.tasks`; `task: {}` on each call
MODERN     False       `server/discover`; `_meta` envelope on each request
MODERN     True        the same, with the tasks extension in the envelope
=========  ==========  ==============================================================

`call_tool(..., as_task=...)` overrides `tasks` for one call. POSIX only.
"""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any, Self, TypeVar

Json = dict[str, Any]
T = TypeVar("T")

LEGACY = "2025-11-25"
MODERN = "2026-07-28"
TASKS_EXTENSION = "io.modelcontextprotocol/tasks"
TERMINAL = frozenset({"completed", "failed", "cancelled"})


class RpcError(Exception):
    """The server answered with a JSON-RPC error."""

    def __init__(self, error: Json) -> None:
        super().__init__(f"{error.get('code')}: {error.get('message')}")
        self.error = error
        self.code = error.get("code")
        self.data = error.get("data")


class ServerGone(Exception):
    """The server closed its end of a pipe."""


@dataclass(frozen=True)
class TaskOutcome:
    """How a task ended, in the same form for both dialects."""

    status: str
    result: Json | None  # the tool result, if there is one
    error: Json | None  # the JSON-RPC error, if there is one
    polls: list[Json]  # every `tasks/get` answer, oldest first


def task_id(result: Json) -> str | None:
    """Return the id of the task that a `tools/call` result announces, or None."""
    if result.get("resultType") == "task":
        return str(result["taskId"])
    task = result.get("task")
    return str(task["taskId"]) if isinstance(task, dict) else None


class WireClient:
    """One server process and one connection to it.

    `env` replaces the whole environment, as in `subprocess`. `name` is the client's own.
    `elicitation` is that capability, `{}` for forms; the attribute can change between modern calls.
    A wait that lasts longer than `timeout` seconds raises `TimeoutError`.
    """

    def __init__(
        self,
        command: Sequence[str | os.PathLike[str]],
        *,
        protocol: str = MODERN,
        tasks: bool = False,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        timeout: float = 60.0,
        name: str = "wire",
        elicitation: Json | None = None,
        roots: bool = False,
    ) -> None:
        self.protocol = protocol
        self.modern = protocol >= MODERN
        self.tasks = tasks
        self.elicitation = elicitation
        self.roots = roots
        self.timeout = timeout
        self.server: Json = {}  # the `initialize` or `server/discover` result
        self.notifications: list[Json] = []
        self.requests: list[Json] = []  # the server's, until `next_request` takes them
        self.responses: dict[int | str | None, Json] = {}  # whole messages, by request id
        self.junk: list[str] = []  # stdout lines that were not JSON-RPC
        self.stderr_lines: list[str] = []
        self.forced = False  # whether `close` had to signal the server
        self.info = {"name": name, "version": "1"}
        self.reading = threading.Event()  # clear it to act as a client that has stopped reading
        self.reading.set()
        self._ids = itertools.count(1)
        self._eof = False
        self._changed = threading.Condition()
        self._writing = threading.Lock()
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, env=env, cwd=cwd, start_new_session=True
        )
        self._stdin = self.process.stdin
        self._readers = [
            threading.Thread(target=self._read_stdout, args=(self.process.stdout,), daemon=True),
            threading.Thread(target=self._read_stderr, args=(self.process.stderr,), daemon=True),
        ]
        for reader in self._readers:
            reader.start()

    def __enter__(self) -> Self:
        try:
            self.handshake()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    # Connection

    def handshake(self) -> Json:
        """Send `server/discover`, or `initialize` and `notifications/initialized`."""
        if self.modern:
            self.server = self.request("server/discover")
        else:
            capabilities = self._capabilities(self.tasks)
            self.server = self.request(
                "initialize",
                {
                    "protocolVersion": self.protocol,
                    "capabilities": capabilities,
                    "clientInfo": self.info,
                },
            )
            self.notify("notifications/initialized")
        return self.server

    def close_stdin(self) -> None:
        """Give the server end of input, without waiting for it to exit."""
        with self._writing, contextlib.suppress(OSError):
            self._stdin.close()

    def close(self, grace: float = 30.0) -> int:
        """Close stdin and return the exit code. A server that lingers is signalled."""
        self.close_stdin()
        for sig in (signal.SIGTERM, signal.SIGKILL):
            try:
                self.process.wait(grace)
                break
            except subprocess.TimeoutExpired:
                self.forced = True
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self.process.pid, sig)  # the group that this object created
        code = self.process.wait()
        self.reading.set()
        for reader in self._readers:
            reader.join(1.0)  # a leaked grandchild may keep a pipe open
        return code

    @property
    def stderr(self) -> str:
        return "".join(self.stderr_lines)

    # Messages

    def send_line(self, line: str) -> None:
        """Write one line exactly as given, for malformed-input checks."""
        try:
            with self._writing:
                self._stdin.write(line.encode() + b"\n")
                self._stdin.flush()
        except (OSError, ValueError) as exc:
            raise ServerGone(f"stdin is closed; stderr ends: {self.stderr[-2000:]}") from exc

    def notify(self, method: str, params: Json | None = None) -> None:
        self._send({"method": method} if params is None else {"method": method, "params": params})

    def start(self, method: str, params: Json | None = None, *, tasks: bool | None = None) -> int:
        """Send a request and return its id at once."""
        params = dict(params or {})
        if self.modern:
            params["_meta"] = {
                "io.modelcontextprotocol/protocolVersion": self.protocol,
                "io.modelcontextprotocol/clientInfo": self.info,
                "io.modelcontextprotocol/clientCapabilities": self._capabilities(
                    self.tasks if tasks is None else tasks
                ),
                **params.get("_meta", {}),
            }
        request_id = next(self._ids)
        self._send({"id": request_id, "method": method, "params": params})
        return request_id

    def wait(self, request_id: int, timeout: float | None = None) -> Json:
        """Return a request's result, or raise `RpcError`."""
        response = self._until(
            lambda: self.responses.get(request_id), f"response {request_id}", timeout
        )
        if "error" in response:
            raise RpcError(response["error"])
        result: Json = response["result"]
        return result

    def request(
        self, method: str, params: Json | None = None, timeout: float | None = None
    ) -> Json:
        return self.wait(self.start(method, params), timeout)

    def cancel_request(self, request_id: int, reason: str = "cancelled by the client") -> None:
        """Send `notifications/cancelled`. Expect no response to the request afterwards."""
        self.notify("notifications/cancelled", {"requestId": request_id, "reason": reason})

    def notified(self, method: str) -> list[Json]:
        """Return the params of every `method` notification so far."""
        return [n.get("params", {}) for n in list(self.notifications) if n["method"] == method]

    def wait_notification(
        self,
        method: str,
        where: Callable[[Json], bool] = lambda _: True,
        timeout: float | None = None,
    ) -> Json:
        """Return the params of the first matching notification, past or future."""
        return self._until(
            lambda: next(filter(where, self.notified(method)), None), method, timeout
        )

    def next_request(self, timeout: float | None = None) -> Json:
        """Take the oldest request from the server, as a whole message."""
        self._until(lambda: self.requests or None, "request from the server", timeout)
        return self.requests.pop(0)

    def respond(self, request: Json, **result_or_error: object) -> None:
        self._send({"id": request["id"], **result_or_error})

    # Tools

    def list_tools(self) -> list[Json]:
        return self.request("tools/list")["tools"]

    def start_tool(
        self,
        name: str,
        arguments: Json | None = None,
        *,
        as_task: bool | None = None,
        progress_token: str | int | None = None,
        extra: Json | None = None,
    ) -> int:
        """Send `tools/call` and return the request id. `extra` is merged into the params."""
        as_task = self.tasks if as_task is None else as_task
        params: Json = {"name": name, "arguments": arguments or {}}
        if as_task and not self.modern:
            params["task"] = {}
        params |= extra or {}
        if progress_token is not None:
            params["_meta"] = {**params.get("_meta", {}), "progressToken": progress_token}
        return self.start("tools/call", params, tasks=as_task)

    def call_tool(
        self,
        name: str,
        arguments: Json | None = None,
        *,
        as_task: bool | None = None,
        progress_token: str | int | None = None,
        timeout: float | None = None,
    ) -> Json:
        """Return the tool result or the task handle."""
        sent = self.start_tool(name, arguments, as_task=as_task, progress_token=progress_token)
        return self.wait(sent, timeout)

    # Tasks

    def get_task(self, task: str) -> Json:
        return self._task_request("tasks/get", {"taskId": task})

    def cancel_task(self, task: str) -> Json:
        """Return the empty acknowledgement (MODERN) or the cancelled task (LEGACY)."""
        return self._task_request("tasks/cancel", {"taskId": task})

    def update_task(self, task: str, responses: Json) -> Json:
        return self._task_request("tasks/update", {"taskId": task, "inputResponses": responses})

    def await_task(
        self, task: str, timeout: float | None = None, interval: float = 0.05
    ) -> TaskOutcome:
        """Poll every `interval` seconds until the task ends."""
        deadline = time.monotonic() + (self.timeout if timeout is None else timeout)
        polls = [self.get_task(task)]
        while (status := polls[-1]["status"]) not in TERMINAL:
            if time.monotonic() > deadline:
                raise TimeoutError(f"task {task} is still {status}")
            time.sleep(interval)
            polls.append(self.get_task(task))
        if self.modern:
            return TaskOutcome(status, polls[-1].get("result"), polls[-1].get("error"), polls)
        try:
            return TaskOutcome(status, self.request("tasks/result", {"taskId": task}), None, polls)
        except RpcError as exc:
            return TaskOutcome(status, None, exc.error, polls)

    # Internals

    def _task_request(self, method: str, params: Json) -> Json:
        """Always declares the extension; use `request` to send a task method without it."""
        return self.wait(self.start(method, params, tasks=True))

    def _capabilities(self, tasks: bool) -> Json:
        capabilities: Json = {} if self.elicitation is None else {"elicitation": self.elicitation}
        if self.roots:
            capabilities["roots"] = {}
        if tasks and self.modern:
            capabilities["extensions"] = {TASKS_EXTENSION: {}}
        elif tasks:
            capabilities["tasks"] = {}
        return capabilities

    def _send(self, message: Json) -> None:
        self.send_line(json.dumps({"jsonrpc": "2.0", **message}))

    def _until(self, probe: Callable[[], T | None], what: str, timeout: float | None) -> T:
        with self._changed:
            self._changed.wait_for(
                lambda: probe() is not None or self._eof,
                self.timeout if timeout is None else timeout,
            )
            found = probe()
        if found is not None:
            return found
        if self._eof:
            self._readers[1].join(1.0)
            raise ServerGone(f"stdout closed before {what}; stderr ends: {self.stderr[-2000:]}")
        raise TimeoutError(f"no {what}; stderr ends: {self.stderr[-2000:]}")

    def _read_stdout(self, stdout: IO[bytes]) -> None:
        with stdout:
            for line in stdout:
                self.reading.wait()
                try:
                    message = json.loads(line)
                except ValueError:
                    message = None
                with self._changed:
                    if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
                        self.junk.append(line.decode(errors="replace"))
                        continue
                    if "method" not in message:
                        self.responses[message.get("id")] = message
                    elif "id" in message:
                        self.requests.append(message)
                    else:
                        self.notifications.append(message)
                    self._changed.notify_all()
        with self._changed:
            self._eof = True
            self._changed.notify_all()

    def _read_stderr(self, stderr: IO[bytes]) -> None:
        with stderr:
            for line in stderr:
                self.stderr_lines.append(line.decode(errors="replace"))
