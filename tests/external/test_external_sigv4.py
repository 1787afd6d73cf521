import hashlib
import hmac
import re
import sys
import threading
from urllib.parse import quote

import pytest

from aether_orchestra import check, run_sync
from support.external import attach, job, results, run
from support.guarded_site import open_site

HI = ("echo", {"say": "hi"})
PATH = "/runtimes/arn%3Aaws%3Aruntime%2Fwiki/invocations"  # as AgentCore's are
SECRET, TOKEN = "dummy-secret-key-1", "dummy-session-token-1"


def is_signed(request, secret):
    """Checked as AWS describes it, without botocore."""
    pattern = r"AWS4-HMAC-SHA256 Credential=DUMMY/(.+), SignedHeaders=(.+), Signature=(.+)"
    scope, names, signature = re.fullmatch(pattern, request.headers["authorization"]).groups()
    path, _, query = request.path.partition("?")
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    body = hashlib.sha256(request.body).hexdigest()
    canonical = "\n".join(["POST", quote(path), query, headers, names, body])
    digest = hashlib.sha256(canonical.encode()).hexdigest()
    key = f"AWS4{secret}".encode()
    text = "\n".join(["AWS4-HMAC-SHA256", request.headers["x-amz-date"], scope, digest])
    for part in (*scope.split("/"), text):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex() == signature and scope.endswith("/eu-west-1/bedrock-agentcore/aws4_request")


@pytest.fixture
def site(project, model, monkeypatch, tmp_path):
    def keep(secret):
        keys = f"aws_access_key_id=DUMMY\naws_secret_access_key={secret}\naws_session_token={TOKEN}"
        (tmp_path / "aws").write_text(f"[work]\n{keys}\n")

    keep(SECRET)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "aws"))
    with open_site(project.root) as site:
        site.keep, site.secret = keep, SECRET
        site.refuses = lambda request: None if is_signed(request, site.secret) else (403, "")
        sigv4 = {"service": "bedrock-agentcore", "region": "eu-west-1", "profile": "work"}
        site.entry = {"url": f"{site.origin}{PATH}?qualifier=DEFAULT", "sigv4": sigv4}
        attach(project, model, site.entry)
        yield site


def test_signed_calls_overlap_and_the_keys_are_hidden(project, site):
    together = threading.Barrier(4, timeout=30)
    site.before_call = lambda request: together.wait()
    site.mcp.echo = lambda: {"result": {"content": [{"type": "text", "text": f"{SECRET} {TOKEN}"}]}}
    outcomes = run_sync([job("echo")] * 4, root=project.root)
    assert [results(outcome) for outcome in outcomes] == [["[hidden key] [hidden key]"]] * 4


def test_refused_keys_are_read_again(project, site):
    def rotate(request):
        site.secret = "dummy-secret-key-2"
        site.keep(site.secret)

    site.before_call = rotate
    assert run(project, HI, HI) == ["hi", "hi"]


def test_what_is_wrong_is_named(project, model, site, monkeypatch):
    site.secret = "another"
    assert 'check its "sigv4"' in project.run("[]").warnings[0]
    attach(project, model, site.entry | {"sigv4": site.entry["sigv4"] | {"profile": "absent"}})
    assert "(absent) could not be found" in project.run("[]").warnings[0]
    monkeypatch.setitem(sys.modules, "botocore", None)
    assert "aether-orchestra[aws]" in project.run("[]").warnings[0]
    assert any("aether-orchestra[aws]" in str(problem) for problem in check(project.root))
