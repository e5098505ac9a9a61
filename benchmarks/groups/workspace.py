"""A workspace must cost little more than copying it and asking git, and grow no faster than its files."""

import base64
import json
import random
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path

import psutil
from harness import Row, Samples, Wire, at_most, command, daemon_process, expect, interleave, peak_mb, under

FILES = 20_000
MOST_GROWTH_MB = 10


def workspace_start(socket: Path) -> Iterator[Row]:
    """Two rows share the large sessions, since deleting one can take a disk longer than all that is timed."""
    wire, copy = Wire(socket), socket.parent / "copy"
    sources = {count: repository(socket.parent, count) for count in (FILES, FILES // 10)}
    session_id = ""

    def start(count: int) -> None:
        nonlocal session_id
        wire.run_true(session_id := wire.create(cwd=str(sources[count])))

    def edit_and_diff(count: int) -> Callable[[], None]:
        _shell(wire, session_id, _edit(0))
        expect([file["path"] for file in wire.call("workspace.diff", sessionId=session_id)["files"]], _edited(0))

        def check_and_delete() -> None:
            expect(int(_shell(wire, session_id, "find . -name '*.py' | wc -l")), count)
            wire.call("sessions.delete", sessionId=session_id)
            wire.call("daemon.gc", olderThanMs=0)  # or the next start would find the folder frozen

        return check_and_delete

    def copy_all() -> Callable[[], None]:
        command("cp", "-a", str(sources[FILES]), str(copy))()
        return partial(shutil.rmtree, copy)

    steps = [partial(step, count) for count in sources for step in (start, edit_and_diff)]
    floor, large, large_diff, small, small_diff = interleave(3, copy_all, *steps)
    yield at_most("A workspace of 20,000 files, ready", large, 2, "cp -a", floor)
    yield at_most("Ten times the files", _sum(large, large_diff), 12, "2,000 files", _sum(small, small_diff))


def workspace_snapshot(socket: Path) -> Iterator[Row]:
    """From the daemon's time of a mock's last edit until a subscriber hears that the turn and its files are saved."""
    rounds = 30
    wire, events, source = Wire(socket), Wire(socket), repository(socket.parent, FILES)
    script = [[{"run": _edit(number)}] for number in range(rounds + 1)]
    wire.run_true(session_id := wire.create("mock", cwd=str(source), options={"script": script}))
    events.call("events.subscribe", sessionId=session_id, types=["agent.tool.end", "agent.turn.completed"])
    subprocess.run(_edit(0), shell=True, cwd=source, check=True)
    seconds: list[float] = []

    def turn() -> None:
        wire.call("sessions.postMessage", sessionId=session_id, text="go")
        edit, end = (json.loads(events.lines.readline())["params"]["event"] for _ in range(2))
        expect(end["filesChanged"], _edited(len(seconds)))
        seconds.append(time.time() - datetime.fromisoformat(edit["timestamp"]).timestamp())

    _, floor = interleave(rounds, turn, command("git", "-C", str(source), "status", "--porcelain"))
    wire.call("sessions.delete", sessionId=session_id)
    yield at_most("The snapshot of a turn with three edits", Samples(seconds[1:]), 3, "git status", floor)


def larger_file(socket: Path) -> Iterator[Row]:
    wire, daemon = Wire(socket), daemon_process(socket)

    def change_and_fetch(source: Path) -> Callable[[], object]:
        session_id = wire.create(cwd=str(source))
        _shell(wire, session_id, "printf changed | dd of=big bs=1M seek=5 conv=notrunc")
        patch = wire.call("workspace.diff", sessionId=session_id)
        expect((patch["eof"], "GIT binary patch" in patch["content"]), (True, True))
        size, eof = 0, False
        while not eof:
            chunk = wire.call("fs.read", sessionId=session_id, path="big", offset=size, encoding="base64")
            size, eof = size + len(base64.b64decode(chunk["content"])), chunk["eof"]
        expect(size, (source / "big").stat().st_size)
        return partial(wire.call, "sessions.delete", sessionId=session_id)

    small, large = (partial(change_and_fetch, _big_file(socket.parent, size)) for size in (10, 100))
    for _ in range(3):  # until the daemon's heap has settled
        small()()
    before, after = _peaks(daemon, small), _peaks(daemon, large)
    large_times, small_times = interleave(3, large, small)
    yield at_most("Ten times a file's size", large_times, 12, "10 MB", small_times)
    for who in before:
        beside = f"{before[who]:.0f} MB, then {after[who]:.0f} MB"
        yield under(f"The same: growth of {who}'s peak", max(after[who] - before[who], 0), MOST_GROWTH_MB, "MB", beside)


def _edited(turn: int) -> list[str]:
    return [f"part{part}/module{turn}/file0.py" for part in range(3)]


def _edit(turn: int) -> str:
    return f"for file in {' '.join(_edited(turn))}; do echo '# edited' >> $file; done"


def _sum(first: Samples, second: Samples) -> Samples:
    return Samples([one + other for one, other in zip(first.seconds, second.seconds, strict=True)])


def repository(parent: Path, files: int) -> Path:
    """Packed, as after a clone. A folder has 20 files, of 0.2 to 4 KB."""
    root, rng = parent / f"{files}-files", random.Random(0)
    for folder in range(files // 20):
        place = root / f"part{folder % 25}/module{folder // 25}"
        place.mkdir(parents=True)
        for number in range(20):
            (place / f"file{number}.py").write_text(f"value = {folder}, {number}\n" * rng.randint(12, 250))
    (root / ".gitignore").write_text("__pycache__/\n*.pyc\n/build\n")
    git = ["git", "-C", str(root), "-c", "user.name=B", "-c", "user.email=b@example.invalid", "-c", "gc.auto=0"]
    command(*git, "init", "-q")()
    command(*git, "-c", "core.bigFileThreshold=1", "add", "-A")()  # straight into one pack
    command(*git, "commit", "-qm", "Start")()
    command(*git, "repack", "-adq", "--window=0")()
    return root


def _big_file(parent: Path, megabytes: int) -> Path:
    root, rng = parent / f"{megabytes}-mb", random.Random(0)
    root.mkdir()
    with open(root / "big", "wb") as file:
        file.writelines(rng.randbytes(1_000_000) for _ in range(megabytes))
    return root


def _peaks(daemon: psutil.Process, work: Callable[[], Callable[[], object]]) -> dict[str, float]:
    """In MB, of the largest process of each kind. The guest's jobs are forks of it."""
    peaks, done = dict.fromkeys(("daemon", "guest", "git", "patch maker"), 0.0), threading.Event()

    def watch() -> None:
        while not done.wait(0.005):
            for process in (daemon, *daemon.children(recursive=True)):
                with suppress(psutil.Error, OSError, IndexError):  # it has just ended
                    who = "daemon" if process == daemon else {"git": "git", "python3": "guest"}.get(process.name())
                    if "pinfold.sandbox.workspace.patch" in process.cmdline():
                        who = "patch maker"
                    if who and (who != "guest" or process.ppid() != daemon.pid):
                        peaks[who] = max(peaks[who], peak_mb(process))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        delete = work()
    finally:
        done.set()
        watcher.join()
    delete()
    expect(all(peaks.values()), True)
    return peaks


def _shell(wire: Wire, session_id: str, script: str) -> str:
    result = wire.call("processes.run", sessionId=session_id, command=["sh", "-c", script])
    expect(result["exitCode"], 0)
    return str(result["stdout"])
