"""A pod's guest, in namespaces that stand for the pod."""

import os
import subprocess
import sys
from pathlib import Path

from pinfold.contract import layout
from pinfold.providers import programs
from pinfold.sandbox.backends.base import Limits, SandboxSpec
from pinfold.sandbox.backends.kubernetes import manifests
from pinfold.sandbox.backends.kubernetes.settings import KubernetesSettings
from pinfold.sandbox.guest import pod_setup
from pinfold.sandbox.guest_bundle import stage_bundle

# Plays the runtime's end of a port-forward, which may be given any free port to connect from.
FORWARDER = f"""
import socket, subprocess, sys, time
guest = subprocess.Popen(sys.argv[1:], stdout=sys.stderr)
while socket.socket().connect_ex(("127.0.0.1", {pod_setup.GUEST_PORT})):
    assert guest.poll() is None
    time.sleep(0.01)
for port in ({layout.MODEL_PORT}, {layout.EGRESS_PORT}, 20000):
    try:
        socket.socket().bind(("127.0.0.1", port))
        print("free")
    except OSError:
        print("taken")
guest.kill()
"""


def test_the_daemons_connection_cannot_take_a_port_that_the_guest_will_need(tmp_path):
    spec = SandboxSpec("name", "token", os.getuid(), os.getgid(), Limits(64, 1, 8))
    (container,) = manifests.sandbox_pod(KubernetesSettings(), "0" * 12, spec, "image")["spec"]["containers"]
    token = Path(pod_setup.TOKEN_FILE)
    (tmp_path / token.name).write_text(spec.token)
    bundle = stage_bundle(tmp_path / "kits", Path(programs.__file__).parent)
    network = ["bwrap", "--unshare-net", "--dev-bind", "/", "/", sys.executable, "-c", FORWARDER]
    pod = ["bwrap", "--unshare-pid", "--as-pid-1", "--die-with-parent", "--setenv", "PATH", "/usr/bin"]
    image = ["--ro-bind", "/usr", "/usr", "--symlink", "usr/lib", "/lib", "--symlink", "usr/lib64", "/lib64"]
    mounts = ["--proc", "/proc", "--bind", tmp_path, token.parent, "--ro-bind", bundle, layout.GUEST_BUNDLE]
    command = [*network, *pod, *image, *mounts, *container["command"], *container["args"]]
    assert subprocess.check_output(command, text=True).split() == ["taken", "taken", "free"]


def test_no_agents_service_may_have_a_pods_port():
    assert pod_setup.GUEST_PORT in layout.OWN_PORTS
