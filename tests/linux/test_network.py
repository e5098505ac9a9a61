"""Which server each runtime reaches: an allowed one of the host's, or the sandbox's own."""

import shlex
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from support.repos import write_files
from support.rpc import PATIENCE, of_type

JAVA = """class Get { public static void main(String[] a) throws Exception {
    System.out.write(new java.net.URL(a[0]).openStream().readAllBytes()); System.out.flush(); } }"""
CLIENTS = {
    "curl": "curl -sS",
    "python": "python3 -c 'import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode(), end=\"\")'",
    "fetch": "node --no-warnings -e 'fetch(process.argv[1]).then(r => r.text()).then(t => process.stdout.write(t))'",
    "node": "node -e 'const u = process.argv[1]; require(u.split(\":\")[0]).get(u, r => r.pipe(process.stdout))'",
}
# The daemon finds this name at an address of our own.
NAME, ADDRESS = "repo.test", "127.0.0.2"
RESOLVE = f"""
import socket
look_up = socket.getaddrinfo
ours = dict.fromkeys(({NAME!r}, {NAME.encode()!r}), {ADDRESS!r})
socket.getaddrinfo = lambda host, *a, **k: look_up(ours.get(host, host), *a, **k)
"""


class Hello(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.hits.append(self.path)
        self.send_response(200 if self.path == "/" else 404)
        self.send_header("content-length", "4")
        self.end_headers()
        self.wfile.write(b"host")

    def log_message(self, *_):
        pass


@contextmanager
def serving(address, tls=None):
    with ThreadingHTTPServer((address, 0), Hello) as server:
        server.hits = []
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def clients_of(session):
    """The tests' image has no Java."""
    if session.rpc.backend != "bubblewrap":
        return CLIENTS
    session.call("fs.write", path="Get.java", content=JAVA)
    session.sh("javac -nowarn Get.java")
    return {**CLIENTS, "java": "java Get"}


def assert_all_get(session, clients, url, expected):
    results = {name: session.run(f"{command} {shlex.quote(url)}") for name, command in clients.items()}
    assert {name: each["stdout"] + each["stderr"] for name, each in results.items()} == dict.fromkeys(clients, expected)


def allowing(port):
    return [f"{NAME}:{port}", f"{ADDRESS}:{port}"]


def test_every_runtime_reaches_an_allowed_name(make_daemon, backend):
    with serving(ADDRESS) as server:
        rpc = make_daemon().start(RESOLVE).rpc(backend)
        session = rpc.create(sandbox={"allowHosts": allowing(server.server_port)})
        assert_all_get(session, clients_of(session), f"http://{NAME}:{server.server_port}/", "host")


def test_node_checks_the_certificate_and_says_why_a_host_is_blocked(make_daemon, backend, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "ca.pem"
    request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN=site -addext subjectAltName=DNS:{NAME}".split()
    subprocess.run(["openssl", *request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with serving(ADDRESS, tls) as server:
        rpc = make_daemon().start(RESOLVE).rpc(backend)
        session = rpc.create(sandbox={"allowHosts": allowing(server.server_port)})
        session.call("fs.write", path="ca.pem", content=certificate.read_text())
        url = f"https://{NAME}:{server.server_port}/"
        for client in (CLIENTS["fetch"], CLIENTS["node"]):
            assert session.sh(f"NODE_EXTRA_CA_CERTS=ca.pem {client} {url}") == "host"
            assert "SELF_SIGNED" in session.run(f"{client} {url}")["stderr"]
            assert "add other.test to 'sandbox.allowHosts'" in session.run(f"{client} https://other.test/")["stderr"]


def test_maven_reaches_an_allowed_repository(make_daemon):
    with serving(ADDRESS) as server:
        session = make_daemon().start(RESOLVE).rpc().create(sandbox={"allowHosts": allowing(server.server_port)})
        mirror = f"<mirror><id>m</id><mirrorOf>*</mirrorOf><url>http://{NAME}:{server.server_port}/</url></mirror>"
        session.call("fs.write", path="s.xml", content=f"<settings><mirrors>{mirror}</mirrors></settings>")
        session.run("mvn -B -s s.xml some.group:plugin:1:goal")
        assert "/some/group/plugin/1/plugin-1.pom" in server.hits


def test_a_jdk_in_a_mount_uses_the_proxy_too(rpc, tmp_path):
    jdk = write_files(tmp_path, {"bin/java": "", "conf/net.properties": "own=1\n"})
    jdk.chmod(0o755)
    settings = rpc.create(sandbox={"mounts": [f"{jdk}:/opt/jdk"]}).sh("cat /opt/jdk/conf/net.properties").split()
    assert "own=1" in settings and "https.proxyHost=127.0.0.1" in settings
    assert Path(jdk, "conf/net.properties").read_text() == "own=1\n"


def test_the_options_for_the_proxy_join_the_users_own(rpc):
    env = {"NODE_OPTIONS": "--title=mine", "MAVEN_OPTS": ""}
    session = rpc.create(sandbox={"allowHosts": [NAME], "env": env})
    assert session.sh("node -p 'process.title + Object.keys(require.cache)'").startswith("mine/opt/pinfold/")
    assert session.sh("echo $MAVEN_OPTS") == "\n"
    assert rpc.create().sh("echo $NODE_OPTIONS $MAVEN_OPTS") == "\n"


@pytest.mark.parametrize(
    ("address", "entry", "names"),
    [
        ("127.0.0.1", "127.0.0.1", ["127.0.0.1", "localhost"]),
        ("127.0.0.1", "localhost", ["localhost"]),
        (ADDRESS, ADDRESS, [ADDRESS]),
    ],
)
def test_every_runtime_reaches_an_allowed_port_of_the_hosts_loopback(each_rpc, address, entry, names):
    with serving(address) as server, serving(address) as other:
        session = each_rpc.create(sandbox={"allowHosts": [f"{entry}:{server.server_port}"]})
        clients = clients_of(session)
        for name in names:
            assert_all_get(session, clients, f"http://{name}:{server.server_port}/", "host")
        assert session.wait_for("network.allowed")["port"] == server.server_port
        session.run(f"curl http://{entry}:{other.server_port}/")
        assert other.hits == []


def test_an_allowed_port_carries_a_protocol_in_which_the_server_speaks_first(each_rpc):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        session = each_rpc.create(sandbox={"allowHosts": [f"127.0.0.1:{port}", "localhost"]})
        session.sh(["bash", "-c", f"exec 3<>/dev/tcp/127.0.0.1/{port}; (read -u 3 word; echo $word back >&3) &"])
        server.settimeout(PATIENCE)
        with server.accept()[0] as connection, connection.makefile("rb") as replies:
            connection.settimeout(PATIENCE)
            connection.sendall(b"hello\n")
            assert replies.read() == b"hello back\n"


def test_a_loopback_port_of_the_setup_closes_with_it(rpc):
    with serving("127.0.0.1") as server:
        fetch = f"curl -sS http://127.0.0.1:{server.server_port}/"
        session = rpc.create(sandbox={"setupAllowHosts": [f"127.0.0.1:{server.server_port}"], "setup": fetch})
        assert session.run(fetch)["exitCode"] != 0
        assert server.hits == ["/"] and session.wait_for("network.blocked")


def test_the_sandboxs_own_servers_are_never_sent_to_the_proxy(each_rpc):
    session = each_rpc.create(sandbox={"allowHosts": [NAME]})
    session.call("fs.write", path="f", content="own")
    session.sh("python3 -m http.server 8000 >/dev/null 2>&1 & until curl -s localhost:8000; do sleep 0.05; done")
    clients = clients_of(session)
    for host in ("localhost", "127.0.0.1", "127.8.9.10", "0.0.0.0", "sandbox"):
        names = clients.keys() - ({"fetch", "node"} if host == "localhost" else set())  # Node.js 18 tries ::1 alone
        assert_all_get(session, {name: clients[name] for name in names}, f"http://{host}:8000/f", "own")
    for options in ("", "--proxytunnel"):  # as a runtime that knows no `no_proxy`
        for host in ("app.localhost", "localhost", "127.8.9.10", "sandbox"):
            assert session.sh(f"curl -sS --noproxy '' {options} http://{host}:8000/f http://{host}:8000/f") == "ownown"
    session.call("sessions.stop")
    assert not of_type(session.events(), "network.blocked")
