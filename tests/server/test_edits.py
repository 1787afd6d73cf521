"""Settings edited under a running server."""

from support.model_server import report
from support.project import SERVER, agent
from support.wire import WireClient

CHANGED = "notifications/tools/list_changed"


def test_edits_reach_the_listing_and_a_broken_one_says_so(project, model, protocol):
    model.script = lambda seen: report("x" * 5000)
    tasks = {"tasks": [{"agentName": "newcomer", "prompt": "Go."}]}
    with WireClient([SERVER, "--dir", project.root], protocol=protocol) as client:
        assert client.server["capabilities"]["tools"]["listChanged"]
        if client.modern:
            client.start("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
            client.wait_notification("notifications/subscriptions/acknowledged")
        assert "newcomer" not in str([client.list_tools(), client.list_tools()])

        project.orchestra_json(maxResultChars=2000)
        project.configure(agent("newcomer"))
        client.wait_notification(CHANGED)
        assert "newcomer" in str(client.list_tools())
        assert len(client.notified(CHANGED)) == 1
        result = client.call_tool("spawn_subagent", tasks)
        assert result["structuredContent"]["successCount"] == 1
        assert len(result["content"][0]["text"]) <= 2000

        project.write(".aether/settings.json", '{"agents": [')
        spawn = client.list_tools()[0]
        assert "is mended" in spawn["description"]
        result = client.call_tool("spawn_subagent", tasks)
        assert (result["isError"], len(model.requests)) == (True, 1)
        assert "not valid JSON" in result["content"][0]["text"]

        project.configure()
        assert "is mended" not in client.list_tools()[0]["description"]
    assert (client.process.returncode, client.stderr.count("is mended")) == (0, 1)
