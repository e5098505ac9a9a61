"""How soon the console's pages are usable, and how soon they show an event, in a real Chromium."""

import json
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

from harness import Row, Wire, expect, under

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from support.browser import Browser

SESSIONS, EVENTS, CALLS_A_SESSION = 1000, 100_000, 20
LOADS, ROUNDS = 7, 20
ASK = {"default": "ask"}
# Notes the time of the first frame that has the text.
WATCH = """window.shownAt = 0; new MutationObserver((_, observer) => {
    if (!document.querySelector(%s)?.textContent.includes(%s)) return;
    observer.disconnect();
    requestAnimationFrame(() => window.shownAt = Date.now());
}).observe(document.body, {childList: true, subtree: true, characterData: true})"""
# The same, from the start of a page's loading until it is live.
WATCH_LOAD = """new MutationObserver((_, observer) => {
    if (document.getElementById("link")?.textContent !== "Live") return;
    observer.disconnect();
    requestAnimationFrame(() => window.liveAfter = performance.now());
}).observe(document, {childList: true, subtree: true})"""


def console(socket: Path) -> Iterator[Row]:
    wire = Wire(socket)
    database = Path(wire.call("daemon.status")["stateDir"], "pinfold.db")
    calls = ended_session(wire, [{"say": "I will look."}, {"run": "ls"}] * 20)
    multiply(database, calls)
    streamed = wire.create("mock", options={"script": [[{"chunks": EVENTS}]]}, prompt="Stream", keepAlive=True)
    while wire.call("sessions.get", sessionId=streamed)["lastSeq"] < EVENTS:
        time.sleep(0.2)
    asking = wire.create("mock", options={"script": [[{"run": f"echo {n}."}] for n in range(ROUNDS)]}, policy=ASK)
    with open_console(socket) as (address, page):

        def load(path: str, selector: str, least: int) -> float:
            times = []
            for _ in range(LOADS):
                page.go(address + path)
                times.append(page.until("window.liveAfter"))
                expect(len(page.each(selector)) >= least, True)
            return statistics.median(times)

        def delay(selector: str, cause: Callable[[int], tuple[str, str]]) -> list[float]:
            """From an event's own timestamp to its frame. `cause` sets it off, and gives its session and type."""
            times = []
            for number in range(ROUNDS):
                page.evaluate(WATCH % (json.dumps(selector), json.dumps(f"echo {number}.")))
                session_id, event_type = cause(number)
                shown_at = page.until("window.shownAt")
                [event] = wire.call("events.list", sessionId=session_id, before=2**62, types=[event_type], limit=1)[
                    "events"
                ]
                times.append(shown_at - 1000 * datetime.fromisoformat(event["timestamp"]).timestamp())
            return times

        def ask(_: int) -> tuple[str, str]:
            for approval in wire.call("approvals.list")["approvals"]:
                wire.call("approvals.respond", approvalId=approval["approvalId"], allow=False)
            wire.call("sessions.postMessage", sessionId=asking, text="Go")
            return asking, "agent.approval.requested"

        def prompt(number: int) -> tuple[str, str]:
            wire.call("sessions.postMessage", sessionId=streamed, text=f"echo {number}.")
            return streamed, "agent.turn.started"

        yield under(f"Console: a search of {SESSIONS:,} sessions", load("?q=task+99", "[data-row]", 10), 1000, "ms")
        yield under("Its overview of them, until live", load("", "[data-row]", 50), 1000, "ms")
        yield slowest("An approval shows there", delay("#waiting", ask))
        yield under(f"Its page of {EVENTS:,} events, of tool calls", load(f"sessions/{calls}", ".tool", 50), 1000, "ms")
        yield under("The same, of streamed text", load(f"sessions/{streamed}", ".said", 1), 1000, "ms")
        yield slowest("An event shows there", delay(".feed", prompt))


def slowest(work: str, times: list[float]) -> Row:
    ninth = statistics.quantiles(times, n=10)[-1]
    return under(f"{work}, 9 times in 10", ninth, 200, "ms", f"median {statistics.median(times):.0f} ms")


def ended_session(wire: Wire, steps: list[dict[str, str]]) -> str:
    session_id = wire.create("mock", options={"script": [steps]}, prompt="The task")
    while wire.call("sessions.get", sessionId=session_id)["state"] != "ended":
        time.sleep(0.05)
    return session_id


def multiply(database: Path, original: str) -> None:
    """Copies a real session's rows: into many sessions with a day of model calls, and into a long log of its own."""
    with closing(sqlite3.connect(database)) as rows, rows:
        insert = "INSERT INTO events (session_id, seq, type, body) VALUES (?, ?, ?, ?)"
        [(session, state)] = rows.execute("SELECT session, state FROM sessions WHERE id = ?", [original])
        for number in range(SESSIONS):
            copy, at = f"{number:016x}", (datetime.now(UTC) - timedelta(minutes=number + 1)).isoformat()
            about = json.loads(session) | {"session_id": copy, "task": f"Task {number}", "created_at": at}
            rows.execute("INSERT INTO sessions VALUES (NULL, ?, NULL, 1, 0, ?, ?)", [copy, json.dumps(about), state])
            call = json.dumps({"timestamp": at, "usage": {"inputTokens": 9000, "outputTokens": 90, "costUsd": 0.02}})
            rows.executemany(insert, [(copy, seq, "agent.llm.end", call.encode()) for seq in range(CALLS_A_SESSION)])
        stored = [
            json.loads(body) for (body,) in rows.execute("SELECT body FROM events WHERE session_id = ?", [original])
        ]
        rows.execute("DELETE FROM events WHERE session_id = ?", [original])
        turn = [event for event in stored if event["turnId"]]
        for seq in range(1, EVENTS + 1):
            event = turn[(seq - 1) % len(turn)] | {"seq": seq, "turnId": str((seq - 1) // len(turn))}
            rows.execute(insert, [original, seq, event["type"], json.dumps(event).encode()])
        rows.execute(
            "UPDATE sessions SET session = json_set(session, '$.last_seq', ?) WHERE id = ?", [EVENTS, original]
        )


@contextmanager
def open_console(socket: Path) -> Iterator[tuple[str, Browser]]:
    command, env = [sys.executable, "-m", "pinfold", "ui", "--no-browser"], os.environ | {"PINFOLD_SOCKET": str(socket)}
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile,
        closing(Browser(profile, stderr=subprocess.DEVNULL)) as page,
        subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process,
    ):
        try:
            page.emulate()
            page.call("Page.addScriptToEvaluateOnNewDocument", source=WATCH_LOAD)
            yield process.stdout.readline().strip(), page
        finally:
            process.terminate()
