"""Each input makes what it needs at a given size, and times all that its size bears on."""

import json
import sqlite3
import subprocess
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import anyio
from groups.workspace import repository
from harness import expect

import pinfold
from sweep.calls import calls
from sweep.timing import Timer

_ONE_EDIT = "echo fixed >> notes.txt"
_CHECK = ("--check", "grep fixed notes.txt")


def own_folder(timer: Timer, source: Path) -> None:
    timer.shell(f"git clone -q {source.resolve()} clone", timer.top)
    _one_edit(timer, timer.top / "clone")


def files(timer: Timer, count: int) -> None:
    _one_edit(timer, repository(timer.top, count))


def commits(timer: Timer, count: int) -> None:
    """Each changes one of a thousand files."""
    (folder := timer.top / "history").mkdir()
    stream = "".join(
        f"commit refs/heads/main\ncommitter A <a@example.invalid> {number + 10**9} +0000\ndata <<END\nChange\nEND\n"
        f"M 644 inline part{number % 25}/file{number % 1000}.py\ndata <<END\nvalue = {number}\nEND\n"
        for number in range(count)
    )
    timer.shell("git init -qb main", folder)
    subprocess.run(["git", "fast-import", "--quiet"], cwd=folder, input=stream.encode(), check=True)
    timer.shell("git reset -q --hard && git gc -q", folder)
    _one_edit(timer, folder)


def _one_edit(timer: Timer, folder: Path) -> None:
    client, copy = timer.client, timer.top / "copy"
    timer.shell("git status", folder)
    status = timer.floor("git status", "git status", folder)
    copying = timer.floor("cp -a", f"cp -a . {copy}", folder)
    listing = timer.floor("find", "find . -name .git -prune -o -printf '%y %s %T@ %p\\n'", folder)

    timer.run("run --check, first", copying, folder, _ONE_EDIT, *_CHECK)
    session = timer.run("run --check, later", status, folder, _ONE_EDIT, *_CHECK)
    timer.run("run, later", status, folder, _ONE_EDIT)
    timer.run("run --ref", copying, folder, _ONE_EDIT, "--ref=HEAD")
    timer.run("run, with git status inside", status, folder, "git status")
    timer.command("check", status, "check", "true", *timer.sandbox_flags, folder=folder)
    timer.command("init", timer.nothing, "init", folder=folder)
    (folder / "pinfold.toml").unlink()
    timer.command("fs cat, ended", timer.nothing, "fs", "cat", session, "notes.txt")
    timer.command("fs ls -r, ended", listing, "fs", "ls", "-r", session)
    committing = timer.floor("git commit", f"{_ONE_EDIT}; git add -A; git commit -qm Edit", copy)
    timer.command("apply --branch", committing, "apply", session, "--branch=fix")
    timer.command("apply", status, "apply", session)
    timer.command("apply --undo", status, "apply", "--undo", folder=folder)

    live = json.loads(timer.command("fork", status, "fork", session, "--keep-alive", "--json"))["sessionId"]
    timer.command("exec, on a new fork", status, "exec", live, "true")
    timer.call("`fs.list`, Python", listing, lambda: client.fs.list(live, recursive=True))
    timer.call("`workspace.diff`, live", status, lambda: client.workspace.diff(live))
    timer.call("`sessions.stats`", timer.nothing, lambda: client.session_stats(live))
    timer.command("cp, out", copying, "cp", f"{live}:.", str(timer.top / "out"))
    timer.command("stop", status, "stop", live)
    timer.command("status", listing, "status")
    timer.command("rm", timer.nothing, "rm", live)
    timer.command("gc", timer.floor("rm -r", f"rm -rf {copy}", timer.top), "gc", "--older-than=0")


def changed_files(timer: Timer, count: int) -> None:
    folder, copy, edit = repository(timer.top, count), timer.top / "copy", "sed -i '$a # more' */*/*.py"
    timer.shell(f"cp -a . {copy}; git -C {copy} status", folder)
    editing = timer.floor("the edit, git diff", f"{edit}; git diff > ../patch", copy)
    diffing = timer.floor("git diff", "git diff", copy)
    timer.shell("git checkout -q .", copy)
    applying = timer.floor("git apply", "git apply ../patch", copy)
    committing = timer.floor("git commit", "git commit -qam Edit", copy)

    timer.run("run, before", editing, folder, "true")
    del timer.timings["`pinfold run, before`"]
    session = timer.run("run", editing, folder, edit)
    timer.run("run --check --out", editing, folder, edit, "--check=grep more part0/module0/file0.py", "--out=../out")
    for words in ("diff", "diff --stat", "show", "logs", "report -o report.html"):
        timer.command(words, diffing, *words.split(), session)
    diff = timer.call("`workspace.diff`, Python", diffing, lambda: timer.client.workspace.diff(session))
    expect(len(diff.files), count)
    timer.command("apply --branch", committing, "apply", session, "--branch=fix")
    timer.command("apply", applying, "apply", session)
    timer.command("apply --undo", applying, "apply", "--undo", folder=folder)
    timer.command("fork --wait", applying, "fork", session, "Again.", "--wait")


