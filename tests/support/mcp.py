"""The source of an MCP server with the tools `where` and `banned`, for a sandbox's own Python."""

MCP_SERVER = """
import json, os, sys
for line in sys.stdin:
    request = json.loads(line)
    results = {
        "initialize": {
            "protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}
        },
        "tools/list": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("where", "banned")]},
        "tools/call": {"content": [{"type": "text", "text": f"{os.environ.get('WORD')} from {os.getcwd()}"}]},
    }
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": results.get(request["method"], {})}))
        sys.stdout.flush()
"""
