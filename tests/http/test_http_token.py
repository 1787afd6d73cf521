"""The token that the server makes when it is given none."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from aether_orchestra_mcp.transports.http_token import required_token
from support.asking import script
from support.http_server import serving
from support.http_wire import SPAWN, TOKEN, VARIABLE, HttpClient, batch
from support.project import SERVER
from support.waiting import block_until
from support.wire import MODERN


@pytest.fixture
def environ(tmp_path):
    return {"AETHER_ORCHESTRA_STATE": str(tmp_path / "state")}


def test_only_a_client_with_the_printed_entry_is_served(project, model, monkeypatch):
    monkeypatch.delenv(VARIABLE, raising=False)
    model.script = script
    with serving(SERVER, "--dir", project.root, "--http", "0") as served:
        block_until(lambda: "export" in served.stderr)
        entry = json.loads(re.search(r"\{.*\}", served.stderr)[0])["mcpServers"]["orchestra"]
        export = re.search(r"export .*", served.stderr)[0]
        expand = f'{export}; printf %s "{entry["headers"]["Authorization"]}"'
        header = subprocess.check_output(["sh", "-c", expand], text=True)
        spawn = {"name": SPAWN, "arguments": batch(f"bash {export}; env; touch ran")}
        with HttpClient(entry["url"], MODERN) as client:
            del client.http.headers["Authorization"]
            assert client.http.send(client.build("tools/call", spawn)).status_code == 401
            assert not model.requests
            client.http.headers["Authorization"] = header
            assert client.http.send(client.build("tools/call", spawn)).status_code == 200
        assert (project.root / "ran").exists()
        assert header.removeprefix("Bearer ") not in f"{served.stderr}{model.requests}"


def test_servers_share_one_private_token(environ):
    with ThreadPoolExecutor(8) as pool:
        [token] = set(pool.map(required_token, [environ] * 8))
    assert token.file.stat().st_mode & 0o777 == 0o600
    assert list(token.file.parent.iterdir()) == [token.file]
    assert required_token(environ | {VARIABLE: f"{TOKEN}\n"}) == (TOKEN, None)


def test_a_token_that_others_can_read_is_refused(environ):
    required_token(environ).file.chmod(0o644)
    with pytest.raises(ValueError, match="Delete it"):
        required_token(environ)


@pytest.mark.parametrize("token", ["", " ", "short", "long enough, with spaces", "ü" * 20])
def test_a_token_that_is_set_must_be_usable(environ, token):
    with pytest.raises(ValueError, match="at least 16 ASCII"):
        required_token(environ | {VARIABLE: token})
