"""A scripted ACP agent, run as a program: `acp_agent.py FOLDER`.

FOLDER/script.json has its `prompts`: for each that a session gets, a list of steps, and the last
for all later ones. Every message that it is sent goes to FOLDER/log. See `support.acp`.
"""

import json
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path

FOLDER = Path(sys.argv[1])
SCRIPT = json.loads((FOLDER / "script.json").read_text())


class Cancelled(Exception):
    pass


def log(**entry):
    with (FOLDER / "log").open("a") as file:
        file.write(json.dumps({"pid": os.getpid()} | entry) + "\n")


def send(**message):
    print(json.dumps({"jsonrpc": "2.0"} | message), flush=True)


def receive():
    if not (line := sys.stdin.readline()):
        log(method="exit")
        sys.exit()
    log(**(message := json.loads(line)))
    return message


def update(session, kind, /, **fields):
    params = {"sessionId": session, "update": {"sessionUpdate": kind, **fields}}
    send(method="session/update", params=params)


def wait_for_cancel():
    while receive().get("method") != "session/cancel":
        pass
    raise Cancelled


def is_allowed(session, call):
    kinds = ("allow_always", "allow_once", "reject_always", "reject_once")
    options = [{"optionId": kind, "name": kind, "kind": kind} for kind in kinds]
    params = {"sessionId": session, "toolCall": call, "options": options}
    send(id="ask", method="session/request_permission", params=params)
    while (message := receive()).get("id") != "ask":
        pass
    if message["result"]["outcome"]["outcome"] == "cancelled":
        raise Cancelled
    return message["result"]["outcome"]["optionId"].startswith("allow")


def use_tool(session, step):
    call = {"toolCallId": uuid.uuid4().hex}
    update(session, "tool_call", **call, **step["call"], status="pending")
    if step["asks"] and not is_allowed(session, call):
        return update(session, "tool_call_update", **call, status="failed")
    update(session, "tool_call_update", **call, status="in_progress")
    if step.get("hangs"):
        subprocess.Popen(step["shell"], shell=True, start_new_session=True)
        wait_for_cancel()
    done = subprocess.run(step["shell"], shell=True, capture_output=True, text=True)
    content = [{"type": "content", "content": {"type": "text", "text": done.stdout}}]
    raw = {"exit_code": done.returncode}
    return update(
        session, "tool_call_update", **call, status="completed", content=content, rawOutput=raw
    )


def prompt(session):
    with (FOLDER / session).open("a") as file:
        number = file.tell()
        file.write(".")
    for step in SCRIPT["prompts"][min(number, len(SCRIPT["prompts"]) - 1)]:
        if "call" in step:
            use_tool(session, step)
        elif "update" in step:
            update(session, step["update"], **step["fields"])
        elif "print" in step:
            print(step["print"], flush=True)
        elif "exit" in step:
            sys.exit(step["exit"])
        elif "hang" in step:
            wait_for_cancel() if step["hang"] == "until cancelled" else time.sleep(600)
        else:
            return step
    usage = {"inputTokens": 100, "cachedReadTokens": 50, "outputTokens": 20, "totalTokens": 170}
    return {"result": {"stopReason": "end_turn", "usage": usage}}


def answer(method, params):
    if method in SCRIPT["answers"]:
        return SCRIPT["answers"][method]
    if method == "initialize":
        return {"result": {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}}}
    if method == "session/new":
        return {"result": {"sessionId": uuid.uuid4().hex, "modes": SCRIPT["modes"]}}
    if method == "session/load":
        old = {"type": "text", "text": "REPLAYED"}
        update(params["sessionId"], "agent_message_chunk", content=old)
    if method == "session/prompt":
        try:
            return prompt(params["sessionId"])
        except Cancelled:
            return {"result": {"stopReason": "cancelled"}}
    return {"result": {}}


log(method="start", argv=sys.argv[2:], env=dict(os.environ), cwd=str(Path.cwd()))
while True:
    if "id" in (request := receive()) and "method" in request:
        send(id=request["id"], **answer(request["method"], request["params"]))
