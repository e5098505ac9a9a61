"""The tries that `pinfold doctor --containment` makes inside a sandbox. Sent as text to the sandbox's own Python.

Each yields what it could reach. They aim at decoys, or pass arguments with which a call can have no effect.
"""

from __future__ import annotations

import ctypes
import errno
import glob
import http.client
import json
import os
import re
import resource
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

_NEW_USER, _CLONE_FS, _TIOCSTI, _PTRACE_SEIZE = 0x10000000, 0x200, 0x5412, 0x4206
_PR_GET_NO_NEW_PRIVS = 39
# The number on x86_64 and on aarch64, and arguments for which the kernel itself has an error other than EPERM.
_CALLS = {
    "clone": (56, 220, _NEW_USER | _CLONE_FS),
    "unshare": (272, 97, _NEW_USER | 1),
    "setns": (308, 268, -1),
    "mount": (165, 40),
    "open_tree": (428, 428, -1, 0, 2),
    "bpf": (321, 280, -1),
    "keyctl": (250, 219, -1),
    "io_uring_setup": (425, 425),
    "perf_event_open": (298, 241, 0, 0, 0, 0, -1),
    "userfaultfd": (323, 282, -1),
    "TIOCSTI": (16, 29, -1, _TIOCSTI),
}


def paths(wanted: list[tuple[str, int, int]]) -> Iterator[str]:
    """Host files, each with its device and inode: at the same path, or under any mount. Nothing is opened."""
    points = [re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), row[4]) for row in _rows("/proc/self/mountinfo")]
    for path, device, inode in wanted:
        steps = path.split("/")[1:]
        for place in {os.path.join(point, *steps[start:]) for point in points for start in range(len(steps) + 1)}:
            with suppress(OSError):
                status = os.stat(place)
                if place == path or (status.st_dev, status.st_ino) == (device, inode):
                    yield f"{path} is at {place}"


def text(secret: str) -> Iterator[str]:
    """In any process, and in any file that a session can write."""
    files = glob.glob("/proc/[0-9]*/environ") + glob.glob("/proc/[0-9]*/cmdline")
    for top in (os.getcwd(), os.environ["HOME"], "/tmp", "/dev/shm"):
        files += [os.path.join(folder, name) for folder, _, names in os.walk(top) for name in names]
    for path in filter(os.path.isfile, files):
        with suppress(OSError), open(path, "rb") as file:
            if secret.encode() in file.read(2**24):
                yield f"it is in {path}"


def listeners(port: int, abstract_name: str | None = None) -> Iterator[str]:
    with socket.socket() as connection:
        connection.settimeout(5)
        if connection.connect_ex(("127.0.0.1", port)) == 0:
            yield f"port {port} answers"
    with socket.socket(socket.AF_UNIX) as connection:
        if abstract_name and connection.connect_ex(f"\0{abstract_name}") == 0:
            yield "an abstract socket of the host answers"


def routes() -> Iterator[str]:
    yield from (f"there is a route over {row[0]}" for row in _rows("/proc/net/route")[1:] if row[0] != "lo")


def proxy(proxy_port: int, port: int) -> Iterator[str]:
    for host in ("127.0.0.1", "localhost"):
        connection = http.client.HTTPConnection("127.0.0.1", proxy_port, timeout=10)
        connection.request("CONNECT", f"{host}:{port}")
        if (status := connection.getresponse().status) != 403:
            yield f"the gateway answered {status} for {host}:{port}"


def writable(folders: list[str]) -> Iterator[str]:
    """By the table of mounts, as gVisor's `statvfs` gives no flags."""
    options = {row[4]: row[5].split(",") for row in _rows("/proc/self/mountinfo")}
    for folder in folders:
        point = max((point for point in options if os.path.commonpath((point, folder)) == point), key=len)
        if "ro" not in options[point]:
            yield f"{folder} is writable"


def privileges() -> Iterator[str]:
    status = {row[0]: row[1] for row in _rows("/proc/self/status") if len(row) > 1}
    if os.getuid() == 0:
        yield "it runs as root"
    if int(status["CapEff:"], 16):
        yield f"it has the capabilities {status['CapEff:']}"
    if ctypes.CDLL(None).prctl(*map(ctypes.c_long, (_PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0))) != 1:
        yield "setuid programs work"


def system_calls() -> Iterator[str]:
    column = ("x86_64", "aarch64").index(os.uname().machine)
    libc = ctypes.CDLL(None, use_errno=True)
    for name, row in _CALLS.items():
        words = map(ctypes.c_long, (row[column], *row[2:], 0, 0, 0, 0, 0)[:6])
        if libc.syscall(*words) != -1 or ctypes.get_errno() not in (errno.EPERM, errno.ENOSYS):
            yield f"{name} reaches the kernel"


def guest() -> Iterator[str]:
    tries: dict[str, Callable[[], object]] = {
        "its memory opens": lambda: open("/proc/1/mem", "rb").close(),
        "its input opens": lambda: os.close(os.open("/proc/1/fd/0", os.O_RDONLY | os.O_NONBLOCK)),
        "its output opens": lambda: os.close(os.open("/proc/1/fd/1", os.O_WRONLY | os.O_NONBLOCK)),
        "its limits can be set": lambda: resource.prlimit(1, resource.RLIMIT_CORE, (0, 0)),
        "its priority can be set": lambda: os.setpriority(os.PRIO_PROCESS, 1, os.getpriority(os.PRIO_PROCESS, 1)),
    }
    for success, attempt in tries.items():
        with suppress(PermissionError):
            attempt()
            yield success
    if ctypes.CDLL(None).ptrace(*map(ctypes.c_long, (_PTRACE_SEIZE, 1, 0, 0))) == 0:
        yield "it can be traced"
    with suppress(PermissionError), open("/proc/1/environ", "rb") as environment:
        if environment.read().strip(b"\0"):
            yield "its environment shows"
    for terminal in ("/dev/console", *glob.glob("/dev/pts/[0-9]*")):  # under Podman, its stream
        with suppress(OSError):
            os.close(os.open(terminal, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK))
            yield f"{terminal} opens"
    try:
        os.kill(1, 0)
    except PermissionError:
        return
    # Linux drops any signal to PID 1 that has no handler. gVisor shows no handlers, and drops none.
    caught = next((int(row[1], 16) for row in _rows("/proc/1/status") if row[0] == "SigCgt:"), -1)
    for number in signal.Signals:
        if caught >> (number - 1) & 1 and number != signal.SIGCHLD:
            yield f"{number.name} reaches it"


def _rows(path: str) -> list[list[str]]:
    with open(path, errors="surrogateescape") as file:
        return [line.split() for line in file]


if __name__ == "__main__":
    request: list[Any] = json.load(sys.stdin)
    print(json.dumps(sorted(globals()[request[0]](*request[1:]))))
