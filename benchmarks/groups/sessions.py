"""Starting a session, and calls into a running one."""

import json
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import peers
from harness import IMAGE, PROGRAMS, Row, Samples, Wire, at_most, command, expect, faster, figure, interleave

from pinfold.common import unix

BARE_BWRAP = shlex.split(
    "bwrap --unshare-all --ro-bind /usr /usr --symlink usr/lib /lib --symlink usr/lib64 /lib64 --proc /proc --dev /dev "
    "/usr/bin/python3 -I -S -c pass"
)
KIB_OF_TEXT = "x" * 1024


@contextmanager
def bare_calls(path: Path) -> Iterator[Wire]:
    with unix.listen(path, 1) as listener:
        argv = [sys.executable, "-IS", PROGRAMS / "bare_calls.py", str(listener.fileno())]
        with subprocess.Popen(argv, pass_fds=[listener.fileno()]) as process:
            try:
                yield Wire(path)
            finally:
                process.kill()


def with_floor(row: Row, floor: Samples) -> Row:
    return replace(row, beside=f"{row.beside}; two bare Python hops: {floor}")


def beside_baseline(work: str, socket: Path, prepare: Callable[[Wire], Callable[[], object]], each: int) -> Row:
    """Times one call on this daemon and on the earlier one. `prepare` makes a session, and returns the call."""
    name = f"Pinfold at {peers.BASELINE}"
    with peers.baseline() as earlier:
        if earlier is None:
            [ours] = interleave(100, prepare(Wire(socket)), each=each)
            return Row(work, str(ours), f"{name}: that commit is not in this checkout", "not compared", None)
        ours, theirs = interleave(100, prepare(Wire(socket)), prepare(Wire(earlier)), each=each)
    return at_most(work, ours, 1.25, name, theirs)


def prepare_command(wire: Wire) -> Callable[[], object]:
    session_id = wire.create()
    return lambda: wire.run_true(session_id)


def prepare_read(wire: Wire) -> Callable[[], object]:
    session_id = wire.create()
    wire.call("fs.write", sessionId=session_id, path="file", content=KIB_OF_TEXT)
    return lambda: expect(wire.call("fs.read", sessionId=session_id, path="file")["content"], KIB_OF_TEXT)


def session_start(socket: Path) -> Iterator[Row]:
    wire = Wire(socket)

    def start_on(backend: str) -> object:
        wire.run_true(session_id := wire.create(backend=backend))
        return lambda: wire.call("sessions.delete", sessionId=session_id)

    ours, peer, floor = interleave(
        25, lambda: start_on("bubblewrap"), peers.sandbox_runtime("true"), command(*BARE_BWRAP)
    )
    yield faster("Create a session, run `true`", ours, 8, "sandbox-runtime", peer)
    yield at_most("Create a session, run `true`", ours, 5, "bare bwrap", floor)
    ours, floor = interleave(
        11, lambda: start_on("docker"), command("docker", "run", "--rm", "--net=none", IMAGE, "true")
    )
    yield at_most("The same on Docker", ours, 1.25, "docker run", floor)


def commands(socket: Path) -> Iterator[Row]:
    yield beside_baseline("`processes.run` of `true`", socket, prepare_command, each=10)
    run_true = prepare_command(Wire(socket))

    def through_rivet() -> None:
        expect(json.loads(rivet.ask("POST", "/v1/processes/run", command="true"))["exitCode"], 0)

    start = ["docker", "run", "--detach", "--net=none", IMAGE, "sleep", "600"]
    container = subprocess.run(start, check=True, capture_output=True, text=True).stdout.strip()
    try:
        with peers.rivet() as rivet, bare_calls(socket.with_name("bare")) as bare:
            ours, peer, floor = interleave(60, run_true, through_rivet, lambda: bare.run_true("any"), each=10)
        yield with_floor(figure("`processes.run` of `true`", ours, "Rivet, no sandbox", peer), floor)
        ours, peer = interleave(10, run_true, command("docker", "exec", container, "true"), each=5)
        yield faster("`processes.run` of `true`", ours, 30, "docker exec", peer)
    finally:
        command("docker", "rm", "--force", container)()


def reads(socket: Path) -> Iterator[Row]:
    yield beside_baseline("`fs.read` of 1 KiB", socket, prepare_read, each=20)
    (file := socket.with_name("file")).write_text(KIB_OF_TEXT)
    with peers.rivet() as rivet, peers.swe_rex() as swe_rex, bare_calls(socket.with_name("bare")) as bare:
        ours, by_rivet, by_swe_rex, floor = interleave(
            100,
            prepare_read(Wire(socket)),
            lambda: expect(rivet.ask("GET", f"/v1/fs/file?path={file}").decode(), KIB_OF_TEXT),
            lambda: expect(json.loads(swe_rex.ask("POST", "/read_file", path=str(file)))["content"], KIB_OF_TEXT),
            lambda: expect(bare.call("fs.read", sessionId="any", path=str(file))["content"], KIB_OF_TEXT),
            each=20,
        )
    yield with_floor(figure("`fs.read` of 1 KiB", ours, "Rivet, no sandbox", by_rivet), floor)
    yield figure("`fs.read` of 1 KiB", ours, "SWE-ReX, no sandbox", by_swe_rex)
