"""Events on their whole way: from the mock, through SQLite, to a subscriber."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from harness import PROGRAMS, Row, Samples, Wire, at_most, daemon, daemon_process, expect, interleave, peak_mb, under

EVENTS = 50_000
PER_SECOND, PACED_SECONDS = 1000, 10
# Run as a command of the mock, it writes the mock's own lines to the mock's stdout, each with the time of writing.
STAMPER = f"""python3 -ISc '
import json, os, sys, time
out, start = os.open(sys.argv[1], os.O_WRONLY), time.monotonic()
for n in range({PER_SECOND * PACED_SECONDS}):
    time.sleep(max(0, start + n / {PER_SECOND} - time.monotonic()))
    os.write(out, json.dumps(dict(mock="chunk", id="b", delta=str(time.time()))).encode() + b"\\n")
' /proc/$PPID/fd/1"""


def chunks(wire: Wire, session_id: str) -> Iterator[str]:
    wire.call("events.subscribe", sessionId=session_id, types=["agent.message.chunk"])
    while (message := json.loads(wire.lines.readline()))["method"] == "events.event":
        yield message["params"]["event"]["delta"]


def stream(socket: Path, count: int) -> None:
    wire = Wire(socket)
    session_id = wire.create("mock", prompt="go", options={"script": [[{"chunks": count}]]})
    expect(sum(1 for _ in chunks(wire, session_id)), count)


def bare_seconds(count: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        argv = [sys.executable, PROGRAMS / "bare_events.py", f"{folder}/events.db", str(count)]
        with subprocess.Popen(argv, stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            start = time.perf_counter()
            expect(sum("delta" in json.loads(process.stdout.readline()) for _ in range(count)), count)
            return time.perf_counter() - start


def events(socket: Path) -> Iterator[Row]:
    bare: list[float] = []
    ours, _ = interleave(7, lambda: stream(socket, EVENTS), lambda: bare.append(bare_seconds(EVENTS)))
    work = f"{EVENTS:,} events, {EVENTS / ours.median:,.0f} a second"
    yield at_most(work, ours, 2, "a bare loop", Samples(bare[1:]))

    wire = Wire(socket)
    session_id = wire.create("mock", prompt="go", options={"script": [[{"run": STAMPER}]]})
    delays = [1000 * (time.time() - float(written)) for written in chunks(wire, session_id)]
    expect(len(delays), PER_SECOND * PACED_SECONDS)
    p99, median = statistics.quantiles(delays, n=100)[98], statistics.median(delays)
    yield under(f"An event's delay at {PER_SECOND:,} a second, p99", p99, 20, "ms", f"the median: {median:.2f} ms")


def more_events(socket: Path) -> Iterator[Row]:
    with daemon() as other:
        many, few = interleave(3, lambda: stream(socket, 200_000), lambda: stream(other, 20_000))
        peak, other_peak = peak_mb(daemon_process(socket)), peak_mb(daemon_process(other))
    yield at_most("200,000 events", many, 12, "20,000", few)
    yield under("The daemon's peak memory for them", peak / other_peak, 1.2, "x", f"{peak:.0f} and {other_peak:.0f} MB")
