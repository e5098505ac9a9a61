"""Who may use the console, and the command that starts it."""

import http.client
import json
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import psutil
import pytest

from support.manual import assert_shows, runs
from support.rpc import eventually

SOCKET = {
    "Upgrade": "websocket",
    "Connection": "Upgrade",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "MDEyMzQ1Njc4OWFiY2RlZg==",
}
# A dev server in a sandbox, which notes all that the browser sends it.
DEV_SERVER = """
import http.server
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        open("/tmp/heard", "a").write(f"{self.path} {self.headers}")
        self.send_response(200); self.send_header("Content-Type", "text/html"); self.end_headers()
        self.wfile.write(b"<p>preview")
server = http.server.ThreadingHTTPServer(("127.0.0.1", 5173), Handler)
print("ready", flush=True)
server.serve_forever()
"""


def ask(address, method="GET", body=None, **headers):
    parts = urlsplit(address)
    connection = http.client.HTTPConnection(parts.hostname, parts.port)
    connection.request(method, f"{parts.path}?{parts.query}".rstrip("?"), body, headers)
    response = connection.getresponse()
    response.text = "" if response.status == 101 else response.read().decode()
    connection.close()
    return response


def origin_of(address):
    return f"http://{urlsplit(address).netloc}"


def test_it_listens_on_loopback_alone(console):
    listening = [each for each in psutil.Process(console.process.pid).net_connections() if each.status == "LISTEN"]
    assert [tuple(each.laddr) for each in listening] == [("127.0.0.1", urlsplit(console.address).port)]


def test_nothing_is_answered_without_the_secret(console):
    origin, root = origin_of(console.address), urlsplit(console.address).path
    for path in ("/", "/static/console.js", root[:-2] + "/", "/x" + root, "/%C3%BC"):
        for headers in ({}, SOCKET):
            refusal = ask(origin + path, Origin=origin, **headers)
            assert refusal.status == 403 and root[1:-1] not in refusal.text + str(refusal.headers)
    assert ask(origin + "/jobs", "POST", "{}", Origin=origin).status == 403
    assert ask(console.address[:-1]).headers["Location"] == root


def test_the_host_and_the_origin_must_be_its_own(console):
    address, own, port = console.address, origin_of(console.address), urlsplit(console.address).port
    assert [ask(address, Host=f"{host}:{port}").status for host in ("localhost", "rebound.invalid")] == [200, 403]
    assert (ask(address, Origin=own, **SOCKET).status, ask(address + "jobs", "POST", "", Origin=own).status) == (
        101,
        400,
    )
    for origin in ({}, {"Origin": "null"}, {"Origin": f"http://127.0.0.1:{port + 1}"}, {"Origin": own + "0"}):
        assert ask(address, **origin, **SOCKET).status == 403
        assert ask(address + "daemon/start", "POST", "{}", **origin).status == 403
        assert ask(address, **origin).status == (403 if origin else 200)


def test_every_answer_has_the_policy_and_none_a_cookie(console):
    for path in ("", "static/console.js", "nowhere"):
        headers = ask(console.address + path).headers
        policy = headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy and "frame-ancestors 'none'" in policy
        assert "Set-Cookie" not in headers


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("jobs/abc", 404, "there is no job"),
        ("sessions/abc/patch", 404, "there is no session"),
        ("static/..%2Faccess.py", 404, "no such page"),
        ("?state=asleep", 400, "state"),
        ("?page=0", 400, "page"),
        ("?span=year", 400, "span"),
        ("?q=" + "a" * 201, 400, "search"),
        ("jobs/abc/earlier?before=x", 400, "not a place"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_wrong_address_says_what_is_wrong(console, path, status, words):
    response = ask(console.address + path)
    assert response.status == status and words in response.text


def test_a_page_from_a_forwarded_port_gets_nothing(page, client, console):
    box = client.create_sandbox()
    assert next(box.start(["python3", "-c", DEV_SERVER]).output()).data.startswith(b"ready")
    page.open()
    page.see("#link", "Live")
    page.evaluate(f"location.href = {json.dumps(box.url(5173))}")
    page.see("p", "preview")
    secret = urlsplit(console.address).path.strip("/")
    known = page.evaluate("JSON.stringify([document.cookie, document.referrer, localStorage, window.name])")
    assert secret not in known + box.run("cat /tmp/heard").stdout

    # Even with the secret, it can neither act, nor read, nor listen.
    stop = json.dumps(f"{console.address}sessions/{box.session_id}/stop")
    address = json.dumps(console.address)
    page.evaluate(f"fetch({stop}, {{method: 'POST', mode: 'no-cors', body: '{{}}'}}).catch(() => {{}})")
    assert page.evaluate(f"fetch({address}).then(() => 'read', () => 'refused')") == "refused"
    opening = f"new WebSocket({address}.replace('http', 'ws'))"
    assert (
        page.evaluate(f"new Promise(r => Object.assign({opening}, {{onopen: () => r(1), onclose: () => r(0)}}))") == 0
    )
    assert client.get_session(box.session_id).state == "idle"
    page.faults()


@runs("docs/console.md console")
def test_the_command_opens_a_browser_with_an_address_that_works_once(blocks, console, tmp_path):
    (browser := tmp_path / "browser").write_text(f'#!/bin/sh\ncd {tmp_path}; echo "$1" > new; mv new url\n')
    browser.chmod(0o755)
    command, env = [sys.executable, "-m", "pinfold", "ui"], console.env | {"BROWSER": str(browser)}
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = subprocess.run([*command, "--port", str(taken.getsockname()[1])], env=env, capture_output=True)
    assert refused.returncode and b"Address already in use; choose another" in refused.stderr

    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            printed = process.stdout.readline()
            eventually((tmp_path / "url").exists)
            opened = (tmp_path / "url").read_text().strip()
            assert urlsplit(printed).path.strip("/") not in opened
            assert origin_of(opened) + ask(opened).headers["Location"] == printed.strip()
            assert (ask(opened).status, ask(printed.strip()).status) == (403, 200)
        finally:
            process.send_signal(signal.SIGINT)
        assert_shows(blocks[0], f"$ pinfold ui\n{printed}{process.stdout.read()}", varying=[r":\d+/[\w-]{32}/"])
    assert process.returncode == 0
