import json
import os
import socket
import struct
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import anyio
import psutil
import pytest

import pinfold
from pinfold.runtime import (
    CheckGoalEvaluator,
    ConfigError,
    RunError,
    filesystem,
    mcp_tools,
    sandbox_tools,
    web_search,
)
from support.repos import make_repo, write_files

SANDBOX = {"backend": "bubblewrap"}
SERVER = """
import os, socket, sys
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("sums", log_level="CRITICAL")

@server.tool(name="math.add")
def add(a: int, b: int) -> str:
    "Adds."
    return f"{a + b} {os.environ['UNIT']}"

@server.tool()
def fail() -> str:
    raise ToolError("out of beads")

if sys.argv[1:]:
    import uvicorn
    app = server.streamable_http_app()

    async def guarded(scope, receive, send):
        if scope["type"] == "http" and (b"x-word", b"please") not in scope["headers"]:
            await send({"type": "http.response.start", "status": 401})
            return await send({"type": "http.response.body"})
        await app(scope, receive, send)

    uvicorn.Server(uvicorn.Config(guarded, log_level="critical")).run([socket.socket(fileno=int(sys.argv[1]))])
else:
    server.run()
"""


def by_name(tools):
    return {tool.name: tool.execute for tool in tools}


@pytest.fixture
async def client(daemon):
    async with pinfold.Client(daemon.socket) as connected:
        yield connected


@pytest.fixture(params=["folder", "sandbox"])
async def files(request, tmp_path, client):
    content = {"dos.txt": b"\xef\xbb\xbfone\r\ntwo\r\n", "long.txt": "a" + "é" * 20_000, "blob": b"\0\1"}
    folder = write_files(tmp_path / "work", content)
    (tmp_path / "outside.txt").write_text("private")
    (folder / "out").symlink_to(tmp_path)
    (folder / "up").symlink_to("../outside.txt")
    (folder / "inner").symlink_to("dos.txt")
    if request.param == "folder":
        yield by_name(filesystem(folder))
    else:
        session = await client.create_session("none", cwd=folder, sandbox=SANDBOX)
        yield by_name(sandbox_tools(session, client=client))
        await client.delete_session(session.session_id)


async def test_files_are_read_in_parts_written_and_edited(files):
    await files["write_file"](path="new/deep/a.txt", content="x y")
    async with anyio.create_task_group() as tasks:
        for old, new in ("x", "1"), ("y", "2"):
            tasks.start_soon(files["edit_file"], "new/deep/a.txt", old, new)
    assert await files["read_file"](path="new/../new/deep/a.txt") == "1 2"
    assert await files["list_directory"](path="new") == "deep/"
    await files["edit_file"](path="inner", old="one\ntwo", new="1\n2")
    assert await files["read_file"](path="dos.txt") == "1\r\n2\r\n"
    first, note = (await files["read_file"](path="long.txt")).split("\n")
    rest = await files["read_file"](path="long.txt", offset=int(note.split()[-1].rstrip("]")))
    assert first + rest == "a" + "é" * 20_000
    with pytest.raises(ValueError, match="occurs 20000 times"):
        await files["edit_file"](path="long.txt", old="é", new="e")
    with pytest.raises(ValueError, match="not UTF-8 text"):
        await files["read_file"](path="blob")


async def test_no_path_leads_out(files, tmp_path):
    for path in "../outside.txt", str(tmp_path / "outside.txt"), "out/outside.txt", "up", "out/new/a.txt":
        for name, more in ("read_file", {}), ("write_file", {"content": "x"}), ("list_directory", {}):
            with pytest.raises(pinfold.OutsideWorkspace):
                await files[name](path=path, **more)
    assert (tmp_path / "outside.txt").read_text() == "private" and not (tmp_path / "new").exists()


async def test_a_folder_with_pipes_loops_and_hard_links(tmp_path):
    folder = write_files(tmp_path / "work", {})
    (tmp_path / "outside").write_text("private")
    (tmp_path / "outside").chmod(0o750)
    os.link(tmp_path / "outside", folder / "hard")
    os.mkfifo(folder / "pipe")
    (folder / "loop").symlink_to("loop")
    files = by_name(filesystem(folder))
    for path, phrase in ("pipe", "Not a regular file: 'pipe'"), ("loop", "levels"), (".", "Not a regular"):
        for name, more in ("read_file", {}), ("write_file", {"content": "x"}):
            with pytest.raises(OSError, match=phrase):
                await files[name](path=path, **more)
    await files["write_file"](path=str(folder / "hard"), content="changed")
    assert (tmp_path / "outside").read_text() == "private" and (folder / "hard").stat().st_mode & 0o777 == 0o750


