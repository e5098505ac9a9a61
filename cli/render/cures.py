"""Errors in the command line's terms: where a cure is a setting or a method, the flag or the command for it."""

import shlex

from pinfold.contract.errors import MethodNotFound, PinfoldError, Problem

_MESSAGES = {
    "approvals.list": "{cause}; `pinfold approve` shows the open ones",
    "budget.timeoutMs": "{cause}; raise --timeout",
    "budget.usd": "{cause}; raise --budget-usd",
    "events.list": "{cause}; `pinfold show` lists them",
    "fromSessionId": "{cause}; `pinfold fork` gives a new session that can do that",
    "fs.list": "{cause}; `pinfold fs ls` shows what is there",
    "fs.read": "{cause}; `pinfold fs cat` reads a file",
    "jobs.list": "{cause}; `pinfold ls -a --jobs` shows those that exist",
    "model": "{cause}; say whose it is, as in --model codex=MODEL",
    "processes.list": "{cause}; `pinfold ps` shows those that it has",
    "recursive": "{cause}; add -r to delete it all",
    "sandbox.allowHosts": "{cause}; to allow it, add {flags}",
    "sandbox.setup": (
        "{cause}; correct it, install it with --setup, or use an --image that has it. `pinfold check` says more"
    ),
    "sandbox.setupAllowHosts": "{cause}; to allow it for the set-up, add {flags}",
    "sessions.list": "{cause}; `pinfold ls -a` shows those that exist",
    "sessions.stop": "{cause}; end it with `pinfold stop`",
    "workspace.include": "{cause}\nto bring such a file, add {flags}",
}
_LIST_FLAGS = {
    "sandbox.allowHosts": "--allow-host",
    "sandbox.setupAllowHosts": "--setup-allow-host",
    "workspace.include": "--include",
}


def flags_for(problem: Problem | None) -> str | None:
    """The flags that add a problem's values, ready to paste into a shell."""
    if problem is None or problem.cure not in _LIST_FLAGS:
        return None
    return " ".join(f"{_LIST_FLAGS[problem.cure]} {shlex.quote(value)}" for value in problem.values)


def explain(message: str | None, problem: Problem | None) -> str:
    """The message stands where the command line has no flag or command for the cure."""
    if problem is None or problem.cure not in _MESSAGES:
        return message or ""
    return _MESSAGES[problem.cure].format(cause=problem.cause, flags=flags_for(problem))


def explain_error(error: PinfoldError) -> str:
    if isinstance(error, MethodNotFound):
        return "the daemon is older than this command; `pinfold daemon stop` ends it, and keeps its sessions running"
    return explain(str(error), error.problem)
