import os
import socket
import threading
from base64 import b64encode
from pathlib import Path

import pytest
import trio
from click.testing import CliRunner

from aether_orchestra import open_orchestra, run_sync
from aether_orchestra._cli import main
from support.external import attach, job, raw_server, results, run
from support.guarded_site import BROWSER, open_site
from support.project import agent

HI = ("echo", {"say": "hi"})


@pytest.fixture
def site(project, model, monkeypatch):
    monkeypatch.setattr("webbrowser._tryorder", None)  # so that it reads the variable
    monkeypatch.setenv("BROWSER", BROWSER)
    with open_site(project.root) as site:
        attach(project, model, {"url": site.url})
        yield site


def login(project, *arguments, code=0):
    done = CliRunner().invoke(main, ["login", "--dir", str(project.root), *(arguments or ["ext"])])
    assert done.exit_code == code, (done.output, done.exception)
    return done.output


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def stored():
    state = Path(os.environ["AETHER_ORCHESTRA_STATE"])
    return [path for path in state.rglob("*") if path.is_file()]


def test_a_child_opens_no_browser_and_has_the_tools_after_login(project, site):
    [warning] = project.run("[]").warnings
    assert f"aether-orchestra login ext --dir '{project.root}'" in warning
    assert not site.authorizations

    done = project.cli("login", "ext")
    assert (done.returncode, done.stdout) == (0, 'Signed in to "ext".\n')
    assert f"{site.origin}/authorize?" in done.stderr
    assert run(project, HI) == ["hi"]


def test_tokens_are_in_one_private_file_and_reach_no_model(project, model, site):
    login(project)
    site.mcp.echo = lambda: {"result": {"content": [{"type": "text", "text": str(site.issued)}]}}
    assert run(project, "echo") == ["['[hidden key]', '[hidden key]']"]
    [file] = [
        path for path in stored() if any(t.encode() in path.read_bytes() for t in site.issued)
    ]
    assert (file.stat().st_mode & 0o77, file.parent.stat().st_mode & 0o77) == (0, 0)


def test_a_server_that_needs_no_sign_in_leaves_no_file(project, site):
    site.refuses = lambda request: None
    assert run(project, HI) == ["hi"]
    assert not [path for path in stored() if "oauth" in path.parts]


async def test_calls_overlap_and_share_one_refresh(project, site):
    await trio.to_thread.run_sync(login, project)
    async with open_orchestra(project.root) as orchestra:
        await orchestra.run([job(HI)])
        site.access.clear()
        together = threading.Barrier(6, timeout=30)
        site.before_call = lambda request: together.wait()
        outcomes = await orchestra.run([job(HI)] * 6)
    assert [results(outcome) for outcome in outcomes] == [["hi"]] * 6
    assert [form["grant_type"] for form in site.grants] == ["authorization_code", "refresh_token"]
    site.before_call = lambda request: None
    site.access.clear()  # The new refresh token was saved for the next orchestra.
    assert await trio.to_thread.run_sync(run, project, HI) == ["hi"]


async def test_an_open_orchestra_takes_up_a_login(project, site, monkeypatch):
    monkeypatch.setattr("aether_orchestra._tools.mcp.pool.SIGN_IN_RETRY_SECONDS", 0)
    async with open_orchestra(project.root) as orchestra:
        for _ in range(7):  # more than a server may fail
            [outcome] = await orchestra.run([job()])
            assert "needs a sign-in" in outcome.warnings[0]
        await trio.to_thread.run_sync(login, project)
        [outcome] = await orchestra.run([job(HI)])
        assert results(outcome) == ["hi"]

        site.access.clear()
        site.refresh.clear()
        [outcome] = await orchestra.run([job(HI)])
        assert "aether-orchestra login ext" in results(outcome)[0]
        await trio.to_thread.run_sync(login, project)
        [outcome] = await orchestra.run([job(HI)])
        assert results(outcome) == ["hi"]


def test_login_asks_for_the_scopes_that_were_missed(project, site):
    site.needs = {"tools/list": "list", "tools/call": "write"}
    login(project)
    assert "more scopes (write)" in run(project, HI)[0]
    login(project)
    assert run(project, HI) == ["hi"]
    asked = [each["scope"] for each in site.authorizations]
    assert asked == ["read", "read list", "read list write"]