@pytest.mark.parametrize("swapped", ["sub", "a.txt"])
async def test_a_link_swapped_in_after_the_check_is_not_followed(tmp_path, monkeypatch, swapped):
    folder = write_files(tmp_path / "work", {"sub/a.txt": "public"})
    outside = write_files(tmp_path / "outside", {"sub/a.txt": "private"})
    inner, readlink = "sub" if swapped == "sub" else "sub/a.txt", os.readlink

    def check_then_swap(name, **where):
        try:
            return readlink(name, **where)
        finally:
            if name == swapped:
                (folder / inner).rename(tmp_path / "moved")
                (folder / inner).symlink_to(outside / inner)

    files = by_name(filesystem(folder))
    monkeypatch.setattr(os, "readlink", check_then_swap)
    with pytest.raises(OSError, match=r"Not a directory|levels"):
        await files["read_file"](path="sub/a.txt")


async def test_the_shell_is_bounded_in_output_and_time(client):
    session_id = (await client.create_session("none", sandbox=SANDBOX)).session_id
    shell = by_name(sandbox_tools(session_id, client=client))["shell"]
    output = await shell(command="pwd; seq 500000; echo last >&2")
    assert output.startswith("/workspace\n1\n") and output.endswith("500000\nlast\n") and len(output) < 31_000
    with pytest.raises(RunError, match="exit code 3\noops"):
        await shell(command="echo oops; exit 3")
    with pytest.raises(RunError, match="timed out"):
        await by_name(sandbox_tools(session_id, client=client, timeout=0.1))["shell"](command="sleep 600")
    await client.delete_session(session_id)


async def test_the_file_tools_take_the_host_path_and_the_workspaces(client, tmp_path):
    repo = make_repo(tmp_path / "my project", {"a": "old\n"})
    session_id = (await client.create_session("none", cwd=repo, sandbox=SANDBOX)).session_id
    tools = by_name(sandbox_tools(session_id, client=client))
    assert await tools["shell"](command="pwd") == f"{repo}\n"
    await tools["edit_file"](path=f"{repo}/a", old="old", new="new")
    await tools["write_file"](path="/workspace/b", content="made\n")
    assert [await tools["read_file"](path=path) for path in ("/workspace/a", f"{repo}/b")] == ["new\n", "made\n"]
    assert await tools["list_directory"](path=str(repo)) == ".git/\na\nb"
    assert (repo / "a").read_text() == "old\n"
    await client.delete_session(session_id)


async def test_a_check_sees_the_patch_and_nothing_else_of_the_session(client, tmp_path):
    repo = make_repo(tmp_path / "repo", {".gitignore": "ignored\n"})
    session_id = (await client.create_session("none", cwd=repo, sandbox=SANDBOX)).session_id
    await client.processes.run(session_id, "touch done ignored ~/home")
    before = await client.list_sessions()

    async def verdict(command, **sandbox):
        evaluator = CheckGoalEvaluator(command, client=client, sandbox=SANDBOX | sandbox)
        return await evaluator.evaluate("goal", "All tests pass!", session_id=session_id)

    assert await verdict("\ufefftest -e done\r\n") == (True, "the check passes", True)
    achieved, reason, confident = await verdict("ls ignored || ls ~/home")
    assert (achieved, confident) == (False, True) and "exit code 2" in reason and "No such file" in reason
    assert "no lockfile" in (await verdict("true", setup="echo no lockfile; ! test -e done")).reason
    assert len(await client.list_sessions()) == len(before)
    with pytest.raises(ConfigError, match="no files to check"):
        await CheckGoalEvaluator("true", client=client).evaluate("goal", "")
    await client.delete_session(session_id)


async def use_the_server(tools):
    assert [tool.name for tool in tools] == ["my_math_add", "my_fail"]
    assert (tools[0].description, tools[0].input_schema["required"]) == ("Adds.", ["a", "b"])
    assert await tools[0].execute(a=2, b=3) == "5 beads"
    with pytest.raises(RunError, match="out of beads"):
        await tools[1].execute()


