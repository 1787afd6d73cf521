"""The user's credentials reach the programs that need them, and no model or journal."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aether_orchestra import Job, open_orchestra
from aether_orchestra._util.credentials import add_variable
from aether_orchestra._util.secrets import HIDDEN, Secrets
from support.external import attach, raw_server, run
from support.model_server import call, report, turns
from support.repository import git

TOKEN = "ghp_Zq7Zq7a1b2c3d4e5f6g7h8"
TRACE = "Zq7"
PEM = "-----BEGIN KEY-----\nZq7MIIEvQIBADANBgkqhkiG9w0BAQEF\nZq7AASCBKc=\n-----END KEY-----"


def bash(command):
    return call("coding__bash", command=command)


def read(path):
    return call("coding__read_file", filePath=path)


def commit(project, ignored):
    project.write(".gitignore", ignored)
    for arguments in ("init -q", "add -A", "commit -qm start"):
        git(project.root, *arguments.split())


def hiding(name, value, *, in_file=False):
    add_variable(secrets := Secrets(), name, value, f"{name}={value}" if in_file else None)
    return secrets.hide


@pytest.mark.parametrize(
    "name",
    [
        "GITHUB_TOKEN",
        "AWS_SECRET_ACCESS_KEY",
        "PGPASSWORD",
        "MYSQL_PWD",
        "SMTP_PASS",
        "STRIPE_KEY",
        "GITLAB_PAT",
        "SECRET_KEY_BASE",
        "npm_config__authToken",
        "TF_TOKEN_app_terraform_io",
        "TF_VAR_db_password",
    ],
)
def test_a_credential_is_known_by_its_name(name):
    assert hiding(name, "made-up-0123456789")("is made-up-0123456789.") == f"is {HIDDEN}."


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PWD", "/gone/project-2024"),
        ("SSH_AUTH_SOCK", "/gone/agent.12345"),
        ("GOOGLE_APPLICATION_CREDENTIALS", __file__),
        ("TOKEN_URL", "https://example.org/oauth2/token"),
        ("MAX_TOKENS", "100000000"),
        ("TOKENIZERS_PARALLELISM", "false"),
        ("USE_TOKEN", "true"),
        ("SORT_KEY", "created_at_descending"),
        ("PASSWORD_HASHER", "argon2id"),
        ("MODEL", "claude-sonnet-4-5-20250929"),
        ("GIT_COMMIT", "f427f29c84bc072529e8d3bd12533995b6530dfc"),
        ("DATABASE_URL", "postgres://app:${DB_PASSWORD}@db/app"),
    ],
)
def test_what_is_no_secret_is_shown(name, value):
    assert hiding(name, value, in_file=True)(f"{name}={value}") == f"{name}={value}"


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("postgres://app:Zq7%40pass9@db/app", "postgres://app:*@db/app"),
        ("redis://:Zq7@cache", "redis://:*@cache"),
        ("Server=db;Password=Zq7;Pooling=true", "Server=db;Password=*;Pooling=true"),
        ("https://hooks.example/T01/Zq7a1b2c3d4e5f6g7h8", "https://hooks.example/T01/*"),
        ("sk_live_Zq7a1b2c3d4e5f6g7h8", "*"),
    ],
)
def test_a_secret_is_found_inside_a_value(value, shown):
    assert hiding("PLAIN", value, in_file=True)(value) == shown.replace("*", HIDDEN)


@pytest.mark.parametrize("password", ["postgres", "password123", "swordfish", "abc1"])
def test_a_weak_password_is_hidden_only_where_it_is_assigned(password):
    hide = hiding("PGPASSWORD", password)
    code = f'import {password}\nURL = "{password}://{password}:{password}@db"\n{password}\n'
    assert hide(code) == code
    assert hide(f"A=1\nPGPASSWORD={password}\n") == f"A=1\nPGPASSWORD={HIDDEN}\n"


def test_a_stock_password_stays_in_the_projects_own_scripts():
    script = "  - PGPASSWORD=postgres\nPGPASSWORD: postgres\nPGPASSWORD=postgres psql\n"
    assert hiding("PGPASSWORD", "postgres")(script) == script


@given(st.lists(st.sampled_from(["key-é-0123", "x", "é", "key-", "\n"])), st.integers(1, 9))
def test_no_cut_shows_a_part_of_a_secret(parts, size):
    secrets, data = Secrets(["key-é-0123"]), "".join(parts).encode()
    passed = held = b""
    for at in range(0, len(data), size):
        ready, held = secrets.split(held + data[at : at + size])
        passed += ready
        assert b"3" not in secrets.excerpt(data, at, at + size)
    assert (passed + held).decode() == "".join(parts).replace("key-é-0123", HIDDEN)


async def test_a_command_uses_a_token_that_no_model_or_journal_gets(
    project, model, monkeypatch, tmp_path
):
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    monkeypatch.setenv("APP_PRIVATE_KEY", PEM)
    project.configure(prompts=[{"type": "text", "text": f"The token is {TOKEN}."}])
    model.script = turns(
        bash('env; echo "$GITHUB_TOKEN" > got; echo "$APP_PRIVATE_KEY" > key.pem'),
        read("key.pem"),
        report("ok"),
    )
    journal = tmp_path / "kept" / "journal.db"
    async with open_orchestra(project.root, journal=journal) as orchestra:
        await orchestra.run([Job("worker", f"Use {TOKEN}.")], context=f"All use {TOKEN}.")
    assert (project.root / "got").read_text() == f"{TOKEN}\n"
    assert f"GITHUB_TOKEN={HIDDEN}" in model.requests[-1].results[0]
    assert TRACE not in str(model.requests[-1].body)
    stored = b"".join(p.read_bytes() for p in journal.parent.glob("journal*") if p.is_file())
    assert b"GITHUB_TOKEN" in stored
    assert TRACE.encode() not in stored


def test_ignored_env_files_are_hidden_and_tracked_ones_are_not(project, model):
    project.write(".env.example", "SECRET_KEY=django-insecure-0123\n")
    project.write(".env.test", "API_TOKEN=test-token-0123456789\n")
    commit(project, ".env\n*.local\n")
    project.write(
        ".env",
        "\ufeffDB_PASSWORD='Zq7 #1 pass'\r\nSECRET_KEY=django-insecure-0123\r\n"
        f'# OLD_TOKEN={TOKEN} # was\r\nexport PRIVATE_KEY="{PEM}"\r\nPORT=80\r\n',
    )
    project.write("apps/web/.env.local", 'SESSION_SECRET="Zq7-\\"nested\\"-0123"\n')
    model.script = turns(read(".env"), bash("cat .env* apps/*/.env*"), report("ok"))
    project.run()
    page, printed = model.requests[-1].results
    assert TRACE not in page + printed
    assert f"DB_PASSWORD='{HIDDEN}'" in page
    for public in ("PORT=80", "=django-insecure-0123", "=test-token-0123456789"):
        assert public in printed


def test_an_env_file_that_appears_during_the_work_is_hidden_too(project, model):
    project.write("vault", TOKEN)
    fetch = 'echo "API_TOKEN=$(cat vault)" > .env.local; cat .env*'
    model.script = turns(bash(fetch), report("ok"))
    project.run()
    assert model.requests[-1].results[0].endswith(f"API_TOKEN={HIDDEN}\n")


def test_no_command_or_server_is_given_the_mask_to_write(project, model):
    model.script = turns(bash(f"echo 'KEY={HIDDEN}' > made"), report("ok"))
    project.run()
    assert "must not be written" in model.requests[-1].results[0]
    assert not (project.root / "made").exists()

    attach(project, model, raw_server())
    run(project, ("where", {"names": [HIDDEN]}))
    assert "must not be written" in model.requests[-1].results[0]
