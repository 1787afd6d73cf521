"""`install` adds one entry to a host's file, and harms nothing else in it."""

import json
import subprocess
import sys
import tomllib
from codecs import BOM_UTF8

import pytest
from click.testing import CliRunner

from aether_orchestra._cli import main
from support.project import CLI, SERVER, agent

KEY = "made-up-key-0123456789"
FILES = {
    "claude": (".mcp.json", "mcpServers"),
    "codex": (".codex/config.toml", "mcp_servers"),
    "opencode": ("opencode.json", "mcp"),
    "gemini": (".gemini/settings.json", "mcpServers"),
    "vscode": (".vscode/mcp.json", "servers"),
    "cursor": (".cursor/mcp.json", "mcpServers"),
}


@pytest.fixture
def install(project, monkeypatch):
    """Runs from a subfolder."""
    project.configure(agent(model="openrouter:a/b"))
    monkeypatch.setenv("OPENROUTER_API_KEY", KEY)
    monkeypatch.chdir(project.write("src/a.py", "").parent)

    def install(host, code=0):
        ran = CliRunner().invoke(main, ["install", host], catch_exceptions=False)
        assert ran.exit_code == code, ran.output
        return ran.output

    return install


def entry(project, host):
    name, table = FILES[host]
    parse = tomllib.loads if host == "codex" else json.loads
    return parse((project.root / name).read_text())[table]["orchestra"]


@pytest.mark.parametrize("host", FILES)
def test_it_names_keys_grants_nothing_and_is_safe_to_repeat(install, project, host):
    assert KEY not in install(host)
    written = (path := project.root / FILES[host][0]).read_text()
    assert SERVER in str(entry(project, host)["command"])
    assert KEY not in written
    assert ("OPENROUTER_API_KEY" in written) == (host not in ("claude", "opencode"))
    assert not {"trust", "default_tools_approval_mode"} & set(entry(project, host))
    assert "already" in install(host)
    assert path.read_text() == written


def test_comments_a_bom_and_line_ends_stay(install, project):
    lines = [
        "{",
        "\t// Mine.",
        '\t"mcpServers": {',
        '\t\t"a": {"url": "x://y"}, /* b */',
        "\t},",
        "}",
    ]
    path = project.write(".gemini/settings.json", BOM_UTF8 + "\r\n".join(lines).encode())
    install("gemini")
    after = path.read_bytes()
    assert after.startswith(BOM_UTF8 + "\r\n".join([*lines[:4], '\t\t"orchestra": {']).encode())
    assert after.count(b"\n") == after.count(b"\r\n")
    assert "already" in install("gemini")


@pytest.mark.parametrize("later", ["", '[mcp_servers.b]\ncommand = "b"\n'])
def test_toml_tables_keep_their_comments_wherever_the_servers_are(install, project, later):
    mine = f'[mcp_servers.a]\ncommand = "a"\n\n# About the screen.\n[tui]\nx = 1\n{later}'
    path = project.write(".codex/config.toml", mine)
    install("codex")
    assert path.read_text().startswith(mine)
    assert entry(project, "codex")["command"] == SERVER
    path.write_text(path.read_text().replace("required = true", "") + "[last]\n")
    install("codex")
    assert entry(project, "codex")["required"]
    assert path.read_text().startswith(mine)
    assert "already" in install("codex")


def test_an_entry_that_is_turned_off_stays_so_and_is_pointed_out(install, project):
    project.write("opencode.json", '{"mcp": {"orchestra": {"enabled": false}}}')
    assert "will not start" in install("opencode")
    assert entry(project, "opencode")["enabled"] is False


def test_the_users_own_timeout_flags_and_variables_stay(install, project):
    mine = """# Mine.
[mcp_servers.orchestra]
command = "/old/aether-orchestra-mcp"
args = ["--model", "fast"]
env_vars = ["MINE"]
tool_timeout_sec = 90 # Short.
"""
    path = project.write(".codex/config.toml", mine)
    install("codex")
    found = entry(project, "codex")
    assert [found["command"], *found["args"]] == [SERVER, "--model", "fast", "--host-timeout", "90"]
    assert (found["env_vars"][0], found["required"]) == ("MINE", True)
    assert {"# Mine.", "tool_timeout_sec = 90 # Short."} <= set(path.read_text().splitlines())


@pytest.mark.parametrize(
    ("host", "content", "cause"),
    [
        ("claude", '{"mcpServers": {', "line 1"),
        ("claude", "[]", "the file is not an object"),
        ("claude", '{"mcpServers": []}', '"mcpServers" is not an object'),
        ("claude", '{"mcpServers": {"orchestra": {"command": "other"}}}', "another server"),
        ("claude", "{}".encode("utf-16"), "utf-8"),
        ("codex", "[mcp_servers", "Expected"),
    ],
)
def test_a_file_that_cannot_be_read_is_left_alone(install, project, host, content, cause):
    before = (path := project.write(FILES[host][0], content)).read_bytes()
    assert cause in install(host, code=2)
    assert path.read_bytes() == before


def test_a_link_out_of_the_project_is_not_followed(install, project, tmp_path):
    (project.root / ".mcp.json").symlink_to(outside := tmp_path / "outside.json")
    assert "out of the project" in install("claude", code=2)
    assert not outside.exists()


@pytest.mark.parametrize("program", [CLI, SERVER])
def test_on_windows_each_command_names_wsl(program):
    start = "import runpy, sys; sys.platform = 'win32'; runpy.run_path(sys.argv[1], {}, '__main__')"
    ran = subprocess.run([sys.executable, "-c", start, program], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr.count("\n"), "WSL" in ran.stderr) == (1, 1, True)
