"""Ways to the tests' engine that look like another host's, and daemons whose files that engine cannot see."""

import getpass
import os
import shutil
import signal
import socket
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import docker
import pytest

from support.repos import make_repo
from support.rpc import eventually

ENGINE = os.environ.get("DOCKER_HOST") or "unix:///var/run/docker.sock"


class Way:
    """A socat on loopback. `env` leads a daemon through it."""

    def __init__(self, listener, options, target):
        # Bound and never listening, it keeps the port from other tests while no socat has it.
        self._claim = socket.socket()
        self._claim.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._claim.bind(("127.0.0.1", 0))
        self.port = self._claim.getsockname()[1]
        listen = f"{listener}:{self.port},bind=127.0.0.1,reuseaddr,fork,nodelay{options}"
        self._command = ["socat", "-b", "262144", listen, target]
        self.env = {}
        self.open()

    def open(self):
        self._process = subprocess.Popen(self._command, stderr=subprocess.DEVNULL, start_new_session=True)
        eventually(self._listens)

    def cut(self):
        """With every connection that it carries."""
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def close(self):
        self.cut()
        self._claim.close()

    def _listens(self):
        assert self._process.poll() is None
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True


def run(*command):
    subprocess.run(command, check=True, capture_output=True, stdin=subprocess.DEVNULL)


def certify(folder, authority=None):
    """Writes cert.pem and key.pem, for 127.0.0.1. With no authority to sign it, it is one."""
    folder.mkdir()
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-subj", f"/CN={folder.name}", "-keyout", folder / "key.pem", "-out", folder / "cert.pem"]
    if authority:
        command += ["-CA", authority / "cert.pem", "-CAkey", authority / "key.pem"]
        command += ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
        shutil.copy(authority / "cert.pem", folder / "ca.pem")
    run(*command)
    return folder


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    authority = certify(folder / "authority")
    server, client = certify(folder / "server", authority), certify(folder / "client", authority)
    options = f",cert={server}/cert.pem,key={server}/key.pem,cafile={server}/ca.pem,verify=1"
    way = Way("OPENSSL-LISTEN", options, f"UNIX-CONNECT:{ENGINE.removeprefix('unix://')}")
    way.env = {"DOCKER_HOST": f"tcp://127.0.0.1:{way.port}", "DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": str(client)}
    way.client, way.stranger = client, certify(folder / "stranger", certify(folder / "other-authority"))
    yield way
    way.close()


@pytest.fixture(scope="module")
def ssh(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ssh")
    for key in ("host", "user"):
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
    (folder / "known").write_text("engine " + (folder / "host.pub").read_text())
    (folder / "sshd_config").write_text(
        f"HostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\nStrictModes no\nPermitUserRC no\n"
        "PasswordAuthentication no\nKbdInteractiveAuthentication no\nKexAlgorithms curve25519-sha256\n"
        f"SetEnv HOME={folder} DOCKER_HOST={ENGINE} PATH={Path(shutil.which('docker')).parent}\n"
    )
    (folder / "config").write_text(
        f"IdentityFile {folder}/user\nIdentitiesOnly yes\nUserKnownHostsFile {folder}/known\nHostKeyAlias engine\n"
    )
    # ssh finds its settings by the account, not by HOME.
    (folder / "ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/config "$@"\n')
    (folder / "ssh").chmod(0o755)
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(0o755, exist_ok=True)  # root's sshd confines itself to it
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    way = Way("TCP-LISTEN", "", f"EXEC:{sshd} -i -e -f {folder}/sshd_config")
    way.env = {
        "DOCKER_HOST": f"ssh://{getpass.getuser()}@127.0.0.1:{way.port}",
        "PATH": f"{folder}:{os.environ['PATH']}",
    }
    yield way
    way.close()


@pytest.fixture
def engine():
    with closing(docker.from_env()) as client:
        yield client


@pytest.fixture
def far_daemon(make_daemon, tmp_path):
    """Starts a daemon whose state, `project` and `data` are on a mount that it alone has."""
    real, disk = tmp_path / "real", tmp_path / "disk"
    make_repo(real / "project", {"kept": "old\n"})
    (real / "data").write_text("mounted\n")
    disk.mkdir()
    own_mounts = ["unshare", "--mount"] if os.geteuid() == 0 else ["unshare", "--mount", "-c", "--keep-caps"]
    drop = "" if os.geteuid() == 0 else "setpriv --inh-caps=-all --ambient-caps=-all"
    wrapper = [*own_mounts, "sh", "-c", f'mount --bind "$0/real" "$0/disk" && exec {drop} "$@"', tmp_path]

    def start(env, config=None):
        places = {"PINFOLD_STATE_DIR": f"{disk}/state", "PINFOLD_SOCKET": f"{tmp_path}/s"}
        daemon = make_daemon(config, env={**places, **env}, wrapper=wrapper)
        daemon.socket, daemon.project, daemon.data = tmp_path / "s", disk / "project", disk / "data"
        daemon.start()
        assert list(disk.iterdir()) == []
        return daemon

    return start
