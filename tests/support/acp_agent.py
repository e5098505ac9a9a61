#!/usr/bin/env python3
"""A small ACP agent of a user's own. It calls Chat Completions, asks before commands, and hides errors."""

import json
import os
import subprocess
import sys
import urllib.request
from pathlib import Path

HISTORY = Path.home() / ".tiny/history.json"


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(kind, /, **fields):
    send(method="session/update", params={"sessionId": "s", "update": {"sessionUpdate": kind, **fields}})


def run(call):
    command = json.loads(call["function"]["arguments"])["command"]
    update("tool_call", toolCallId=call["id"], kind="execute", title=command)
    if not command.startswith("echo"):  # which it takes for harmless
        options = [{"optionId": kind, "kind": kind} for kind in ("allow_always", "allow_once", "reject_once")]
        params = {"toolCall": {"toolCallId": call["id"]}, "options": options}
        send(id="ask", method="session/request_permission", params=params)
        if json.loads(sys.stdin.readline())["result"]["outcome"].get("optionId") != "allow_once":
            update("tool_call_update", toolCallId=call["id"], status="failed")
            return "denied"
    output = subprocess.getoutput(command)
    update("tool_call_update", toolCallId=call["id"], status="completed", rawOutput=output)
    return output


def turn(messages):
    tools = [{"type": "function", "function": {"name": "bash", "parameters": {"properties": {"command": {}}}}}]
    while True:
        body = json.dumps({"model": sys.argv[1], "messages": messages, "tools": tools}).encode()
        try:
            with urllib.request.urlopen(os.environ["TINY_URL"] + "/chat/completions", body) as reply:
                messages.append(message := json.load(reply)["choices"][0]["message"])
        except OSError:
            return
        if message["content"]:
            update("agent_message_chunk", content={"type": "text", "text": message["content"]})
        if not message.get("tool_calls"):
            return
        messages += [{"role": "tool", "content": run(call)} for call in message["tool_calls"]]


def main():
    messages = []
    if Path("tiny.json").exists():
        Path("tiny.json").write_text("migrated")
    while line := sys.stdin.readline():
        request, result = json.loads(line), {"sessionId": "s"}
        if request["method"] == "initialize":
            result = {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}}
        elif request["method"] == "session/load":
            messages = json.loads(HISTORY.read_text())
            update("agent_message_chunk", content={"type": "text", "text": "replayed"})
        elif request["method"] == "session/prompt":
            messages.append({"role": "user", "content": request["params"]["prompt"][0]["text"]})
            turn(messages)
            HISTORY.parent.mkdir(exist_ok=True)
            HISTORY.write_text(json.dumps(messages))
            result = {"stopReason": "end_turn"}
        if "id" in request:
            send(id=request["id"], result=result)


if __name__ == "__main__":
    main()
