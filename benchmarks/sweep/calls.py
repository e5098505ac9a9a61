"""Every method of the protocol, through the sync and the async client, and the commands that no other input times."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from anyio.from_thread import start_blocking_portal
from groups.workspace import repository

import pinfold
from pinfold.contract.methods import METHODS
from pinfold.testing import Reply, ScriptedModel
from sweep.timing import Floor, Timer

Timed = Callable[..., Any]
"""Takes a method's name, a function of a client, and perhaps a floor. Gives the call's result."""

_PATTERN = """name: one
agents: {min: 3}
execution: {strategy: parallel}
aggregation: {strategy: voting, method: majority}
output: {answer: $vote.result}
"""


def calls(timer: Timer, count: int) -> None:
    """On `count` files, all of which are copied, moved and deleted."""
    folder = repository(timer.top, count)
    timer.shell("git status", folder)

    def by_sync(method: str, call: Callable[[Any], Any], floor: Floor = timer.nothing) -> Any:
        return timer.call(f"`{method}`, sync", floor, lambda: call(timer.client))

    with start_blocking_portal() as portal, portal.wrap_async_context_manager(pinfold.Client(timer.socket)) as client:

        def by_async(method: str, call: Callable[[Any], Any], floor: Floor = timer.nothing) -> Any:
            return timer.call(f"`{method}`, async", floor, lambda: portal.call(lambda: call(client)))

        for timed in (by_sync, by_async):
            for part in (_files, _processes, _turns, _jobs, _with_claude):
                part(timer, timed, folder)
    _commands(timer, folder)
    _without_a_python_call(timer)
    if untimed := [name for name in METHODS if not any(work.startswith(f"`{name}`") for work in timer.timings)]:
        raise RuntimeError(f"add these methods to {__file__}: {', '.join(untimed)}")


def _files(timer: Timer, timed: Timed, folder: Path) -> None:
    copy = timer.top / "copy"
    copying = timer.floor("cp -a", f"cp -a . {copy}", folder)
    listing = timer.floor("find", "find . -printf '%y %s %T@ %p\\n'", copy)
    removing = timer.floor("rm -r", f"rm -rf {copy}", folder)
    status = timer.floor("git status", "git status", folder)
    of = timed("sessions.create", lambda c: c.create_session("none", cwd=folder, sandbox=timer.sandbox)).session_id
    timer.client.processes.run(of, "true")
    timed("fs.write", lambda c: c.fs.write(of, "part0/module0/file0.py", "x = 1\n"))
    timed("fs.read", lambda c: c.fs.read(of, "part0/module0/file0.py"))
    timed("fs.stat", lambda c: c.fs.stat(of, "part0"))
    timed("fs.mkdir", lambda c: c.fs.mkdir(of, "build/new"))
    timed("fs.list", lambda c: c.fs.list(of, recursive=True), listing)
    timed("fs.download", lambda c: c.fs.download(of, ".", copy), copying)
    timed("fs.upload", lambda c: c.fs.upload(of, copy, "build/new"), copying)
    timed("fs.move", lambda c: c.fs.move(of, "build/new", "build/moved"))
    timed("fs.delete", lambda c: c.fs.delete(of, "build", recursive=True), removing)
    timer.shell(f"rm -rf {copy}", folder)
    timed("workspace.diff", lambda c: c.workspace.diff(of), status)
    timer.client.processes.run(of, "git -c user.name=A -c user.email=a@example.invalid commit -qam Edit")
    timed("workspace.commits", lambda c: c.workspace.commits(of), status)
    paths = timer.shell("git ls-files", folder).split()
    reading = timer.floor("git hash-object", "git ls-files | git hash-object --stdin-paths", folder)
    timed("workspace.originals", lambda c: c.workspace.originals(of, paths), reading)
    timed("sessions.stats", lambda c: c.session_stats(of))
    timed("sessions.stop", lambda c: c.stop_session(of), status)
    timed("sessions.delete", lambda c: c.delete_session(of))


def _processes(timer: Timer, timed: Timed, folder: Path) -> None:
    of = timer.client.create_session("none", sandbox=timer.sandbox).session_id
    timer.client.processes.run(of, "true")
    timed("processes.run", lambda c: c.processes.run(of, "seq 100000"))
    process = timed("processes.start", lambda c: c.processes.start(of, "head -n1; seq 100000; sleep 99", tty=True))
    timed("processes.resize", lambda _: process.resize(40, 100))
    timed("processes.input", lambda _: process.write("go\n"))
    timed("processes.list", lambda c: c.processes.list(of))
    timed("processes.kill", lambda _: process.kill())
    timed("processes.wait", lambda _: process.wait())
    timed("processes.logs", lambda _: process.output())
    timed("ports.forward", lambda c: c.ports.forward(of, 8000))
    timed("ports.list", lambda c: c.ports.list(of))
    timed("ports.close", lambda c: c.ports.close(of, 8000))
    timer.client.delete_session(of)


def _turns(timer: Timer, timed: Timed, folder: Path) -> None:
    asking = {"options": {"script": [[{"run": "sleep 99"}]]}, "policy": {"default": "ask"}, "sandbox": timer.sandbox}
    of = timer.client.create_session("mock", cwd=folder, **asking).session_id
    timed("sessions.postMessage", lambda c: c.post_message(of, "Go."))
    _until(timer, of, "agent.approval.requested")
    (approval,) = timed("approvals.list", lambda c: c.approvals.list(of))
    timed("approvals.respond", lambda c: c.approvals.respond(approval.approval_id, True))
    timed("sessions.interrupt", lambda c: c.interrupt_session(of))
    timed("sessions.get", lambda c: c.get_session(of))
    timed("sessions.list", lambda c: c.list_sessions())
    timed("events.list", lambda c: c.list_events(of))
    timed("overview.list", lambda c: c.overview.list())
    timed("overview.spend", lambda c: c.overview.spend(datetime.now(UTC) - timedelta(1), step=3600, periods=24))
    timed("daemon.info", lambda c: c.info(backends=False))
    timed("daemon.config", lambda c: c.config())
    timer.client.delete_session(of)


def _jobs(timer: Timer, timed: Timed, folder: Path) -> None:
    sandbox = {**timer.sandbox, "setup": "true", "setup_secrets": (secrets := {"TOKEN": "made-up-token"})}
    job = {"prompt": "Go.", "agent": "mock", "options": {"script": [[{"run": "sleep 99"}]]}, "sandbox": sandbox}
    of = timed("jobs.create", lambda c: c.jobs.create(cwd=folder, **job)).job_id
    next(timer.client.stream_job(of, types=["agent.tool.start"]))
    timed("jobs.setSecrets", lambda c: c.jobs.set_secrets(of, setup_secrets=secrets))
    timed("jobs.get", lambda c: c.jobs.get(of))
    timed("jobs.list", lambda c: c.jobs.list())
    timed("jobs.events", lambda c: c.jobs.events(of))
    timed("jobs.stop", lambda c: c.jobs.stop(of))
    timed("jobs.delete", lambda c: c.jobs.delete(of))


def _with_claude(timer: Timer, timed: Timed, folder: Path) -> None:
    """On bubblewrap, which finds claude on this machine."""
    with ScriptedModel([Reply(calls=[("mcp__pinfold__ask", {})]), Reply("Done.", times=None)]) as model:
        api = {"base_url": model.base_url("claude-code"), "api_key": "sk-made-up-0123456789"}
        settings = {"model_api": api, "client_tools": [{"name": "ask"}], "sandbox": {"backend": "bubblewrap"}}
        of = timer.client.create_session("claude-code", prompt="Go.", keep_alive=True, **settings).session_id
        asked = _until(timer, of, "agent.tool.start")
        timed("tools.respond", lambda c: c.tools.respond(of, asked.tool_call_id, "Yes."))
        _until(timer, of, "agent.turn.completed")
        timed("sessions.setModelApi", lambda c: c.set_model_api(of, api))
        timed("sessions.chat", lambda c: c.open_chat(of))
        timer.client.delete_session(of)


def _commands(timer: Timer, folder: Path) -> None:
    nothing, ready = timer.nothing, timer.client.create_session("mock", cwd=folder, sandbox=timer.sandbox).session_id
    timer.client.processes.run(ready, "true")
    (timer.top / "one.yaml").write_text(_PATTERN)
    commands = ["--help", "completion bash", "config show", "doctor", "pattern validate one.yaml"]
    commands += ["pattern compile one.yaml", "ps ID", "fs put ID new one.yaml", "fs rm ID new", "cp one.yaml ID:new"]
    for words in [*commands, "exec ID true", "interrupt ID", "diff ID", "stop ID"]:
        timer.command(words, nothing, *words.replace("ID", ready).split())
    job = timer.command(
        "run --detach", nothing, "run", "Go.", "--agent=mock", "--detach", *timer.sandbox_flags, folder=folder
    )
    timer.command("wait", nothing, "wait", job.strip())


def _without_a_python_call(timer: Timer) -> None:
    def timed(method: str, **params: object) -> Any:
        return timer.call(f"`{method}`", timer.nothing, lambda: timer.wire.call(method, **params))

    timed("rpc.discover")
    timed("daemon.status")
    timed("daemon.gc", dryRun=True)
    timed("events.unsubscribe", subscriptionId=timed("events.subscribe")["subscriptionId"])
    timed("daemon.stop")


def _until(timer: Timer, session_id: str, event_type: str) -> Any:
    return next(timer.client.stream_events(session_id, types=[event_type]))
