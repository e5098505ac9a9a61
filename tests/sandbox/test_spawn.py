"""The guest starts a command alike on any image's Python. conda's cannot give a session through `posix_spawn`."""

import subprocess
import sys

import pytest

GUEST = """
import os, sys
from pinfold.sandbox.guest.processes import children

def lacking(*arguments, **options):
    raise NotImplementedError("posix_spawn: setsid unavailable on this platform")

if sys.argv[1] == "conda":
    os.posix_spawn = lacking
script = 'read word; echo "$word $GIVEN" $(cut -d" " -f6 /proc/$$/stat); grep SigIgn /proc/$$/status >&2'
child, stdin, stdout, stderr = children.spawn(["/bin/sh", "-c", script], {"GIVEN": "b"}, children.new_lineage())
os.write(stdin, b"a\\n")
assert os.waitpid(child.pid, 0)[1] == 0
word, given, session = os.read(stdout, 1000).split()
assert (word, given, int(session)) == (b"a", b"b", child.pid)
assert not int(os.read(stderr, 1000).split()[1], 16) & (1 << 12 | 1 << 24)  # SIGPIPE and SIGXFSZ
held = os.listdir("/proc/self/fd")
try:
    children.spawn(["/etc/passwd"], {}, children.new_lineage())
except PermissionError as error:
    print(error.filename, os.listdir("/proc/self/fd") == held)
"""


@pytest.mark.parametrize("python", ["usual", "conda"])
def test_a_command_gets_its_streams_and_a_session_or_says_why_it_cannot_start(python):
    ran = subprocess.run([sys.executable, "-c", GUEST, python], capture_output=True, text=True)
    assert ran.stdout == "/etc/passwd True\n", ran.stderr
