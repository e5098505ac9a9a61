"""Real tools in a real sandbox, against servers on the host's loopback."""

import functools
import io
import json
import shlex
import socket
import ssl
import subprocess
import tarfile
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.repos import git, make_repo, write_files
from support.rpc import PATIENCE, of_type, refused

# Not 127.0.0.1, which in a sandbox means the sandbox itself.
HOST = "127.0.0.2"


class Files(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        self.server.hits.append(self.path)


def wheel():
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("tiny.py", "WORD = 'from pip'\n")
        archive.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("tiny-1.dist-info/RECORD", "")
    return data.getvalue()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A package index, an npm registry and a git remote, over TLS."""
    folder = tmp_path_factory.mktemp("site")
    key, certificate, root = folder / "key.pem", folder / "ca.pem", folder / "root"
    # Through a proxy, npm 11 checks a bare address's certificate against "localhost".
    request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN=site -addext subjectAltName=IP:{HOST},DNS:localhost".split()
    subprocess.run(["openssl", *request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with ThreadingHTTPServer((HOST, 0), functools.partial(Files, directory=root)) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.hits, server.address, server.ca = [], f"{HOST}:{server.server_port}", certificate.read_text()
        manifest = {"name": "tiny", "version": "1.0.0", "dist": {"tarball": f"https://{server.address}/tiny.tgz"}}
        registry = {"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest}}
        files = {
            "simple/tiny/tiny-1-py3-none-any.whl": wheel(),
            "npm/tiny": json.dumps(registry),
            "page": "from curl\n",
        }
        write_files(root, files)
        package = {"package.json": json.dumps(manifest), "index.js": "console.log('from npm')"}
        with tarfile.open(root / "tiny.tgz", "w:gz") as archive:
            archive.add(write_files(folder / "package", package), "package")
        git(root, "clone", "-q", "--bare", make_repo(folder / "repo", {"f": "from git\n"}), "repo.git")
        git(root / "repo.git", "update-server-info")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_pip_npm_git_and_curl_reach_an_allowed_host(each_rpc, site):
    url = f"https://{site.address}"
    commands = [
        f"curl -sS --cacert ca.pem {url}/page",
        f"git -c http.sslCAInfo=$PWD/ca.pem clone -q {url}/repo.git && cat repo/f",
        f"PATH=/usr/bin python3 -m pip -q install --cert ca.pem -i {url}/simple -t lib tiny && cat lib/tiny.py",
        f"npm install --no-update-notifier --fetch-retries=0 --no-audit --cafile ca.pem --registry {url}/npm tiny"
        " && node node_modules/tiny",
    ]
    steps = [{"write": "ca.pem", "content": site.ca}, *({"run": command} for command in commands)]
    events = each_rpc.mock(steps, prompt="go", sandbox={"allowHosts": [site.address]}).events()
    for call, tool in zip(of_type(events, "tool.end")[1:], ("curl", "git", "pip", "npm"), strict=True):
        assert f"from {tool}" in call["result"]
    first, repeats = of_type(events, "network.allowed")
    assert (first["host"], first["port"], first["count"]) == (HOST, site.server_port, 1)
    assert repeats["count"] >= 3
    assert not of_type(events, "network.blocked")


def test_nothing_gets_out_by_default_and_the_event_names_the_setting(each_rpc, site):
    fetch = f"curl -sSk https://{site.address}/secret"
    steps = [{"run": f"for n in 1 2 3 4 5; do {fetch}; done"}, {"run": f"{fetch} --noproxy '*'"}]
    events = each_rpc.mock(steps, prompt="go").events()
    assert all(call["error"] for call in of_type(events, "tool.end"))
    assert [event["count"] for event in of_type(events, "network.blocked")] == [1, 4]
    problem = {
        "cause": f"{site.address} is not an allowed host",
        "cure": "sandbox.allowHosts",
        "values": [site.address],
    }
    assert [event["problem"] for event in of_type(events, "network.blocked")] == [problem] * 2
    assert "/secret" not in site.hits


def test_the_configuration_names_lists_of_hosts_and_setup_may_use_them(make_daemon, site):
    rpc = make_daemon({"host_lists": {"mirror": [site.address]}}).start().rpc()
    session = rpc.create(sandbox={"allowHosts": ["@mirror"], "setup": f"curl -sSk -o got https://{site.address}/page"})
    assert session.read("got") == "from curl\n"
    assert session.call("workspace.diff")["files"] == []
    with refused("invalid_params", "'mirror'"):
        rpc.create(sandbox={"allowHosts": ["@miror"]})
    with refused("invalid_params", "https://x"):
        rpc.create(sandbox={"allowHosts": ["https://x/y"]})


def test_the_hosts_of_the_setup_are_refused_after_it(each_rpc, site):
    fetch = f"curl -sSk https://{site.address}/page"
    session = each_rpc.create(sandbox={"setupAllowHosts": [site.address], "setup": f"{fetch} >got"})
    assert session.read("got") == "from curl\n"
    assert "403" in session.run(fetch)["stderr"]
    assert session.wait_for("network.blocked")["message"].endswith(f"add {site.address} to 'sandbox.allowHosts'")


def test_a_host_that_the_setup_lacks_names_the_setups_setting(rpc, site):
    session = rpc.create(sandbox={"setup": f"curl -sSk https://{site.address}/page"})
    blocked = session.wait_for("network.blocked")
    assert blocked["message"].endswith(f"add {site.address} to 'sandbox.setupAllowHosts'")
    assert (blocked["problem"]["cure"], blocked["problem"]["values"]) == ("sandbox.setupAllowHosts", [site.address])


HOLD_TUNNELS = """
import os, socket, sys
tunnels = [socket.create_connection(("127.0.0.1", int(os.environ["http_proxy"].split(":")[2]))) for _ in sys.argv[1:]]
for tunnel, address in zip(tunnels, sys.argv[1:]):
    tunnel.sendall(f"CONNECT {address} HTTP/1.1\\r\\nhost: x\\r\\n\\r\\n".encode())
    assert b" 200 " in tunnel.recv(100)
if os.fork() == 0:
    tunnels[1].sendall(b"the other ended with %r" % tunnels[0].recv(1))
"""


def test_the_end_of_the_setup_cuts_the_connections_to_its_hosts_and_no_others(rpc):
    with socket.create_server((HOST, 0)) as brief, socket.create_server((HOST, 0)) as lasting:
        first, second = (f"{HOST}:{server.getsockname()[1]}" for server in (brief, lasting))
        setup = f"python3 -c {shlex.quote(HOLD_TUNNELS)} {first} {second}"
        rpc.create(sandbox={"setupAllowHosts": [first], "allowHosts": [second], "setup": setup}).sh("true")
        with brief.accept()[0] as cut, lasting.accept()[0] as kept:
            assert cut.recv(1, socket.MSG_DONTWAIT) == b""
            kept.settimeout(PATIENCE)
            assert kept.recv(100) == b"the other ended with b''"
