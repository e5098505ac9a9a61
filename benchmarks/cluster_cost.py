"""What a session in a pod costs the daemon. Run it under scripts/with-cluster."""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
from harness import Wire, daemon, on_cluster

MIB = 1024 * 1024
WINDOW_SECONDS = 20
CHUNKS = 1000
FILES, FILE_BYTES = 200, 5000
SCRIPT = [
    [{"run": "echo edit >> 0"}],
    [{"chunks": CHUNKS}],
    [{"sleep": 100_000}],
]


class Fleet:
    """Mock sessions that all take the same step at once."""

    def __init__(self, path: Path, folder: Path) -> None:
        self._path, self._folder, self._wire = path, folder, Wire(path)
        self.process = psutil.Process(self._wire.call("daemon.info")["pid"])
        self.sessions: list[str] = []

    def start(self, count: int) -> None:
        for _ in range(count):
            self.sessions.append(
                self._wire.create("mock", "kubernetes", cwd=str(self._folder), options={"script": SCRIPT})
            )
        self._wait_until("idle")

    def post(self) -> list[str]:
        return [self._wire.call("sessions.postMessage", sessionId=each, text="go")["turnId"] for each in self.sessions]

    def turn(self) -> None:
        for session_id, turn_id in zip(self.sessions, self.post(), strict=True):
            wire = Wire(self._path)
            wire.call("events.subscribe", sessionId=session_id, types=["agent.turn.completed"])
            while (event := json.loads(wire.lines.readline())["params"]["event"])["turnId"] != turn_id:
                pass
            if event["finishReason"] != "completed":
                raise RuntimeError(f"a turn failed: {event}")

    def stop(self) -> None:
        with ThreadPoolExecutor(len(self.sessions) or 1) as pool:
            list(pool.map(lambda each: Wire(self._path).call("sessions.stop", sessionId=each), self.sessions))
        self.sessions.clear()

    def held(self) -> tuple[float, int, int]:
        return self.process.memory_info().rss / MIB, self.process.num_fds(), self.process.num_threads()

    @contextmanager
    def cpu(self, work: str, units: float) -> Iterator[None]:
        """The daemon's and its finished children's."""
        before = sum(self.process.cpu_times()[:4])
        yield
        print(f"CPU, {work}: {(sum(self.process.cpu_times()[:4]) - before) / units * 1000:.3g} ms", flush=True)

    def _wait_until(self, state: str) -> None:
        for session_id in self.sessions:
            while (session := self._wire.call("sessions.get", sessionId=session_id))["state"] != state:
                if session["state"] == "ended":
                    raise RuntimeError(f"a session ended: {session}")
                time.sleep(0.5)


def measure(fleet: Fleet, count: int) -> None:
    fleet.start(1)  # loads the client library
    fleet.turn()
    fleet.stop()
    time.sleep(WINDOW_SECONDS)  # spare threads and connections end
    before = fleet.held()

    with fleet.cpu("a start", count):
        fleet.start(count)
    with fleet.cpu("a first turn that edits a file", count):
        fleet.turn()
    with fleet.cpu(f"a turn of {CHUNKS} events", count):
        fleet.turn()
    with fleet.cpu("a second of an idle session", count * WINDOW_SECONDS):
        time.sleep(WINDOW_SECONDS)
    during = fleet.held()
    fleet.post()
    with fleet.cpu("a second of a silent turn", count * WINDOW_SECONDS):
        time.sleep(WINDOW_SECONDS)
    with fleet.cpu("a stop", count):
        fleet.stop()

    print(f"\n| | No session | {count} sessions | Each |\n|---|---|---|---|")
    for name, empty, full in zip(("Resident MiB", "Descriptors", "Threads"), before, during, strict=True):
        print(f"| {name} | {empty:.4g} | {full:.4g} | {(full - empty) / count:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=20)
    count = parser.parse_args().sessions
    if "PINFOLD_TEST_CLUSTER" not in os.environ:
        parser.error("there is no cluster; run this under scripts/with-cluster")
    with on_cluster(), tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for number in range(FILES):
            (folder / str(number)).write_text(os.urandom(FILE_BYTES // 2).hex())
        with daemon() as path:
            fleet = Fleet(path, folder)
            try:
                measure(fleet, count)
            finally:
                fleet.stop()


if __name__ == "__main__":
    main()
