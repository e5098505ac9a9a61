"""The setup container's program, in a namespace that stands for an image with an agent baked in."""

import json
import subprocess
from pathlib import Path

from pinfold.contract import layout
from pinfold.sandbox.backends.upload import archive
from pinfold.sandbox.guest import pod_setup


def test_only_an_agent_that_the_image_lacks_is_asked_for(tmp_path):
    (baked := tmp_path / "baked").mkdir()
    (box := tmp_path / "box").mkdir()
    (baked / "claude").write_text("baked")
    (baked / "claude").chmod(0o755)
    claude = {"target": f"{layout.AGENT}/claude", "writable": False, "folder": False, "unlessImageHas": []}
    codex = {"target": layout.AGENT, "writable": False, "folder": True, "unlessImageHas": ["bin/codex"]}
    image = ["--ro-bind", "/usr", "/usr", "--symlink", "usr/lib", "/lib", "--symlink", "usr/lib64", "/lib64"]
    mounts = ["--ro-bind", baked, layout.AGENT, "--bind", box, pod_setup.BOX]
    command = ["bwrap", *image, *mounts, "/usr/bin/python3", "-c", Path(pod_setup.__file__).read_text(), "receive"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as receiver:
        receiver.stdin.write(json.dumps({"token": "", "binds": [claude, codex]}).encode() + b"\n")
        assert json.loads(receiver.stdout.readline()) == [0]
        receiver.stdin.write(b"".join(archive([])))
        assert json.loads(receiver.stdout.readline()) is True
    assert (box / "0").read_text() == "baked" and (box / "0").stat().st_mode & 0o100