def test_an_entry_with_its_own_scopes_does_not_use_a_wider_token(project, model, site):
    login(project)
    attach(project, model, {"url": site.url, "oauth": {"scopes": ["peek"]}})
    assert "needs a sign-in" in project.run("[]").warnings[0]
    login(project)
    assert site.authorizations[-1]["scope"] == "peek"


def test_a_registered_clients_secret_is_not_stored_nor_sent_to_a_new_issuer(project, model, site):
    site.registers, port = False, free_port()
    assert '"clientId"' in login(project, code=1)
    client = {"clientId": "ours", "clientSecret": "a-dummy-secret", "callbackPort": port}
    attach(project, model, {"url": site.url, "oauth": client})
    login(project)
    assert site.authorizations[0]["redirect_uri"] == f"http://localhost:{port}/"
    site.access.clear()
    assert run(project, HI) == ["hi"]
    basic = f"Basic {b64encode(b'ours:a-dummy-secret').decode()}"
    assert [form["authorization"] for form in site.grants] == [basic] * 2
    assert not any(b"a-dummy-secret" in path.read_bytes() for path in stored())

    with open_site(project.root) as other:
        site.issuer = other.origin
        said = login(project, code=1)
        assert "--revoke" in said
        assert "ServerSettings" not in said
        assert not other.grants


def test_login_follows_a_server_to_its_new_issuer(project, site):
    with open_site(project.root) as other:

        def refuses(request):
            if "authorization" in request.headers:
                site.issuer = other.origin
            return other.refuses(request)

        site.refuses = refuses
        login(project)
        assert run(project, HI) == ["hi"]


def test_claudes_agent_keeps_claudes_redirect_uri(project, site):
    port = free_port()
    entry = f"{{url: '{site.url}', oauth: {{clientId: ours, callbackPort: {port}}}}}"
    head = f"name: c\ndescription: C.\nmcpServers:\n  - wiki: {entry}"
    project.write(".claude/agents/c.md", f"---\n{head}\n---\nWork.")
    project.orchestra_json(**{"import": ["claude"], "defaultModel": "llamacpp:scripted"})
    login(project, "wiki")
    assert site.authorizations[0]["redirect_uri"] == f"http://localhost:{port}/callback"


def test_revoke_signs_out_and_mends_a_damaged_file(project, site):
    login(project)
    assert "revoked" in login(project, "ext", "--revoke")
    assert not site.refresh
    assert not stored()

    login(project)
    [file] = stored()
    file.write_bytes(b"damaged" * 1000)
    assert "--revoke" in project.run("[]").warnings[0]
    login(project, "ext", "--revoke")
    login(project)
    assert run(project, HI) == ["hi"]


def test_a_sign_in_that_did_not_work_is_no_success(project, model, site):
    site.declines = True
    assert "access_denied" in login(project, code=1)
    site.declines, site.refuses = False, lambda request: (401, "Bearer")
    assert "refuses the token" in login(project, code=1)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        attach(project, model, {"url": site.url, "oauth": {"callbackPort": taken.getsockname()[1]}})
        assert '"callbackPort"' in login(project, code=1)


def test_login_names_what_it_cannot_sign_in_to(project, site):
    keyed = {"url": site.url, "headers": {"Authorization": "Bearer t"}}
    servers = {"wiki": {"url": site.url}, "keyed": keyed, "local": raw_server()}
    project.configure(agent(), mcps=[{"type": "inline", "servers": servers}])
    assert 'did you mean "wiki"' in login(project, "wikki", code=2)
    assert "other credentials" in login(project, "keyed", code=2)
    assert 'no "url"' in login(project, "local", code=2)


def test_login_waits_for_the_projects_approval(project, site, monkeypatch):
    monkeypatch.delenv("AETHER_ORCHESTRA_TRUST")
    assert "aether-orchestra trust" in login(project, code=2)
    assert not site.authorizations


def test_an_issuer_on_this_machine_is_reached_without_the_proxy(project, site, monkeypatch):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{refusing.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        login(project)
        site.access.clear()
        [outcome] = run_sync([job(HI)], root=project.root)
    assert results(outcome) == ["hi"]
