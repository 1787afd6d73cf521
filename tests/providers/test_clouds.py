"""Bedrock, Vertex and Azure, against stand-ins on loopback and with explicit credentials only."""

import json
import socket
import sys
from datetime import datetime
from types import SimpleNamespace

import anthropic
import pytest
import trustme
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from aether_orchestra import Job, check, run_sync
from aether_orchestra._providers.catalog import resolve
from aether_orchestra._providers.facts import model_facts
from aether_orchestra._settings.catalog import Catalog
from aether_orchestra._settings.definitions import AgentDefinition
from support.clouds import token_server
from support.model_server import call, fail, report, turns
from support.project import agent

AWS_KEYS = Credentials("AKIDSTANDIN", "stand-in-secret-key", "stand-in-session-token")
CLAUDE = "claude-sonnet-5-6"
JOBS = [Job("worker", "Go.")] * 6


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch):
    """The clouds' libraries look a host up before they connect to it, even by its address."""
    look_up, others = socket.getaddrinfo, []

    def guarded(host, *rest, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            others.append(host)
            raise OSError(f"{host} is not a stand-in")
        return look_up(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setenv("no_proxy", "*")
    yield
    assert not others


def use(project, name, path="", **overrides):
    providers = {name.partition(":")[0]: {"url": project.url + path} | overrides}
    project.configure(agent(model=name), providers=providers)


@pytest.fixture
def aws(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", AWS_KEYS.access_key)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", AWS_KEYS.secret_key)
    monkeypatch.setenv("AWS_SESSION_TOKEN", AWS_KEYS.token)
    monkeypatch.setenv("AWS_REGION", "eu-west-1")


@pytest.fixture(scope="module")
def private_key():
    return (
        rsa.generate_private_key(65537, 2048)
        .private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        .decode()
    )


@pytest.fixture
def google(monkeypatch, tmp_path, private_key):
    with token_server() as server:
        account = {
            "type": "service_account",
            "project_id": "stand-in",
            "client_email": "worker@stand-in.test",
            "private_key": private_key,
            "token_uri": f"{server.url}/token",
        }
        (path := tmp_path / "account.json").write_text(json.dumps(account))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(path))
        server.model = f"vertex:{CLAUDE}"
        yield server


@pytest.fixture
def entra(monkeypatch, tmp_path):
    (authority := trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    with token_server(authority) as server:
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
        monkeypatch.setenv("AZURE_AUTHORITY_HOST", server.url)
        monkeypatch.setenv("AZURE_TENANT_ID", "tenant")
        monkeypatch.setenv("AZURE_CLIENT_ID", "client")
        monkeypatch.setenv("AZURE_CLIENT_SECRET", "stand-in-secret")
        server.model = "azure-foundry:gpt-6.2-sol"
        yield server


@pytest.fixture(params=["google", "entra"])
def issuer(request, project):
    server = request.getfixturevalue(request.param)
    use(project, server.model)
    return server


def signed_for(seen):
    """The region and service of a request's signature, which must be right for what was sent."""
    fields = dict(f.strip(",").split("=") for f in seen.headers["authorization"].split()[1:])
    _, _, region, service, _ = fields["Credential"].split("/")
    headers = {name: seen.headers[name] for name in fields["SignedHeaders"].split(";")}
    request = AWSRequest("POST", f"http://{seen.headers['host']}{seen.path}", headers, seen.raw)
    request.context["timestamp"] = seen.headers["x-amz-date"]
    auth = SigV4Auth(AWS_KEYS, service, region)
    text = auth.string_to_sign(request, auth.canonical_request(request))
    assert auth.signature(text, request) == fields["Signature"]
    assert seen.headers["x-amz-security-token"] == AWS_KEYS.token
    assert datetime.strptime(seen.headers["x-amz-date"], "%Y%m%dT%H%M%SZ")
    return region, service


def send_with(client, model, name):
    """Have one of Anthropic's clients send what we sent. Returns both requests."""
    ours = model.requests[-1]
    fields = {k: v for k, v in ours.body.items() if k not in ("model", "anthropic_version")}
    with client, client.messages.create(model=name, **fields) as stream:
        list(stream)
    theirs = model.requests[-1]
    assert theirs is not ours
    # We keep to the earlier version, which Bedrock's older models and most gateways need.
    earlier = (
        {"anthropic_version": "vertex-2023-10-16"} if "anthropic_version" in theirs.body else {}
    )
    assert (ours.path, ours.body) == (theirs.path, theirs.body | earlier)
    assert ours.headers["anthropic-version"] == "2023-06-01"
    return ours, theirs


def test_a_signed_request_is_as_anthropics_bedrock_client_sends_it(
    project, model, aws, monkeypatch
):
    # That client asks boto3 only for the keys, and signs with botocore.
    def session(region_name, **_):
        return SimpleNamespace(region_name=region_name, get_credentials=lambda: AWS_KEYS)

    monkeypatch.setitem(sys.modules, "boto3", SimpleNamespace(Session=session))
    use(project, f"bedrock:anthropic.{CLAUDE}")
    assert project.run().reason == "done"
    client = anthropic.AnthropicBedrockMantle(
        base_url=f"{model.url}/anthropic",
        aws_access_key=AWS_KEYS.access_key,
        aws_secret_key=AWS_KEYS.secret_key,
        aws_session_token=AWS_KEYS.token,
    )
    ours, theirs = send_with(client, model, f"anthropic.{CLAUDE}")
    assert signed_for(ours) == signed_for(theirs) == ("eu-west-1", "bedrock-mantle")


def test_a_bedrock_key_is_sent_as_that_client_sends_it(project, model, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "stand-in-key")
    monkeypatch.setitem(sys.modules, "botocore", None)
    use(project, f"bedrock:anthropic.{CLAUDE}", "/anthropic")
    assert project.run().reason == "done"
    client = anthropic.AnthropicBedrockMantle(
        base_url=f"{model.url}/anthropic", api_key="stand-in-key"
    )
    ours, theirs = send_with(client, model, f"anthropic.{CLAUDE}")
    assert ours.headers["authorization"] == theirs.headers["authorization"]
    assert "x-api-key" not in ours.headers


def test_a_request_is_as_anthropics_vertex_client_sends_it(project, model, google):
    use(project, google.model)
    assert project.run().reason == "done"
    client = anthropic.AnthropicVertex(
        base_url=f"{model.url}/v1",
        region="global",
        project_id="stand-in",
        access_token="issued-token-1",
    )
    ours, theirs = send_with(client, model, CLAUDE)
    assert ours.headers["authorization"] == theirs.headers["authorization"]


def test_a_request_is_as_anthropics_foundry_client_sends_it(project, model, entra):
    use(project, f"azure-foundry:{CLAUDE}", "/openai/v1")
    assert project.run().reason == "done"
    client = anthropic.AnthropicFoundry(
        base_url=f"{model.url}/anthropic", azure_ad_token_provider=lambda: "issued-token-1"
    )
    ours, theirs = send_with(client, model, CLAUDE)
    assert ours.headers["authorization"] == theirs.headers["authorization"]
    assert entra.asked[0]["scope"] == ["https://ai.azure.com/.default"]


def test_each_body_is_signed_and_an_inference_profile_is_the_model(project, model, aws):
    arn = "arn:aws:bedrock:us-west-2:000000000000:application-inference-profile/abc"
    use(project, f"bedrock:anthropic.{CLAUDE}", inferenceProfileArn=arn)
    model.script = turns(call("coding__list_files"), report("done"))
    assert project.run().usage.cost_usd > 0
    assert list(map(signed_for, model.requests)) == [("us-west-2", "bedrock")] * 2
    assert (model.requests[0].body["model"], model.requests[0].body["max_tokens"]) == (arn, 128_000)


def test_a_profiles_keys_are_read_again_when_they_have_expired(
    project, model, monkeypatch, tmp_path
):
    def log_in(key):
        profile = f"[profile work]\nregion=ca-central-1\naws_access_key_id={key}\n"
        (tmp_path / "config").write_text(f"{profile}aws_secret_access_key=secret-of-{key}\n")

    def script(seen):
        if "=NEW/" in seen.headers["authorization"]:
            return report("It is secret-of-OLD, then secret-of-NEW.")
        log_in("NEW")
        return fail(403, {"message": "The security token included in the request is expired"})

    log_in("OLD")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "work")
    use(project, f"bedrock:anthropic.{CLAUDE}")
    model.script = script
    assert project.run().report.summary == "It is [hidden key], then [hidden key]."
    assert "/ca-central-1/" in model.requests[1].headers["authorization"]


def test_one_token_serves_all_children_and_one_more_after_a_401(project, model, issuer):
    def script(seen):
        if seen.turn and seen.headers["authorization"] == "Bearer issued-token-1":
            return fail(401)
        return report("I saw issued-token-2") if seen.turn else call("coding__list_files")

    model.script = script
    outcomes = run_sync(JOBS, root=project.root)
    assert {outcome.report.summary for outcome in outcomes} == {"I saw [hidden key]"}
    assert len(issuer.asked) == 2


def test_a_second_401_is_final_and_shows_no_token(project, model, issuer):
    model.script = lambda seen: fail(401, f"Bad: {seen.headers['authorization']}")
    outcome = project.run()
    assert (outcome.reason, len(model.requests)) == ("provider_error", 2)
    assert "access was denied" in outcome.error
    assert "issued-token" not in repr(outcome)


def test_a_token_is_renewed_before_it_expires(project, model, google):
    google.lifetime = 1
    use(project, google.model)
    model.script = turns(call("coding__list_files").after(0.6), report("done"))
    assert project.run().reason == "done"
    assert len({seen.headers["authorization"] for seen in model.requests}) == 2


def test_refused_credentials_start_no_child_and_are_asked_for_once(project, model, issuer):
    issuer.refusing = True
    outcomes = run_sync(JOBS, root=project.root)
    assert {outcome.reason for outcome in outcomes} == {"setup_failed"}
    assert "Revoked" in outcomes[0].error
    assert " login`" in outcomes[0].error
    assert (len(issuer.asked), model.requests) == (1, [])


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        (f"bedrock:anthropic.{CLAUDE}", "botocore", "aws"),
        (f"vertex:{CLAUDE}", "google.auth", "vertex"),
        ("azure-foundry:gpt-6.2-sol", "azure.identity", "azure"),
    ],
)
def test_a_missing_extra_names_its_install_command(project, aws, monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    use(project, name)
    outcome, command = project.run(), f"pip install 'aether-orchestra[{extra}]'"
    assert (outcome.reason, command in outcome.error) == ("setup_failed", True)
    assert any(command in problem.message for problem in check(project.root))


def test_a_name_given_to_another_host_does_not_get_the_users_identity(project, model, aws):
    project.configure(agent(model=f"bedrock:anthropic.{CLAUDE}"))
    project.orchestra_json(providers={"bedrock": {"url": model.url}})
    assert project.run().reason == "done"
    assert "authorization" not in model.requests[0].headers


MANTLE, RUNTIME = "bedrock-mantle.us-east-2.api.aws", "bedrock-runtime.us-east-2.amazonaws.com"
VERTEX = "aiplatform.googleapis.com/v1/projects/p/locations"
AZURE = "r.openai.azure.com"


@pytest.mark.parametrize(
    ("name", "location", "url"),
    [
        (f"bedrock:anthropic.{CLAUDE}", "", f"{MANTLE}/anthropic/v1/messages"),
        (f"bedrock:global.anthropic.{CLAUDE}", "", f"{RUNTIME}/anthropic/v1/messages"),
        (
            "bedrock:us.anthropic.claude-haiku-4-5-20251001-v1:0",
            "",
            f"{RUNTIME}/anthropic/v1/messages",
        ),
        ("bedrock:openai.gpt-6.2-sol", "", f"{MANTLE}/openai/v1/responses"),
        ("bedrock:global.moonshotai.kimi-k3", "", f"{RUNTIME}/openai/v1/chat/completions"),
        ("vertex:gemini-3.8-flash", "", f"{VERTEX}/global/endpoints/openapi/chat/completions"),
        (
            "vertex:claude-haiku-4-5@20251001",
            "us-east5",
            f"us-east5-{VERTEX}/us-east5/publishers/anthropic/models/"
            "claude-haiku-4-5@20251001:streamRawPredict",
        ),
        ("azure-foundry:gpt-6.2-sol", "", f"{AZURE}/openai/v1/responses"),
        ("azure-foundry:kimi-k3", "", f"{AZURE}/openai/v1/chat/completions"),
        (f"azure-foundry:{CLAUDE}", "", f"{AZURE}/anthropic/v1/messages"),
    ],
)
def test_each_model_has_its_address_and_its_price(name, location, url):
    environ = {"AWS_REGION": "us-east-2", "GOOGLE_CLOUD_PROJECT": "p", "CLOUD_ML_REGION": location}
    environ["AZURE_OPENAI_ENDPOINT"] = f"https://{AZURE}/"
    worker = AgentDefinition(name="a", description="", model=name, source="")
    assert resolve(worker, name, environ).url == f"https://{url}"
    assert model_facts(name, Catalog()).price


def test_gemini_on_vertex_is_named_with_its_publisher(project, model, google):
    use(project, "vertex:gemini-3.8-flash")
    assert project.run().reason == "done"
    assert model.requests[0].body["model"] == "google/gemini-3.8-flash"


@pytest.mark.parametrize("region", ["", "elsewhere.test/#"])
def test_bedrock_says_that_it_needs_a_region(project, aws, monkeypatch, region):
    monkeypatch.setenv("AWS_REGION", region)
    project.configure(agent(model=f"bedrock:anthropic.{CLAUDE}"))
    outcome = project.run()
    assert (outcome.reason, "AWS_REGION" in outcome.error) == ("setup_failed", True)
