"""What the console's forms do. Each takes JSON, and answers with a line to `say` or an address to `go` to."""

import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import anyio.from_thread
import anyio.to_thread
from aiohttp import web

from pinfold.client.apply.branch import BranchOptions
from pinfold.client.apply.deliver import Delivery, default_message, deliver
from pinfold.client.apply.work import Work
from pinfold.client.jobs.choosing import choose_patch
from pinfold.client.jobs.job import Job, own_keys
from pinfold.client.jobs.result import job_of
from pinfold.client.left_out import left_out_lines
from pinfold.client.wording import count, describe_saved
from pinfold.contract.errors import Conflict, InvalidParams, SessionEnded
from pinfold.contract.jobs import OWN_LABELS
from pinfold.contract.model import Params
from pinfold.contract.sessions import Prompt
from pinfold.ui.context import CONSOLE, Console, JobForm
from pinfold.ui.work import FOLLOWS, FORKED_FROM, path_of
from pinfold.ui.work_view import digest_of

routes = web.RouteTableDef()
Answer = dict[str, object]
F = TypeVar("F", bound=Params)
Action = Callable[[Console, str, F], Awaitable[Answer]]


def _action(path: str, fields: type[F]) -> Callable[[Action[F]], None]:
    """The action gets the `id` in its path."""

    def register(act: Action[F]) -> None:
        @routes.post(path)
        async def handle(request: web.Request) -> web.Response:
            try:
                given = await request.json()
            except ValueError:
                raise InvalidParams("the request is not JSON") from None
            console = request.app[CONSOLE]
            answer = await act(console, request.match_info.get("id", ""), fields.from_wire(given))
            console.link.note_change()
            return web.json_response(answer)

    return register


class _Nothing(Params):
    pass


class _Start(Params):
    prompt: Prompt
    folder: str
    agents: list[str] = []
    check: str = ""
    protect: str = ""
    hosts: str = ""
    attempts: str = ""
    budget: str = ""
    model: str = ""
    ask: bool = False


class _Respond(Params):
    answer: str
    reason: str = ""


class _Send(Params):
    text: Prompt
    about: str = ""
    """The line of the patch that it comments on."""


class _Fork(Params):
    text: str = ""
    session: str = ""
    """With `turn`, if the turn is one of an earlier session of the attempt."""
    turn: str = ""


class _Apply(Params):
    to: str
    branch: str = ""
    force: bool = False
    seen: str = ""
    """The digest of the patch that the page shows."""


@_action("/daemon/start", _Nothing)
async def start_daemon(console: Console, _id: str, _: _Nothing) -> Answer:
    await console.link.start_daemon()
    return {}


@_action("/jobs", _Start)
async def start_job(console: Console, _id: str, form: _Start) -> Answer:
    if not os.path.isdir(os.path.expanduser(form.folder)):
        raise InvalidParams(f"there is no folder at {form.folder!r}; name the one to work on")
    given = JobForm(
        prompt=form.prompt,
        folder=form.folder,
        agents=form.agents,
        check=form.check.strip(),
        protect=[each.strip() for each in form.protect.split(",") if each.strip()],
        allow_hosts=form.hosts.replace(",", " ").split(),
        attempts=form.attempts.strip(),
        budget=form.budget.strip().removeprefix("$"),
        model=form.model.strip(),
        ask=form.ask,
    )
    job = await anyio.to_thread.run_sync(console.read_job, given)
    return {"go": console.root + path_of(await console.link.start_job(job))}


@_action("/jobs/{id}/stop", _Nothing)
async def stop_job(console: Console, job_id: str, _: _Nothing) -> Answer:
    await console.link.client.jobs.stop(job_id)
    return {"say": "Stopped. Its changes are kept."}


@_action("/jobs/{id}/secrets", _Nothing)
async def offer_secrets(console: Console, job_id: str, _: _Nothing) -> Answer:
    jobs = console.link.client.jobs
    await console.link.offer_secrets(await jobs.get(job_id))
    if (await jobs.get(job_id)).needs_secrets:
        raise Conflict(
            f"the console lacks what this job needs; run `pinfold wait {job_id}` in a shell that has its key"
        )
    return {"say": "The job has its key again."}


