"""Names, addresses, keys and connections."""

import socket
from base64 import b64encode

import httpx2
import pytest
import trio
import trustme
from attrs import evolve

from aether_orchestra import Job, Limits, check, open_orchestra
from aether_orchestra._core.errors import SetupError
from aether_orchestra._providers.catalog import key_variables, resolve
from aether_orchestra._providers.http.pool import proxy_for
from aether_orchestra._settings.definitions import AgentDefinition, ProviderSettings
from support.clouds import token_server
from support.model_server import ModelServer, call, fail, hang, raw, report, sse, turns
from support.project import agent
from support.waiting import until

KEY = "sk-test-0123456789"


def use(project, provider, url=None, **overrides):
    providers = {provider: {"url": url or project.url} | overrides}
    project.configure(agent(model=f"{provider}:org/m:7b"), providers=providers)


@pytest.mark.parametrize(
    ("provider", "variable"),
    {
        "anthropic": "ANTHROPIC_API_KEY",
        "deepseek": "DEEPSEEK_API_KEY",
        "fireworks": "FIREWORKS_API_KEY",
        "gemini": "GEMINI_API_KEY",
        "moonshot": "MOONSHOT_API_KEY",
        "openai": "OPENAI_API_KEY",
        "openrouter": "OPENROUTER_API_KEY",
        "xiaomi": "XIAOMI_API_KEY",
        "zai": "ZAI_API_KEY",
    }.items(),
)
def test_each_provider_needs_and_sends_its_own_key(project, model, monkeypatch, provider, variable):
    use(project, provider)
    outcome = project.run()
    assert (outcome.reason, variable in outcome.error) == ("setup_failed", True)
    assert [p.severity for p in check(project.root) if variable in p.message] == ["warning"]
    monkeypatch.setenv(variable, f" {KEY}\r\n")
    assert project.run().reason == "done"
    [seen] = model.requests
    assert seen.body["model"] == "org/m:7b"
    if provider == "anthropic":
        assert (seen.headers["x-api-key"], seen.headers["anthropic-version"]) == (KEY, "2023-06-01")
    else:
        assert seen.headers["authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize(
    ("provider", "variable", "suffix", "path"),
    [
        ("anthropic", "ANTHROPIC_BASE_URL", "/gateway", "/gateway/v1/messages"),
        ("openai", "OPENAI_BASE_URL", "/gateway/v1/", "/gateway/v1/responses"),
        ("openai", "OPENAI_API_BASE", "/v1", "/v1/responses"),
        ("openrouter", "OPENROUTER_BASE_URL", "/api/v1", "/api/v1/chat/completions"),
        ("gemini", "GOOGLE_GEMINI_BASE_URL", "", "/v1beta/openai/chat/completions"),
        ("azure-foundry", "AZURE_OPENAI_ENDPOINT", "/", "/openai/v1/responses"),
    ],
)
def test_a_gateway_in_the_environment_gets_the_key_unless_settings_name_another(
    provider, variable, suffix, path
):
    name = f"{provider}:m"
    worker = AgentDefinition(name="a", description="", model=name, source="")
    environ = dict.fromkeys(key_variables(), KEY) | {variable: f"https://gateway.test{suffix}"}
    endpoint = resolve(worker, name, environ)
    assert (endpoint.url, endpoint.key) == (f"https://gateway.test{path}", KEY)
    with pytest.raises(SetupError, match=f"{variable} must be an http"):
        resolve(worker, name, environ | {variable: "gateway.test"})
    worker = evolve(worker, providers={provider: ProviderSettings(url="https://other.test")})
    assert resolve(worker, name, environ).url.startswith("https://other.test/")


def test_anthropics_gateway_gets_its_own_token_and_not_the_key(project, model, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url)
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "for-anthropic-alone")
    project.configure(agent(model="anthropic:m"), providers={})
    assert project.run().reason == "done"
    [seen] = model.requests
    assert (seen.headers["authorization"], "x-api-key" in seen.headers) == (f"Bearer {KEY}", False)


@pytest.mark.parametrize(
    ("host", "url"),
    [("box", "http://box:11434"), ("box:1", "http://box:1"), ("https://box", "https://box")],
)
def test_ollama_is_where_its_own_variable_says(host, url):
    worker = AgentDefinition(name="a", description="", model="ollama:m", source="")
    assert resolve(worker, "ollama:m", {"OLLAMA_HOST": host}).url == f"{url}/v1/chat/completions"


def test_an_untrusted_certificate_is_named_as_that(project):
    with token_server(trustme.CA()) as server:
        use(project, "llamacpp", server.url)
        outcome = project.run()
    assert "TLS certificate" in outcome.error
    assert "SSL_CERT_FILE" in outcome.error
    assert "attempts" not in outcome.error


def test_overrides_drop_the_key_and_rename_the_model(project, model, monkeypatch):
    monkeypatch.setenv("OPENROUTER_API_KEY", KEY)
    use(project, "openrouter", auth="none", requestModel="deployment")
    assert project.run().model == "openrouter:org/m:7b"
    [seen] = model.requests
    assert (seen.body["model"], "authorization" in seen.headers) == ("deployment", False)


