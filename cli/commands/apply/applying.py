"""The work of `pinfold apply`. It runs in the main thread, where a signal can take a half-done apply back."""

from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from pinfold.cli import exits
from pinfold.cli.commands.sessions.lookup import find, list_turns, session_of
from pinfold.cli.render import output
from pinfold.client.apply import PatchConflict
from pinfold.client.apply.branch import BranchOptions
from pinfold.client.apply.deliver import Delivery, default_message, deliver
from pinfold.client.apply.undo import undo
from pinfold.client.apply.work import Work
from pinfold.client.client import Client
from pinfold.client.jobs.choosing import choose_patch
from pinfold.client.jobs.result import job_of
from pinfold.client.left_out import left_out_lines
from pinfold.client.paths import host_path
from pinfold.client.sync import run_blocking
from pinfold.client.wording import count, describe_saved
from pinfold.contract.errors import Conflict, InvalidParams, PinfoldError

_NEED_A_BRANCH = {"squash": "squash", "message": "message", "source": "from", "commit_untracked": "commit-untracked"}
_SUCCESS: dict[str, object] = {"conflicts": [], "error": None, "errorType": None}


def run(args: Namespace) -> int:
    _check_usage(args)
    about: dict[str, object] = {}
    try:
        if args.undo:
            _undo_last(args)
        else:
            _apply_session(args, about)
    except Conflict as error:
        output.say(f"pinfold: {error}")
        if args.json:
            output.print_json({**about, **failure_json(error)})
        return exits.of_late_error(error.type, has_patch=True)
    return exits.DONE


def failure_json(error: PinfoldError) -> dict[str, object]:
    found = error.conflicts if isinstance(error, PatchConflict) else {}
    conflicts = [{"path": path, "reason": reason} for path, reason in found.items()]
    return {"status": "failed", "conflicts": conflicts, "error": str(error), "errorType": error.type}


def _check_usage(args: Namespace) -> None:
    if args.folder == "":  # An unset shell variable gives an empty value.
        raise InvalidParams("-C is empty; name a folder, or leave it out")
    if args.undo and (args.session is not None or args.branch is not None):
        raise InvalidParams("--undo takes back a folder's last apply; give no session or branch, and -C for the folder")
    if not args.undo and args.session is None:
        raise InvalidParams("no session; give its id, or --undo")
    for name, flag in _NEED_A_BRANCH.items():
        value = getattr(args, name)
        if value and args.branch is None:
            raise InvalidParams(f"--{flag} is for commits; add --branch NAME")
        if isinstance(value, str) and not value.strip():
            raise InvalidParams(f"--{flag} is empty; give a value, or leave it out")


def _apply_session(args: Namespace, about: dict[str, object]) -> None:
    """`about` gets what a failure's JSON can still say."""
    client = Client(start_daemon=True)
    try:
        folder, work, branch = run_blocking(lambda: _fetch(client, args))
        about["sessionId"] = work.session_id
        done = deliver(folder, work, branch)
    finally:
        with suppress(PinfoldError):
            run_blocking(client.aclose)
    left_out = [] if args.source else work.diff.left_out
    for line in (*(f"pinfold: warning: {each}" for each in done.warnings), *left_out_lines(work.session_id, left_out)):
        output.say(line)
    result = {
        **about,
        "status": done.status,
        "folder": str(folder),
        "branch": args.branch if done.commit else None,
        "commit": done.commit,
        "files": [] if args.source else [file.to_wire() for file in work.diff.files],
        "leftOut": [each.to_wire() for each in left_out],
        "saved": done.saved,
        "savedIn": done.saved_in,
        "warnings": done.warnings,
    }
    output.print_result(args.json, result | _SUCCESS, _describe(done, folder, len(work.diff.files), args.branch))


def _undo_last(args: Namespace) -> None:
    done = undo(host_path("-C", args.folder or "."))
    lines = [f"Took back the changes to {count(len(done.paths), 'file')} in {done.folder}."] if done.paths else []
    if done.saved_in:
        lines.append(f"What the apply had written is saved in {done.saved_in}.")
    if done.kept_as:
        lines.append(f"Took the commits off the branch {done.branch}; {done.kept_as} still has them.")
    result = {
        "sessionId": None,
        "status": "undone",
        "folder": str(done.folder),
        "branch": done.branch,
        "files": [{"path": path} for path in done.paths],
        "savedIn": done.saved_in and str(done.saved_in),
    }
    output.print_result(args.json, result | _SUCCESS, "\n".join(lines) or "The last apply was already taken back.")


def _describe(done: Delivery, folder: Path, files: int, branch: str | None) -> str:
    if done.status == "empty":
        return "The session changed no file; there is nothing to apply."
    if done.status == "already_applied":
        place = "the start commit, so no branch was made" if branch else folder
        return f"The patch is already applied in {place}; nothing was changed."
    lines = [f"Added {count(done.commits, 'commit')} to the branch {branch}."] if done.commit else []
    if done.is_in_folder:
        lines.append(f"Applied changes to {count(files, 'file')} in {folder}.")
    if done.saved:
        lines.append("S" + describe_saved(done.saved, done.saved_in)[1:] + ".")
    return "\n".join(lines)


async def _fetch(client: Client, args: Namespace) -> tuple[Path, Work, BranchOptions | None]:
    session_id = await session_of(client, named := await find(client, args.session))
    session = await client.get_session(session_id)
    if not (folder := args.folder or session.cwd):
        raise InvalidParams("the session was started on no folder; name one with -C")
    job = named.job or await job_of(client, session)
    chosen = await choose_patch(client, session, job)
    if chosen.objection and not (args.force or args.source):
        raise Conflict(f"{chosen.objection}; `pinfold show {session_id}` says more, and --force applies it anyway")
    if chosen.warning:
        output.say(f"pinfold: warning: {chosen.warning}")
    work, branch = Work(client, run_blocking, session_id, chosen.diff, chosen.turn_id), None
    if args.branch is not None:
        prompt = job.result.prompt if job and job.result else job.task if job else None
        if prompt is None and not args.message:
            prompt = next((turn.text for turn in await list_turns(client, session_id)), "")
        message = args.message or default_message(prompt or "", session_id)
        branch = BranchOptions(args.branch, message, args.squash, args.commit_untracked, args.source)
    return host_path("-C", folder), work, branch