async def test_an_mcp_server_over_stdio():
    before = set(psutil.Process().children())
    with pytest.raises(KeyError, match="the caller's own"):
        async with mcp_tools([sys.executable, "-c", SERVER], env={"UNIT": "beads"}, prefix="my_") as tools:
            await use_the_server(tools)
            raise KeyError("the caller's own")
    assert set(psutil.Process().children()) <= before
    for command in ["/no/such/server"], ["true"]:
        with pytest.raises(RunError, match=f"'{command[0]}' cannot be reached or started"):
            async with mcp_tools(command):
                pass


PAGED_SERVER = """
import json, sys
pages = json.loads(sys.argv[1])
for line in sys.stdin:
    request = json.loads(line)
    params = request.get("params") or {}
    names, cursor = pages[params.get("cursor", "first")]
    results = {
        "initialize": {
            "protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}
        },
        "tools/list": {"tools": [{"name": n, "inputSchema": {"type": "object"}} for n in names], "nextCursor": cursor},
        "tools/call": {"content": [{"type": "text", "text": params.get("name")}]},
    }
    if "id" in request:
        result = results.get(request["method"], {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
ALIKE = ["a.b", "a_b", "x" * 64 + "1", "x" * 64 + "2"]


@pytest.mark.parametrize(
    "pages",
    [
        {"first": (ALIKE[:1], ""), "": ([], "last"), "last": (ALIKE[1:], None)},
        {"first": (ALIKE, ""), "": (ALIKE, "")},
    ],
    ids=["an empty cursor leads on", "an empty cursor means the end"],
)
async def test_each_tool_on_each_page_of_an_mcp_server_gets_a_name_of_its_own(pages):
    async with mcp_tools([sys.executable, "-c", PAGED_SERVER, json.dumps(pages)]) as tools:
        assert [await execute() for execute in by_name(tools).values()] == ALIKE
        assert len(tools) == 4 and tools[1].name == "a_b"


async def test_an_mcp_server_over_http():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address, fd = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", listener.fileno()
        with subprocess.Popen([sys.executable, "-c", SERVER, str(fd)], pass_fds=[fd], env={"UNIT": "beads"}) as server:
            try:
                async with mcp_tools(address, headers={"x-word": "please"}, prefix="my_") as tools:
                    await use_the_server(tools)
                with pytest.raises(RunError, match=r"at 127.0.0.1:\d+ cannot be reached"):
                    async with mcp_tools(address):
                        pass
            finally:
                server.kill()


@pytest.fixture
def searxng():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            asked = parse_qs(url.query)
            [query] = asked["q"]
            if query == "reset":
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                os.close(self.connection.detach())
                return
            results = [{"title": query, "url": f"https://example.org/{n}", "content": "x" * 5000} for n in range(9)]
            bodies = {"html": "<html>", "huge": " " * 2**23, "down": '{"results":[],"unresponsive_engines":[["a"]]}'}
            is_right = url.path == "/searx/search" and asked["format"] == ["json"] and query != "forbidden"
            self.send_response(200 if is_right else 403)
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write(bodies.get(query, json.dumps({"results": results})).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/searx"
        server.shutdown()


async def test_web_search(searxng):
    query = "C++ & ünïcode #1&format=csv"
    for address in searxng, f"{searxng}/", f"{searxng}/search":
        found = await web_search(address, max_results=2).execute(query=query)
        assert found == [{"title": query, "url": f"https://example.org/{n}", "content": "x" * 1000} for n in (0, 1)]
    for query, phrase in {
        "forbidden": "search.formats",
        "html": "not SearXNG",
        "huge": "over",
        "down": "engines",
        "reset": r"at 127.0.0.1:\d+ cannot be reached \(ReadError",
    }.items():
        with pytest.raises(RunError, match=phrase):
            await web_search(searxng).execute(query=query)


@pytest.mark.parametrize(
    "make",
    [
        lambda: filesystem("/no/such/folder"),
        lambda: filesystem(""),
        lambda: web_search("localhost:8080"),
        lambda: web_search(None),
        lambda: mcp_tools("python server.py"),
        lambda: mcp_tools(["server"], headers={"a": "b"}),
        lambda: sandbox_tools(None),
        lambda: sandbox_tools("id", timeout=0),
        lambda: CheckGoalEvaluator(" \n"),
        lambda: CheckGoalEvaluator("true", sandbox={"imag": "x"}),
    ],
)
def test_wrong_settings_fail_at_construction(make):
    with pytest.raises(ConfigError):
        make()