@pytest.mark.parametrize(
    ("provider", "suffix", "path"),
    [
        ("ollama", "", "/v1/chat/completions"),
        ("llamacpp", "/v1/", "/v1/chat/completions"),
        ("anthropic", "/v1", "/v1/messages"),
        ("anthropic", "/gateway/", "/gateway/v1/messages"),
        ("zai", "/v4/chat/completions", "/v4/chat/completions"),
        ("azure-foundry", "/openai/v1?api-version=1", "/openai/v1/responses?api-version=1"),
    ],
)
def test_a_url_works_as_people_write_it(project, model, provider, suffix, path):
    use(project, provider, model.url + suffix, auth="none")
    assert (project.run().reason, model.requests[0].path) == ("done", path)


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        ("antropic:x", "anthropic"),
        ("azure-foundry:x", "providers.azure-foundry.url"),
        ("lab:x", 'define it under "providers"'),
    ],
)
def test_a_model_that_leads_nowhere_says_how_to_fix_it(project, name, fix):
    project.configure(agent(model=name))
    outcome = project.run()
    assert (outcome.reason, fix in outcome.error) == ("setup_failed", True)


def test_an_unreachable_endpoint_is_named(project):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        use(project, "llamacpp", f"http://me:hunter2@{address}?token=hunter2")
        outcome = project.run()
    assert outcome.reason == "provider_error"
    assert f"cannot connect to http://{address}/v1/chat/completions" in outcome.error
    assert "Errno" in outcome.error
    assert "after 3 attempts" in outcome.error
    assert "hunter2" not in outcome.error


async def test_a_tls_failure_is_named_and_not_retried(project, nursery):
    async def answer_in_plain_text(stream):
        await stream.receive_some()
        await stream.send_all(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        await trio.sleep_forever()

    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    await nursery.start(trio.serve_listeners, answer_in_plain_text, [listener])
    use(project, "llamacpp", f"https://127.0.0.1:{listener.socket.getsockname()[1]}")
    async with open_orchestra(project.root) as orchestra:
        [outcome] = await orchestra.run([Job("worker", "Go.")])
    assert "[SSL" in outcome.error
    assert "attempts" not in outcome.error


def test_a_password_in_the_url_is_sent_as_basic_authentication(project, model):
    use(project, "ollama", model.url.replace("//", "//me:p%40ss@"))
    assert project.run().reason == "done"
    assert model.requests[0].headers["authorization"] == f"Basic {b64encode(b'me:p@ss').decode()}"


@pytest.mark.parametrize(
    "reply",
    [
        fail(401, f"Incorrect key: {KEY}"),
        fail(400, "x" * 780 + KEY),
        raw(sse({"error": {"code": 400, "message": KEY}})),
    ],
)
def test_a_key_that_a_provider_echoes_is_hidden(project, model, monkeypatch, reply):
    monkeypatch.setenv("DEEPSEEK_API_KEY", KEY)
    use(project, "deepseek")
    model.script = turns(reply)
    outcome = project.run()
    assert "[hidden]" in outcome.error
    assert KEY[:7] not in repr(outcome)


@pytest.mark.parametrize("key", [f"{KEY}\nsecond line", f"{KEY}…"])
def test_a_key_that_cannot_be_a_header_is_refused_unquoted(project, model, monkeypatch, key):
    monkeypatch.setenv("DEEPSEEK_API_KEY", key)
    use(project, "deepseek")
    outcome = project.run()
    assert (outcome.reason, "DEEPSEEK_API_KEY" in outcome.error) == ("setup_failed", True)
    assert KEY not in repr(outcome)


def test_a_redirect_is_not_followed(project, model):
    model.script = turns(fail(307, headers={"location": f"{model.url}/x/chat/completions"}))
    assert "redirect" in project.run().error
    assert len(model.requests) == 1


def test_loopback_bypasses_the_proxy(project, monkeypatch):
    with ModelServer() as proxy:
        for name in "http_proxy", "all_proxy":
            monkeypatch.setenv(name, proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert project.run().reason == "done"
        assert proxy.connections == 0


@pytest.mark.parametrize(
    ("environ", "proxy"),
    [
        ({}, None),
        ({"HTTPS_PROXY": "p.test:1"}, "http://p.test:1"),
        ({"http_proxy": "http://p.test"}, None),
        ({"all_proxy": "http://p.test", "NO_PROXY": "other.test"}, "http://p.test"),
        ({"all_proxy": "http://p.test", "NO_PROXY": "other.test, .model.test"}, None),
    ],
)
def test_other_hosts_follow_the_proxy_variables(environ, proxy):
    assert proxy_for(httpx2.URL("https://api.model.test/v1"), environ) == proxy


async def test_connections_are_reused_bounded_and_closed(project, model, model_name):
    project.configure(agent(model=model_name))
    model.script = turns(call("coding__list_files"), report("done"))
    async with open_orchestra(project.root, limits=Limits(max_concurrency=4)) as orchestra:
        outcomes = await orchestra.run([Job("worker", "Go.")] * 20)
    assert ({outcome.reason for outcome in outcomes}, len(model.requests)) == ({"done"}, 40)
    assert model.connections <= 4
    await until(lambda: model.open_connections == 0)


async def test_cancelling_hangs_up_and_leaves_the_pool_usable(project, model):
    model.script = lambda seen: (hang(), report("half").stall())[len(model.requests) % 2]
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start([Job("worker", "Go.")] * 6)
        await until(lambda: model.in_flight == 6)
        batch.cancel()
        await until(lambda: model.open_connections == 0)
        model.script = turns(report("done"))
        outcomes = await orchestra.run([Job("worker", "Go.")] * 6)
    assert [outcome.reason for outcome in outcomes] == ["done"] * 6
    assert len(model.requests) == 12
