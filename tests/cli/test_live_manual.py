"""`pinfold cp` and `port`, and the examples of docs/live.md."""

import re
import shutil
import subprocess

import pytest

from support.manual import assert_shows, run_example, run_shell, runs
from support.rpc import PATIENCE

BROWSERS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "/snap/bin/chromium")
BROWSER_FLAGS = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
# As a dev server does, it gives a page and a module, and then updates the page over a WebSocket. The page's image, and
# with it the page's loading, waits until the browser has confirmed the update.
DEV_SERVER = r"""
import base64, hashlib, http.server, threading
updated = threading.Event()
FILES = {
    "/": ("text/html", b'<p>stale</p><script type="module" src="/app.js"></script><img src="/image">'),
    "/app.js": ("text/javascript", b'''const socket = new WebSocket(`ws://${location.host}/updates`);
        socket.onmessage = (event) => { document.querySelector("p").textContent = event.data; socket.send("ok"); };'''),
}
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        if self.path == "/updates":
            key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
            accept = base64.b64encode(hashlib.sha1(key.encode()).digest())
            self.wfile.write(b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n")
            self.wfile.write(b"Sec-WebSocket-Accept: %b\r\n\r\n\x81\x05fresh" % accept)
            self.rfile.read(8)
            return updated.set()
        if self.path == "/image":
            updated.wait()
        kind, body = FILES.get(self.path, ("text/plain", b""))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: %b\r\n" % kind.encode())
        self.wfile.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
server = http.server.ThreadingHTTPServer(("localhost", 5173), Handler)
print("ready", flush=True)
server.serve_forever()
"""


@pytest.fixture
def fixtures(cli):
    (cli.project / "fixtures").mkdir()
    (cli.project / "fixtures/users.csv").write_text("ada\n")


@runs("docs/live.md sh", "docs/live.md python", "docs/live.md text")
def test_the_examples_run(blocks, cli, client, fixtures):
    commands, server, copying, program, program_async, ran, served, printed, printed_async = blocks
    fill = {"3f2a": client.create_sandbox().session_id}
    assert_shows(ran, run_shell(commands, cli.project, cli.environ, fill).stdout)
    assert_shows(served, run_shell(server, cli.project, cli.environ, fill).stdout, [r"\w{16}", r":\d+"])
    run_shell(copying, cli.project, cli.environ, fill)
    assert (cli.project / "copied/users.csv").read_text() == "ada\n"
    assert_shows(printed, run_example(program, cli.project, cli.environ), [r":\d+"])
    assert_shows(printed_async, run_example(program_async, cli.project, cli.environ))


def test_where_cp_puts_its_copy(cli, client, fixtures):
    box = client.create_sandbox()
    assert cli.json("cp", "fixtures", f"{box.session_id[:5]}:")["files"] == 1
    for source, target in [("old.txt", "new/"), ("fixtures/.", "new"), ("old.txt", "renamed")]:
        cli.text("cp", source, f"{box.session_id}:{target}")
    files = [each.path for each in box.files.list(recursive=True) if each.entry_type == "file"]
    assert files == ["fixtures/users.csv", "new/old.txt", "new/users.csv", "renamed"]
    box.run("mkfifo new/pipe")
    ran = cli("cp", f"{box.session_id}:new", "fixtures")
    assert (ran.returncode, (cli.project / "fixtures/new/old.txt").exists()) == (
        0,
        True,
    ) and "left out pipe" in ran.stderr
    assert "SESSION:PATH" in cli("cp", "old.txt", "other.txt").stderr


def test_fs_put_and_cat_stream_a_file_of_several_parts(cli, client):
    session, data = client.create_sandbox().session_id, bytes(range(251)) * 70_000
    assert cli.json("fs", "put", session, "large", input=data) == {"bytesWritten": len(data)}
    assert cli("fs", "cat", session, "large").stdout == data


def test_chromium_loads_a_dev_server_and_its_updates(cli, client):
    box = client.create_sandbox()
    assert next(box.start(["python3", "-c", DEV_SERVER]).output()).data.startswith(b"ready")
    url = cli.text("port", box.session_id, "5173").strip()
    assert re.search(rf"5173 +{url}", cli.text("port", box.session_id))
    browser = next(filter(None, map(shutil.which, BROWSERS)))
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    command = [browser, *BROWSER_FLAGS, offline, f"--user-data-dir={cli.folder}/profile", url]
    assert "<p>fresh</p>" in subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE).stdout
    cli.text("port", "--close", box.session_id, "5173")
    assert cli.json("port", box.session_id) == {"ports": []}


def test_exec_carries_on_in_a_sandbox_of_an_earlier_release(cli, make_daemon):
    hiding = """
from pinfold.sandbox.link.channels import Link
opening = Link.open
LATER = ("processes.start", "processes.runIn", "fs.upload", "ports.check")
Link.open = lambda link, call, request: opening(link, call + " " * (call in LATER), request)
"""
    daemon = make_daemon().start(hiding)
    cli.environ, session = daemon.env, daemon.rpc().create().id
    assert cli.text("exec", "-i", session, "cat", input=b"text") == "text"
    for args in (["exec", session, "seq", "400000"], ["exec", "-w", "/", session, "pwd"], ["port", session, "1"]):
        ran = cli(*args)
        assert ran.returncode == 2 and "`pinfold fork" in ran.stderr
