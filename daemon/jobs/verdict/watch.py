"""Runs a check inside its sandbox, and ends it if it stays silent. It needs only the standard library of Python 3.9.

Stdout is the check's. Stderr gets one JSON object, with what the daemon needs to count the tests that ran.
"""

from __future__ import annotations

import json
import os
import re
import select
import signal
import sys
import time
import zlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_ROOM = 200_000  # characters of each output in the answer, which the guest cuts at 1 MB
_HELD_BYTES = 4_000_000
_REPORTS = {"Maven": ("target", "*-reports"), "Gradle": ("build", "test-results/**")}


class Evidence:
    """An output. Once it is long, only the lines that tell of tests are kept."""

    def __init__(self, telling: str) -> None:
        self._telling = telling
        self._data = bytearray()
        self.is_cut = False

    def add(self, data: bytes) -> None:
        self._data += data
        if len(self._data) > _HELD_BYTES:
            whole, _, rest = self._data.rpartition(b"\n")
            self._data = bytearray(self._condensed(whole.decode(errors="replace")).encode() + b"\n" + rest[-1000:])

    def text(self) -> str:
        text = self._data.decode(errors="replace")
        return text if len(json.dumps(text)) <= 2 * _ROOM else self._condensed(text)

    def _condensed(self, text: str) -> str:
        is_telling = re.compile(self._telling).search
        lines = re.sub(r"\x1b\[[0-9;]{0,40}m|[\0-\x08\x0e-\x1f]", "", text).split("\n")
        text = "\n".join(line[:400] for line in lines if is_telling(line[:400]))
        while len(json.dumps(text)) > 2 * _ROOM:
            text, self.is_cut = text[len(text) // 4 :], True
        return text


def own_environment(extra_go_flags: str) -> dict[bytes, bytes]:
    """As it was given, since Python adds a locale to its own."""
    with open("/proc/self/environ", "rb") as file:
        variables = dict(each.partition(b"=")[::2] for each in file.read().split(b"\0") if each)
    if extra_go_flags:
        variables[b"GOFLAGS"] = (variables.get(b"GOFLAGS", b"") + b" " + extra_go_flags.encode()).strip()
    return variables


def follow(child: int, outputs: dict[int, Evidence], shown: int, stall: float | None) -> int | None:
    """The exit code, or None once no output has come for `stall` seconds."""
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    while True:
        ended, status = os.waitpid(child, os.WNOHANG)
        ready = select.select([*outputs, woken], [], [], 0 if ended else stall)[0]
        for descriptor in ready:
            data = os.read(descriptor, 1 << 20)  # all that a pipe can hold
            if descriptor in outputs:
                outputs[descriptor].add(data)
            if descriptor == shown:
                sys.stdout.buffer.write(data)
                sys.stdout.buffer.flush()
        if ended:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code
        if not ready:
            os.killpg(child, signal.SIGKILL)
            return None


def junit_reports(modules: list[str], since: float) -> str:
    """The first tag of each report that this run wrote."""
    import glob

    lines = []
    for module in modules:
        for runner, (folder, below) in _REPORTS.items():
            for path in glob.glob(os.path.join(glob.escape(module), folder, below, "TEST-*.xml"), recursive=True):
                if os.path.isfile(path) and os.path.getmtime(path) >= since:
                    tag = re.search(r"<testsuite [^>]*", head_of(path).decode(errors="replace"))
                    counts = re.findall(r'\b(?:tests|failures|errors|skipped)="\d+"', tag[0] if tag else "")
                    lines.append(" ".join([runner, *counts]))
    return "\n".join(lines)


def head_of(path: str) -> bytes:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return b""
    with open(path, "rb") as file:
        return file.read(1 << 20)


def main(request: dict[str, Any]) -> int:
    began = time.time() - 0.05  # a file's time comes from a coarser clock
    shown, write_end = os.pipe()  # the write end stays open here, so that reading never meets the end
    copy, copy_end = os.pipe()
    argv = [*request["argv"], f"/proc/{os.getpid()}/fd/{copy_end}"]
    redirections = [(os.POSIX_SPAWN_DUP2, write_end, 1), (os.POSIX_SPAWN_DUP2, write_end, 2)]
    environment = own_environment(request["goFlags"])
    ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
    child = os.posix_spawn(
        argv[0], argv, environment, file_actions=redirections, setpgroup=0, setsigdef=ignored_by_python
    )
    outputs = {shown: Evidence(request["telling"]), copy: Evidence(request["telling"])}
    code = follow(child, outputs, shown, request["stall"])
    answer = {
        "stalled": code is None,
        "outputs": [each.text() for each in outputs.values()],
        "isCut": any(each.is_cut for each in outputs.values()),
        "reports": junit_reports(request["modules"], began) if request["modules"] else "",
        "checksums": [zlib.crc32(head_of(path)) for path in request["tests"]],
    }
    sys.stderr.write(json.dumps(answer))
    return 1 if code is None else code


if __name__ == "__main__":
    sys.exit(main(json.load(sys.stdin)))
