"""Prints the manual's table, for the contenders named or for all. Fails if we miss the target."""

import os
import subprocess
import sys
import tempfile
from math import isclose
from pathlib import Path

from benchmarks.bill import workload
from benchmarks.bill.contenders import CONTENDERS
from support.billing import Billing
from support.model_server import ModelServer

ROOT = Path(__file__).parents[2]
TARGET = 1.1
# How long a response takes to begin. Siblings that are sent within it cannot read its prefix.
FIRST_BYTE_SECONDS = 2
ENVIRON = {
    "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests'}",
    "AETHER_ORCHESTRA_TRUST": "1",
    "DO_NOT_TRACK": "1",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


def bill(name: str, provider: str) -> Billing:
    billing = Billing(workload.script, FIRST_BYTE_SECONDS)
    with ModelServer(billing) as server, tempfile.TemporaryDirectory() as home:
        (root := Path(home, "project")).mkdir()
        workload.write_files(root)
        command = sys.executable, "-m", "benchmarks.bill.contenders", name, provider, server.url
        environ = ENVIRON | {"HOME": home, "PATH": os.environ["PATH"]}
        stated = subprocess.check_output(command, cwd=root, env=environ, timeout=300)
    assert len(server.requests) == workload.CHILDREN * workload.TURNS
    assert not stated or isclose(float(stated), billing.usd), "costUsd is not what was billed"
    return billing


def main() -> None:
    least, missed = workload.least_usd(), False
    print(f"The least possible is ${least:.2f}.\n\n| | {' | '.join(workload.MODELS)} |")
    print("|---" * (1 + len(workload.MODELS)) + "|")
    for name in sys.argv[1:] or CONTENDERS:
        bills = {provider: bill(name, provider).usd for provider in CONTENDERS[name][1]}
        cells = {key: f"${usd:.2f} ({usd / least:.2f}x)" for key, usd in bills.items()}
        row = (cells.get(provider, "") for provider in workload.MODELS)
        print(f"| {name} | {' | '.join(row)} |", flush=True)
        missed |= name == "Aether Orchestra" and max(bills.values()) > least * TARGET
    if missed:
        sys.exit(f"Our bill is over {TARGET} times the least.")


if __name__ == "__main__":
    main()
