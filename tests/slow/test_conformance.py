"""The protocol's official conformance suite, on our Tasks layer, HTTP transport and sign-in."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.http_server import serving
from support.namespace import Namespace
from support.node import npm_program


@pytest.fixture(scope="module")
def url():
    with serving(sys.executable, Path(__file__).with_name("conformance_server.py")) as served:
        yield served.url


def checks(url, scenarios, folder):
    """Every check that the scenarios made, by its status."""

    def run(scenario):
        command = [npm_program("conformance"), "server", "--url", url, "--scenario", scenario]
        command += ["--output-dir", folder, "--timeout", "120000"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=180)
        assert done.returncode == 0, done.stdout + done.stderr

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, scenarios))
    return reported(folder)


def reported(folder):
    by_status = {}
    for report in folder.rglob("checks.json"):
        for check in json.loads(report.read_text()):
            by_status.setdefault(check["status"], []).append(check["id"])
    return by_status


def test_all_44_checks_of_the_task_scenarios_pass(url, tmp_path):
    listing = subprocess.check_output([npm_program("conformance"), "list"], text=True, timeout=60)
    found = checks(url, set(re.findall(r"- (tasks-\S+)", listing)), tmp_path)
    assert len(found.pop("SUCCESS")) == 44
    # The suite skips this one whatever the server does.
    assert found == {"SKIPPED": ["tasks-status-notifications"]}


@pytest.mark.parametrize(
    "scenario", ["server-initialize", "dns-rebinding-protection", "http-header-validation"]
)
def test_the_transport_scenarios_pass(url, tmp_path, scenario):
    assert set(checks(url, [scenario], tmp_path)) - {"INFO"} == {"SUCCESS"}


@pytest.mark.timeout(400)
def test_the_client_auth_suite_passes(tmp_path):
    # The suite splits its command at spaces, so the paths travel in variables.
    client = {"PYTHON": sys.executable, "CLIENT": Path(__file__).with_name("conformance_client.py")}
    environ = os.environ | client | {"HOME": tmp_path, "PYTHONPATH": Path(__file__).parents[1]}
    command = [npm_program("conformance"), "client", "--suite", "auth", "--timeout", "360000"]
    command += ["--command", '"$PYTHON" "$CLIENT"', "--output-dir", tmp_path]
    with Namespace() as network:
        done = subprocess.run(
            [*network.enter, *command], capture_output=True, text=True, env=environ, timeout=380
        )
    assert done.returncode == 0, done.stdout + done.stderr
    found = reported(tmp_path)
    assert set(found) - {"INFO"} == {"SUCCESS"}, found
    assert len(list(tmp_path.rglob("checks.json"))) == 14
