"""Taking one measurement, in fresh processes."""

import asyncio
import json
import os
import resource
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import trustme

from benchmarks.peers.contenders import CONTENDERS, PEERS
from benchmarks.peers.contenders.ours import write_project
from benchmarks.peers.meter import Figures
from benchmarks.peers.stub import Connection, Status, Stub
from benchmarks.peers.workload import GC_VARIABLE, KEY, LINE, Workload

ROOT = Path(__file__).parents[2]
CAP_SECONDS = 300
OUR_CAP_SECONDS = 600  # Only a hang reaches it.
ENVIRONMENT = {
    "AETHER_ORCHESTRA_TRUST": "1",
    "BENCH_KEY": KEY,
    "AGNO_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
}
EMPTY_SERVER = "from mcp.server import MCPServer; MCPServer('empty').run()"
HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "benchmark", "version": "1"},
}


@contextmanager
def place() -> Iterator[tuple[Path, dict[str, str]]]:
    """An empty project, and an environment without the user's keys, proxies or settings."""
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder).resolve()
        (home / "project").mkdir()
        kept = {name: os.environ[name] for name in ("PATH", GC_VARIABLE) if name in os.environ}
        yield home / "project", ENVIRONMENT | {"HOME": str(home)} | kept


def run_workload(name: str, workload: Workload) -> Figures | None:
    """None if a peer took longer than the cap. Wrong answers or counts end the benchmark."""
    with place() as (root, environ):
        file = root / "sample.txt"
        file.write_text(LINE * (workload.file_bytes // len(LINE)))
        stub = Stub(workload, file)
        if (figures := asyncio.run(_serve(stub, name, root, environ))) is None:
            return None
        journals = root.parent.rglob("journals/*.db*")
        figures["journal_kb"] = sum(file.stat().st_size for file in journals) / 1024
    seen = figures | asdict(stub.counts)
    expected = {"requests": workload.children, "unread": 0, "in_flight": 0}
    if not workload.cancel:
        expected |= {"requests": workload.children * workload.turns, "succeeded": workload.children}
    if any(seen[key] != value for key, value in expected.items()):
        sys.exit(f"{name} on {workload}: expected {expected}, got {seen}")
    pauses = workload.children * (workload.turns - 1)
    return seen | {"pause_ms": seen["pause_seconds"] * 1000 / pauses}


def _tls(folder: Path, environ: dict[str, str]) -> ssl.SSLContext:
    """The server's side, with a certificate that the contender's environment will trust."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    environ["SSL_CERT_FILE"] = str(folder / "authority.pem")
    authority.cert_pem.write_to_path(environ["SSL_CERT_FILE"])
    return context


async def _serve(stub: Stub, name: str, root: Path, environ: dict[str, str]) -> Figures | None:
    listen = asyncio.get_running_loop().create_server
    tls = _tls(root.parent, environ) if stub.workload.tls else None
    async with (
        await listen(lambda: Connection(stub, tls), "127.0.0.1", 0, backlog=16384) as model,
        await listen(lambda: Status(stub), "127.0.0.1", 0) as status,
    ):
        port, status_port = (server.sockets[0].getsockname()[1] for server in (model, status))
        url = f"{'https' if tls else 'http'}://127.0.0.1:{port}"
        arguments = name, url, str(status_port), str(root), json.dumps(asdict(stub.workload))
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "benchmarks.peers.meter", *arguments),
            stdout=subprocess.PIPE,
            env=environ,
        )
        cap = CAP_SECONDS if name in PEERS else OUR_CAP_SECONDS
        try:
            output, _ = await asyncio.wait_for(process.communicate(), cap)
        except TimeoutError:
            if name in PEERS:
                return None
            raise
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
    if process.returncode:
        sys.exit(f"{name} failed on {stub.workload}")
    return json.loads(output)


def run_import(name: str) -> Figures:
    code = (
        f"from time import process_time as now; t = now(); import {CONTENDERS[name].imports}; "
        "print(now() - t)"
    )
    with place() as (root, environ):
        output = subprocess.check_output([sys.executable, "-c", code], env=environ, cwd=root)
    return {"import_ms": float(output) * 1000}


def run_server(ours: bool) -> Figures:
    """From starting the process to its answer to `tools/list`."""
    server = str(Path(sys.executable).with_name("aether-orchestra-mcp"))
    command = [server] if ours else [sys.executable, "-c", EMPTY_SERVER]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with place() as (root, environ):
        write_project("http://127.0.0.1", root, "chat")  # No child runs, so nothing is contacted.
        began = time.perf_counter()
        with subprocess.Popen(command, env=environ, cwd=root, **pipes) as it:

            def send(**message: object) -> None:
                print(json.dumps({"jsonrpc": "2.0", **message}), file=it.stdin, flush=True)

            send(id=1, method="initialize", params=HELLO)
            it.stdout.readline()
            send(method="notifications/initialized")
            send(id=2, method="tools/list")
            tools = json.loads(it.stdout.readline())["result"]["tools"]
            seconds = time.perf_counter() - began
    if bool(tools) != ours:
        sys.exit(f"{command} listed {tools}")
    return {"start_ms": seconds * 1000}


def run_other(name: str) -> str:
    """What a benchmark that needs no peers prints, even if it then fails for a missed aim."""
    with place() as (_, environ):
        done = subprocess.run(
            [sys.executable, "-m", f"benchmarks.{name}"],
            env=environ | {"PYTHONPATH": "tests"},
            cwd=ROOT,
            stdout=subprocess.PIPE,
            text=True,
        )
    return done.stdout + "failed" * bool(done.returncode)


def allow_open_files() -> None:
    """Contenders inherit the hard limit. The model needs a connection for each of 10,000."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < 20_000:
        sys.exit(f"the benchmark needs a hard limit of 20,000 open files, not {hard:,}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
