"""Kills a busy daemon again and again, and then checks that nothing was lost, repeated or leaked. See `make soak`."""

import argparse
import random
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import docker
import psutil

from support.daemon import Daemon
from support.grammar import check_grammar
from support.rpc import RpcError, eventually, of_type
from support.soak_jobs import live_one_job

TURNS, CHUNKS = 3, 40
SCRIPT = [
    [
        {"run": f"echo {turn}a >> log; sleep 0.2"},
        {"chunks": CHUNKS, "perSecond": 50},
        {"run": f"echo {turn}b >> log # ask"},
    ]
    for turn in range(TURNS)
]
POLICY = {"rules": [{"action": "ask", "match": "* # ask"}]}


def persist(call, done_if=()):
    """Repeats a call over outages. `done_if` are the errors which show that an earlier try went through."""
    for attempt in range(6000):
        try:
            return call()
        except TimeoutError:
            raise
        except OSError:
            time.sleep(0.1)
        except RpcError as error:
            if attempt and error.type in done_if:
                return None
            raise
    raise AssertionError("the daemon never came back")


def follow(session, heard):
    """Hears a session out as a client would, answering its approvals; stops it after the last turn."""
    if len(of_type(heard, "turn.completed")) == TURNS:
        session.call("sessions.stop")
    with session.rpc.connect() as wire:
        wire.call("events.subscribe", sessionId=session.id, after=heard[-1]["seq"] if heard else 0)
        while (message := wire.receive()) and message["method"] == "events.event":
            heard.append(event := message["params"]["event"])
            if event["type"] == "agent.approval.requested":
                answer = {"approvalId": event["approvalId"], "allow": True}
                persist(lambda answer=answer: session.rpc.call("approvals.respond", **answer), ["conflict"])
            if event["type"] == "agent.turn.completed" and len(of_type(heard, "turn.completed")) == TURNS:
                session.call("sessions.stop")
    if message is None:
        raise ConnectionResetError


def live_one_session(rpc, key):
    session = persist(lambda: rpc.mock(*SCRIPT, policy=POLICY, idempotencyKey=key))
    turn_ids = [persist(lambda n=n: session.post(f"turn {n}", idempotencyKey=str(n))) for n in range(TURNS)]
    heard = []
    persist(lambda: follow(session, heard))

    assert heard[-1]["reason"] == "stopped", heard[-1]["error"]
    check_grammar(heard)
    assert heard == persist(session.stored)
    assert not of_type(heard, "error") + of_type(heard, "unrecognized") + of_type(heard, "tool.rejected"), heard
    completed = [
        (turn["turnId"], turn["finishReason"], turn["filesChanged"]) for turn in of_type(heard, "turn.completed")
    ]
    assert completed == [(turn_id, "completed", ["log"]) for turn_id in turn_ids], completed
    assert [chunk["delta"] for chunk in of_type(heard, "message.chunk")] == [f"{n} " for n in range(CHUNKS)] * TURNS
    lines = [f"{turn}{half}" for turn in range(TURNS) for half in "ab"]
    assert persist(lambda: session.read("log")).split() == lines
    assert persist(lambda: session.call("workspace.diff"))["content"].endswith("".join(f"+{x}\n" for x in lines))
    persist(lambda: session.call("sessions.delete"), ["session_not_found"])
    return session.id, len(heard)


def leaks(daemon, session_ids):
    processes = [
        process.info["cmdline"]
        for process in psutil.process_iter(["cmdline"])
        if (process.info["cmdline"] or [""])[-1][:16] in session_ids
    ]
    containers = [
        container["Names"]
        for container in docker.from_env().api.containers(all=True)
        if (container["Labels"] or {}).get("dev.pinfold.sandbox", "")[:16] in session_ids
    ]
    folders = [*daemon.state.glob("sessions/*"), *daemon.state.glob("run/*")]
    listed = daemon.rpc().call("sessions.list")["sessions"] + daemon.rpc().call("jobs.list")["jobs"]
    return processes + containers + folders + listed


def soak(daemon, sessions, kills, seed, longest_life=4.0):
    """Keeps that many sessions or jobs going. Each daemon is killed a random time after its launch, serving or not."""
    chance, calm, figures = random.Random(seed), threading.Event(), Counter()

    def keep_busy(number):
        rpc = daemon.rpc(("bubblewrap", "docker")[number % 2])
        lived = []
        while not (calm.is_set() and lived):
            key = f"{number}.{len(lived)}"
            lived.append(live_one_job(rpc, key, persist) if number % 4 >= 2 else live_one_session(rpc, key))
        return lived

    daemon.start()
    with ThreadPoolExecutor(sessions) as pool:
        workers = [pool.submit(keep_busy, number) for number in range(sessions)]
        try:
            for _ in range(kills):
                starts = daemon.log.count("listening")
                time.sleep(chance.uniform(0, longest_life))
                assert daemon.process.poll() is None, daemon.log
                daemon.kill()
                figures["kills"] += 1
                figures["of them before it served"] += figures["kills"] > 1 and daemon.log.count("listening") == starts
                daemon.spawn()
                if any(worker.done() for worker in workers):
                    break
        finally:
            calm.set()
        lived = [each for worker in workers for each in worker.result()]
    session_ids = {session_id for session_id, _ in lived}
    try:
        eventually(lambda: not leaks(daemon, session_ids))
    except AssertionError:
        raise AssertionError(f"leaked: {leaks(daemon, session_ids)}") from None
    return {**figures, "sessions": len(lived), "events": sum(count for _, count in lived)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=20)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    with tempfile.TemporaryDirectory() as folder:
        soaked, begun = Daemon(folder), time.monotonic()
        try:
            found = soak(soaked, **vars(parser.parse_args()))
        finally:
            soaked.close()
    print(", ".join(f"{count} {name}" for name, count in found.items()), f"in {time.monotonic() - begun:.0f} s.")
    print("Every event came once and in order, each session ended once, and nothing leaked.")