def turns(timer: Timer, count: int) -> None:
    """Each edits a file, and has fifty events of 1 KB."""
    client, folder = timer.client, repository(timer.top, 2000)
    script = [
        [{"run": f"echo {number} >> file{number % 50}"}, *[{"say": "word " * 200}] * 50] for number in range(count)
    ]
    session = timer.wire.call(
        "sessions.create", kind="mock", cwd=str(folder), sandbox=timer.sandbox, options={"script": script}
    )["sessionId"]

    def all_turns() -> None:
        last = [client.post_message(session, "Go on.") for _ in range(count - 1)][-1]
        next(each for each in client.stream_events(session, types=["agent.turn.completed"]) if each.turn_id == last)

    async def stream() -> int:
        async with pinfold.Client(timer.socket) as async_client:
            return len([event async for event in async_client.stream_events(session)])

    each_turn = f"for n in $(seq {count}); do sh -c 'echo >> file'; git status; done"
    timer.call("All turns", timer.floor("sh and git status, each turn", each_turn, folder), all_turns)
    timer.command("send --wait", timer.nothing, "send", session, "Go on.", "--wait")
    timer.command("stop", timer.nothing, "stop", session)
    (timer.top / "events").write_text(timer.command("logs --json", timer.nothing, "logs", "--json", session))
    reading = timer.floor("json.loads", "python3 -c 'import json; list(map(json.loads, open(\"events\")))'", timer.top)
    for words in ("logs --json", "logs", "logs --tail 5", "show", "diff", "diff --turn 2", "report -o report.html"):
        timer.command(words, reading, *words.split(), session)
    timer.call("`list_events`, Python", reading, lambda: client.list_events(session))
    timer.call("`stream_events`, sync", reading, lambda: list(client.stream_events(session)))
    timer.call("`stream_events`, async", reading, lambda: anyio.run(stream))
    timer.command("fork --wait", timer.nothing, "fork", session, "Again.", "--wait")
    timer.command("rm", timer.nothing, "rm", session)


def sessions(timer: Timer, count: int) -> None:
    """All but one are copies of a stored job's rows and folder, since running so many would take an hour."""
    client, folder, state = timer.client, repository(timer.top, 20), timer.top / "state"
    session = timer.run("run", timer.nothing, folder, _ONE_EDIT)
    copies = [f"{number:016x}" for number in range(1, count)]
    with closing(sqlite3.connect(state / "pinfold.db", timeout=60)) as database, database:
        for table in ("sessions", "plans", "events", "turns", "jobs"):
            unique = ("number", "idempotency_key") if table == "jobs" else ("number",)
            columns = [row[1] for row in database.execute(f"PRAGMA table_info({table})") if row[1] not in unique]
            rows = database.execute(f"SELECT {', '.join(columns)} FROM {table}").fetchall()
            insert = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
            database.executemany(insert, ([_renamed(x, session, new) for x in row] for new in copies for row in rows))
    (timer.top / "ids").write_text("\n".join(copies))
    timer.shell(f"xargs -a {timer.top}/ids -n1 cp -al {session}", state / "sessions")

    query = (
        "import json, sqlite3; [json.loads(*x) for x in sqlite3.connect('pinfold.db').execute('SELECT job FROM jobs')]"
    )
    reading = timer.floor("sqlite3, json.loads", f'python3 -c "{query}"', state)
    walking = timer.floor("du", "du -s sessions", state)
    for words in ("ls", "ls -a", "ls -a --jobs", "ls -a -n 10", "ls -a --json", f"show {session[:8]}", "approve"):
        timer.command(words.replace(session[:8], "PREFIX"), reading, *words.split())
    timer.command("status", walking, "status")
    timer.command("gc --dry-run", walking, "gc", "--dry-run")
    timer.run("run", timer.nothing, folder, _ONE_EDIT)
    expect(len(timer.call("`list_sessions`, Python", reading, client.list_sessions)), count + 1)
    timer.call("`jobs.list`, Python", reading, client.jobs.list)
    timer.call("`overview.list`, Python", reading, client.overview.list)
    timer.shell("cp -a sessions ../sessions", state)
    timer.command("gc", timer.floor("rm -r", "rm -r sessions", timer.top), "gc", "--older-than=0")


def _renamed(value: Any, old: str, new: str) -> Any:
    if isinstance(value, bytes):
        return value.replace(old.encode(), new.encode())
    return value.replace(old, new) if isinstance(value, str) else value


INPUTS: dict[str, tuple[Callable[[Timer, Any], None], int]] = {
    "files": (files, 200_000),
    "commits": (commits, 100_000),
    "changed-files": (changed_files, 10_000),
    "turns": (turns, 200),
    "sessions": (sessions, 10_000),
    "calls": (calls, 20_000),
}
