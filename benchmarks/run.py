"""`make bench`: Pinfold beside the floor. Times are medians, with the middle half of the samples in brackets."""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from harness import IMAGE, Row, Wire, at_most, command, daemon, faster, interleave
from loop_step import loop_step
from votes import votes

BARE_BWRAP = shlex.split(
    "bwrap --unshare-all --ro-bind /usr /usr --symlink usr/lib /lib --symlink usr/lib64 /lib64 --proc /proc --dev /dev "
    "/usr/bin/python3 -I -S -c pass"
)
EVENTS = 50_000


def session_start(socket: Path) -> Iterator[Row]:
    wire = Wire(socket)

    def start_on(backend: str) -> object:
        wire.run_true(session_id := wire.create(backend=backend))
        return lambda: wire.call("sessions.delete", sessionId=session_id)

    ours, floor = interleave(25, lambda: start_on("bubblewrap"), command(*BARE_BWRAP))
    yield at_most("Start a session, run `true`", ours, 10, "bare bwrap", floor)
    ours, floor = interleave(
        7, lambda: start_on("docker"), command("docker", "run", "--rm", "--net=none", IMAGE, "true")
    )
    yield Row("The same on Docker", str(ours), f"docker run: {floor}")


def calls(socket: Path) -> Iterator[Row]:
    wire = Wire(socket)
    session_id = wire.create()
    start = ["docker", "run", "--detach", "--net=none", IMAGE, "sleep", "600"]
    container = subprocess.run(start, check=True, capture_output=True, text=True).stdout.strip()
    try:
        ours, peer = interleave(
            10, lambda: wire.run_true(session_id), command("docker", "exec", container, "true"), each=5
        )
    finally:
        command("docker", "rm", "--force", container)()
    yield faster("`processes.run` of `true`", ours, 20, "docker exec", peer)
    wire.call("fs.write", sessionId=session_id, path="file", content="x" * 1024)
    [ours] = interleave(1000, lambda: wire.call("fs.read", sessionId=session_id, path="file"))
    yield Row("`fs.read` of 1 KiB", str(ours))


def events(socket: Path) -> Iterator[Row]:
    def stream() -> None:
        wire = Wire(socket)
        session_id = wire.create("mock", prompt="go", options={"script": [[{"chunks": EVENTS}]]})
        wire.call("events.subscribe", sessionId=session_id, types=["agent.message.chunk"])
        count = 0
        while json.loads(wire.lines.readline())["method"] == "events.event":
            count += 1
        if count != EVENTS:
            raise RuntimeError(f"{count} of {EVENTS} events arrived")

    [ours] = interleave(3, stream)
    yield Row("Events: mock, SQLite, subscriber", f"{EVENTS / ours.median:,.0f} a second")


def main() -> int:
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, Python {sys.version.split()[0]}\n")
    print("| Work | Pinfold | Beside | Ratio | Holds |\n|---|---|---|---|---|")
    missed = False
    for measure in (session_start, calls, events, loop_step, votes):
        if sys.argv[1:] and measure.__name__ not in sys.argv[1:]:
            continue
        with daemon() as socket:
            for row in measure(socket):
                verdict = {True: "yes", False: "NO", None: ""}[row.holds]
                print(f"| {row.work} | {row.ours} | {row.beside} | {row.target} | {verdict} |", flush=True)
                missed |= row.holds is False
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
