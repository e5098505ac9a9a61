"""The fields that each command's `--json` prints for good. The tests' runners hold every such output to them.

Of a protocol's result, which has its own snapshot, one field is named. A path passes through lists and nulls.
"""

import json

_ANSWER = "agent step status result error confidence durationMs usage sessionId"
_FINDING = "file path message code line"


def _within(parents, fields):
    return " ".join(f"{parent}.{field}" for parent in parents.split() for field in fields.split())


# A command, with the flag that changes its fields if any. Where there is a `|`, it prints the one or the other.
FIELDS = {
    "run": "sessionId",
    "wait": "jobId sessionId",
    "check": "command backend exitCode output causes.kind causes.message causes.flags error errorType",
    "apply": "sessionId status folder branch files.path conflicts.path conflicts.reason error errorType",
    "pattern validate": f"valid {_within('errors warnings', _FINDING)}",
    "pattern compile": "name",
    "pattern run": f"ok reason error output confidence durationMs usage {_within('winner answers', _ANSWER)}",
    "ls": "sessions.sessionId sessions.verdict",
    "ls --jobs": "jobs.jobId",
    "show": f"sessionId {_within('turns', 'turnId text finishReason response error')}",
    "logs": "type",
    "send": "sessionId turnId",
    "send --wait": "type",
    "interrupt": "sessionId",
    "approve": "approvals.approvalId | approvalId allow",
    "fork": "sessionId",
    "fork --wait": "type",
    "ps": "processes.pid",
    "kill": "killed",
    "exec": "exitCode",
    "exec -d": "processId",
    "cp": "files",
    "port": "ports.hostPort | hostPort | ",
    "fs ls": "entries.path",
    "fs cat": "content encoding size",
    "fs put": "bytesWritten",
    "fs rm": "",
    "diff": "files.path content encoding",
    "diff --stat": "files.path",
    "report": "sessionId format content",
    "report -o": "sessionId format path",
    "stop": "stopped failed.session failed.error failed.errorType error errorType",
    "rm": "removed failed.session failed.error failed.errorType error errorType",
    "status": "version",
    "doctor": "ok checks.area checks.name checks.status checks.detail error errorType",
    "doctor --containment": "ok checks.backend checks.name checks.status checks.detail error errorType",
    "config show": "settings",
    "gc": "deleted",
}


def assert_printed(args, returncode, stdout):
    """After `exec SESSION`, a `--json` is not ours."""
    words = [str(each) for each in args]
    if "--json" not in words or not stdout or (words[0] == "exec" and words[1] != "--json"):
        return
    fitting = [name for name in FIELDS if name.split()[0] == words[0] and set(name.split()) <= set(words)]
    forms = FIELDS[max(fitting, key=len)].split("|")
    printed = json.loads(stdout.splitlines()[0])
    if returncode and printed.keys() == {"error", "errorType"}:
        return
    if returncode and words[0] == "apply":
        forms = ["status conflicts.path conflicts.reason error errorType"]
    lost = min(([path for path in form.split() if not _has(printed, path.split("."))] for form in forms), key=len)
    assert not lost, f"`{words[0]} --json` no longer prints {lost}, which would break users; see docs/versions.md"


def _has(value, path):
    if isinstance(value, list):
        return all(_has(each, path) for each in value)
    return not path or value is None or (path[0] in value and _has(value[path[0]], path[1:]))
