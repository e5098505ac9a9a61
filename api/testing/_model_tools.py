"""A scripted reply's calls, by the names that the calling agent has for its tools."""

from dataclasses import replace

from pinfold.testing._model_reply import Json, Reply

_SHELLS = ("bash", "run_shell_command", "exec")  # opencode, Qwen Code, OpenClaw
_WRITERS = ("write", "write_file")
_PATH_FIELDS = ("filePath", "file_path", "path")


def in_agents_terms(reply: Reply, request: Json) -> Reply:
    """Claude Code's and Codex's tools are left to the module of their API."""
    tools = (tool.get("function", tool) for tool in request.get("tools") or () if isinstance(tool, dict))
    schemas = {tool.get("name"): tool.get("input_schema") or tool.get("parameters") or {} for tool in tools}
    shell = next((name for name in _SHELLS if "command" in schemas.get(name, {}).get("properties", ())), None)
    if shell is None:
        return reply
    calls: list[tuple[str, Json | str]] = [] if reply.shell is None else [(shell, {"command": reply.shell})]
    if reply.write and (writer := next((name for name in _WRITERS if name in schemas), None)):
        field = next(field for field in _PATH_FIELDS if field in schemas[writer]["properties"])
        path = (
            reply.write[0] if field != "file_path" or reply.write[0].startswith("/") else f"/workspace/{reply.write[0]}"
        )
        calls.append((writer, {field: path, "content": reply.write[1]}))
    elif reply.write:  # opencode has only this for OpenAI's models
        lines = "".join(f"+{line}\n" for line in reply.write[1].splitlines())
        calls.append(
            ("apply_patch", {"patchText": f"*** Begin Patch\n*** Add File: {reply.write[0]}\n{lines}*** End Patch"})
        )
    for name, arguments in reply.calls:
        joined = name.removeprefix("mcp__").replace("__", "_", 1)
        calls.append((joined if name not in schemas and joined in schemas else name, arguments))
    return replace(reply, shell=None, write=None, calls=calls)
