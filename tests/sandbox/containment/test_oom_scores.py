"""Who goes first when memory runs out, also where the engine has set a floor under `oom_score_adj`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

# Setting a floor takes CAP_SYS_RESOURCE, so the file refuses in the kernel's place. The scores are the kernel's own.
GUEST = """
import errno, io, json, os, sys
from pinfold.sandbox.guest.processes import children

floor, own = int(sys.argv[1]), "/proc/self/oom_score_adj"

class Floored(io.FileIO):
    def write(self, score):
        if int(score) < floor:
            raise OSError(errno.EACCES, "Permission denied")
        return super().write(score)

def score(path):
    with open(path) as file:
        return int(file.read())

with Floored(own, "w") as file:
    file.write(b"%d" % floor)
children.open = lambda path, mode, buffering: Floored(path, mode)
children.prepare()
scores = {}
for who, lineage in {"command": children.new_lineage(), "agent": children.AGENT_LINEAGE}.items():
    child, *_ = children.spawn(["/bin/cat"], {}, lineage)  # it ends with us
    scores[who], scores[f"guest after {who}"] = score(f"/proc/{child.pid}/oom_score_adj"), score(own)
print(json.dumps(scores), flush=True)
os._exit(0)
"""


@pytest.mark.parametrize("floor", [0, 300, 997])
def test_the_guest_goes_back_to_its_floor_after_each_start(floor):
    floor = max(floor, int(Path("/proc/self/oom_score_adj").read_text()))  # we may have a real one
    ran = subprocess.run([sys.executable, "-c", GUEST, str(floor)], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert json.loads(ran.stdout) == {
        "command": 1000,
        "agent": max(500, floor),
        "guest after command": floor,
        "guest after agent": floor,
    }