@_action("/approvals/{id}", _Respond)
async def respond(console: Console, approval_id: str, form: _Respond) -> Answer:
    allow = form.answer == "allow"
    await console.link.client.approvals.respond(approval_id, allow, reason=None if allow else form.reason or None)
    return {}


@_action("/sessions/{id}/stop", _Nothing)
async def stop_session(console: Console, session_id: str, _: _Nothing) -> Answer:
    await console.link.client.stop_session(session_id)
    return {"say": "Stopped. Its changes are kept."}


@_action("/sessions/{id}/interrupt", _Nothing)
async def interrupt(console: Console, session_id: str, _: _Nothing) -> Answer:
    await console.link.client.interrupt_session(session_id)
    return {"say": "Interrupted."}


@_action("/sessions/{id}/send", _Send)
async def send(console: Console, session_id: str, form: _Send) -> Answer:
    """A live session takes the message. One that has ended is carried on by a new job, which is checked as before."""
    client, text = console.link.client, f"{form.text}\n\n{form.about}" if form.about else form.text
    session = await client.get_session(session_id)
    try:
        await client.post_message(session_id, text)
    except SessionEnded:
        if (job := await job_of(client, session)) and job.state != "ended":
            raise Conflict("this attempt is over, and its job is not; send it once the job has ended") from None
        dropped = (*OWN_LABELS, FORKED_FROM)
        labels = {name: value for name, value in session.labels.items() if name not in dropped} | {FOLLOWS: session_id}
        started = await console.link.start_job(Job(prompt=text, resume=session_id, labels=labels))
        return {"go": console.root + path_of(started)}
    if session.state == "idle":
        return {"say": "Sent."} if form.about else {}
    return {"say": "Queued. The agent gets it after this turn."}


@_action("/sessions/{id}/fork", _Fork)
async def fork(console: Console, session_id: str, form: _Fork) -> Answer:
    client = console.link.client
    origin = await client.get_session(form.session or session_id)
    has_agent = origin.kind != "none"
    forked = await client.create_session(
        origin.kind,
        prompt=form.text if form.text.strip() else None,
        keep_alive=True,
        resume_session_id=origin.session_id if has_agent else None,
        from_session_id=None if has_agent else origin.session_id,
        at_turn_id=form.turn or None,
        labels={FORKED_FROM: origin.session_id},
        model_api=(await own_keys(client, [origin.kind]))[origin.kind],
    )
    return {"go": console.root + path_of(forked)}


@_action("/sessions/{id}/apply", _Apply)
async def apply(console: Console, session_id: str, form: _Apply) -> Answer:
    client = console.link.client
    session = await client.get_session(session_id)
    if session.cwd is None:
        raise InvalidParams("the session was started on no folder; download its patch")
    if form.to == "branch" and not form.branch.strip():
        raise InvalidParams("name the branch")
    job = await job_of(client, session)
    chosen = await choose_patch(client, session, job)
    if form.seen not in ("", digest_of(chosen.diff.patch)):
        raise Conflict("the patch has changed since this page showed it; read it again, then apply")
    if chosen.objection and not form.force:
        return {"objection": chosen.objection}
    prompt = job.result.prompt if job and job.result else (job or session).task or ""
    branch = BranchOptions(form.branch.strip(), default_message(prompt, session_id)) if form.to == "branch" else None
    work = Work(client, anyio.from_thread.run, session_id, chosen.diff, chosen.turn_id)
    done = await anyio.to_thread.run_sync(deliver, Path(session.cwd), work, branch)
    warnings = [*filter(None, [chosen.warning]), *done.warnings, *left_out_lines(session_id, chosen.diff.left_out)]
    warnings += [describe_saved(done.saved, done.saved_in)] if done.saved else []
    return {"say": _describe(done, len(chosen.diff.files), session.cwd, form.branch.strip()), "warnings": warnings}


def _describe(done: Delivery, files: int, folder: str, branch: str) -> str:
    if done.status != "applied":
        return "There is nothing to apply." if done.status == "empty" else "The patch is already applied."
    if done.commit:
        return f"Added {count(done.commits, 'commit')} to the branch {branch}."
    return f"Applied changes to {count(files, 'file')} in {folder}."
