"""A user, for the conformance suite: runs a child, and signs in whenever that asks for it."""

import json
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from aether_orchestra._cli import main
from support.external import attach, job
from support.guarded_site import BROWSER
from support.model_server import ModelServer
from support.project import Project

SIGN_INS = 3


def entry(url):
    given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    if "client_id" in given:
        client = {"clientId": given["client_id"], "clientSecret": given["client_secret"]}
    elif os.environ["MCP_CONFORMANCE_SCENARIO"] == "auth/basic-cimd":
        client = {"clientMetadataUrl": "https://conformance-test.local/client-metadata.json"}
    else:
        return {"url": url}
    return {"url": url, "oauth": client | {"redirectUri": "http://127.0.0.1:0/callback"}}


with TemporaryDirectory() as folder, ModelServer() as model:
    os.environ |= {"AETHER_ORCHESTRA_STATE": f"{folder}/state", "BROWSER": BROWSER}
    project = Project(Path(folder, "project"), model.url)
    attach(project, model, entry(sys.argv[1]))
    for left in reversed(range(SIGN_INS + 1)):
        outcome = project.run(job("test-tool").prompt)
        print(said := f"{outcome.warnings} {outcome.report.summary}")
        if "aether-orchestra login" not in said or not left:
            sys.exit(bool(outcome.warnings) or 'MCP server \\"ext\\"' in said)
        if failed := main(["login", "ext", "--dir", str(project.root)], standalone_mode=False):
            sys.exit(failed)
