"""Searching jobs and sessions together, spend over time, and reading events backwards."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

import pinfold
from support.daemon import Daemon
from support.rpc import eventually, refused

BWRAP = {"sandbox": {"backend": "bubblewrap"}}


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """A daemon with work in each state, and the name of each id."""
    daemon = Daemon(tmp_path_factory.mktemp("overview")).start()
    rpc, names = daemon.rpc(), {}

    def job(name, prompt, steps, **more):
        created = rpc.call("jobs.create", prompt=prompt, agent="mock", options={"script": [steps]}, **BWRAP, **more)
        names[created["jobId"]] = name
        return lambda: rpc.call("jobs.get", jobId=created["jobId"])["state"] == "ended"

    eventually(job("fixed", "Make the Überblick [1]", [{"write": "a"}], check="test -e a", labels={"team": "search"}))
    eventually(job("kept", "Stay 100% alive", [], keepAlive=True))
    job("working", "Sleep ^on", [{"sleep": 600}])
    (ended := rpc.mock([{"chunks": 30}, {"run": "true"}], prompt="A plain session")).events()
    (box := rpc.create()).sh("true")
    names |= {ended.id: "ended", box.id: "box"}
    with pinfold.SyncClient(daemon.socket) as client:
        yield daemon, client, names, ended
    daemon.close()


def found(busy, *search, **conditions):
    _, client, names, _ = busy
    items = client.overview.list(*search, **conditions).items
    return [names[item.job.job_id if item.job else item.session.session_id] for item in items]


def test_what_waits_comes_first_and_a_job_stands_for_its_sessions(busy):
    assert found(busy) == ["kept", "box", "working", "ended", "fixed"]
    assert found(busy, offset=1, limit=2) == ["box", "working"]
    page = busy[1].overview.list(state="idle")
    assert page.counts == {"idle": 1, "working": 2, "ended": 2}
    [kept] = page.items
    assert (kept.job.state, kept.job.result, kept.session.state) == ("ended", None, "idle")


@pytest.mark.parametrize(
    ("search", "names"),
    [
        ("üBERBLICK make", ["fixed"]),
        ("überblick plain", []),
        ("TEAM=search", ["fixed"]),
        ("[1]", ["fixed"]),
        ("^", ["working"]),
        ("%", ["kept"]),
        ("none", ["box"]),
        ("*", []),
        ("?", []),
        ("' OR 1 --", []),
        ("session_id", []),
    ],
)
def test_a_search_is_for_plain_words_in_any_case(busy, search, names):
    assert found(busy, search) == names


def test_filters_combine(busy):
    assert found(busy, busy[3].id[:9]) == ["ended"]
    assert found(busy, agent="none") == ["box"]
    assert found(busy, agent="mock", state="ended") == ["ended", "fixed"]
    assert found(busy, "make", verdict="fixed") == ["fixed"]
    assert busy[1].overview.list(verdict="failed").counts == {"idle": 0, "working": 0, "ended": 0}


def test_events_are_read_backwards_and_by_type(busy):
    _, client, _, session = busy
    stored, pages, before, more = session.stored(), [], 2**62, True
    while more:
        page = session.call("events.list", before=before, limit=7)
        pages, before, more = page["events"] + pages, page["events"][0]["seq"], page["more"]
    assert pages == stored
    assert session.call("events.list", before=1) == {"events": [], "more": False}
    chunks = [event for event in stored if event["type"] == "agent.message.chunk"]
    last = client.list_events(session.id, before=chunks[-1]["seq"], types=["agent.message.chunk"], limit=3)
    assert [event.delta for event in last] == ["26 ", "27 ", "28 "]
    assert session.call("events.list", types=["agent.message.chunk"], limit=30) == {"events": chunks, "more": False}
    with refused("invalid_params", "agent.tool.end"):
        session.call("events.list", types=["agent.tool.ended"])


def test_a_jobs_own_events_come_without_its_sessions(busy):
    _, client, names, _ = busy
    job_id = next(each for each, name in names.items() if name == "fixed")
    own = client.jobs.events(job_id, own=True).events
    assert own == [event for event in client.jobs.events(job_id).events if not event["seq"]]
    assert (own[0]["type"], own[-1]["type"]) == ("job.started", "job.ended")


def test_spend_is_added_up_by_period(busy):
    daemon, client, _, session = busy
    since = datetime(2026, 3, 1, tzinfo=UTC)
    calls = [(-0.001, 64), (0, 1), (3599.999, 2), (3600, 4), (3601, "null"), (3 * 3600, 32)]
    body = '{"timestamp":"%s","usage":{"inputTokens":10,"cachedInputTokens":2,"outputTokens":1,"costUsd":%s}}'
    bodies = [body % ((since + timedelta(seconds=at)).isoformat(), cost) for at, cost in calls]
    with closing(sqlite3.connect(daemon.state / "pinfold.db")) as database, database:
        rows = [(session.id, -seq, each.encode()) for seq, each in enumerate([*bodies, "{damaged"], 1)]
        database.executemany("INSERT INTO events (session_id, seq, type, body) VALUES (?, ?, 'agent.llm.end', ?)", rows)
    first, second, third = client.overview.spend(since, step=3600, periods=3)
    usage = pinfold.Usage(input_tokens=20, cached_input_tokens=4, output_tokens=2, cost_usd=3)
    assert (first.start, first.by_agent, first.unpriced_calls) == (since, {"mock": usage}, 0)
    assert (second.by_agent["mock"].cost_usd, second.unpriced_calls) == (4, 1)
    assert (third.start, third.by_agent) == (since + timedelta(hours=2), {})
    with refused("invalid_params", "9999"):
        daemon.rpc().call("overview.spend", since="9999-12-31T00:00:00Z", stepMs=86_400_000, periods=3)
