"""An MCP server for the client's tools, which the file in its argument lists. Each call is asked through the guest."""

import json
import socket
import sys
import threading
from typing import Any

_printing = threading.Lock()


def reply(request: dict[str, Any], **outcome: object) -> None:
    with _printing:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)


def call(request: dict[str, Any]) -> None:
    try:
        question = {"clientTool": request["params"]["name"], "arguments": request["params"].get("arguments") or {}}
        with socket.socket(socket.AF_UNIX) as guest:
            guest.connect("\0pinfold-ask")
            guest.sendall(json.dumps(question).encode() + b"\n")
            result = json.loads(guest.makefile("rb").readline())["response"]
    except (OSError, ValueError, KeyError) as error:
        reply(request, error={"code": -32603, "message": f"the call did not reach the client: {error!r}"})
    else:
        reply(request, result=result)


def main() -> None:
    with open(sys.argv[1], "rb") as file:
        tools = json.load(file)
    for line in sys.stdin.buffer:
        request = json.loads(line)
        if "id" not in request or "method" not in request:
            continue
        if request["method"] == "initialize":
            about = {"name": "pinfold", "version": "1"}
            reply(request, result={"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about})
        elif request["method"] == "tools/list":
            reply(request, result={"tools": tools})
        elif request["method"] == "tools/call":
            threading.Thread(target=call, args=(request,), daemon=True).start()
        elif request["method"] == "ping":
            reply(request, result={})
        else:
            reply(request, error={"code": -32601, "message": "no such method"})


if __name__ == "__main__":
    main()
