"""Recognises a check that no patch could make start. All calls block."""

import os
import posixpath
import re

from pinfold.common.check_command import SHELL_NAME
from pinfold.common.globs import Globs
from pinfold.contract.errors import Problem
from pinfold.contract.layout import WORKSPACE
from pinfold.daemon.jobs.verdict.launch import follow
from pinfold.daemon.jobs.verdict.running import Run
from pinfold.daemon.jobs.verdict.summaries import plain
from pinfold.daemon.jobs.verdict.task import Task
from pinfold.daemon.jobs.verdict.tree import Tree, text_of
from pinfold.gitformat.ignore import Layer, Rules, is_ignored

_LEAD = "the check cannot start, so no agent was started"
_SHELL_COMPLAINT = re.compile(rf"{SHELL_NAME}: (?:(?:line )?\d+: )?(?:exec: )?(?P<program>.+): (?P<why>[^:\n]+)$", re.M)
_LAUNCHER_COMPLAINT = re.compile(
    r"(\S*/)?(env:|timeout: failed to run command) .+: (No such file or directory|Permission denied)"
    r"|\S*python[\d.]*: No module named (pytest|tox|nox|mypy|ruff|coverage)"
)
_MISSING_TOOL = re.compile(
    r"^(?:\S+: (?:(?:line )?\d+: )?(?:\S*/)?(?P<program>[\w.-]+): (?:(?:command )?not found|No such file or directory)"
    r"|\S*python[\d.]*: No module named (?P<module>\w+))$",
    re.M,
)
_MISSING_FILE = re.compile(
    r"(?:\S+: (?:(?:line )?\d+: )?(?:\.: |cd: )?"
    r"(?:can't|cannot) (?:open(?: file)?|cd to) '?(?P<path>[^':\n]+)'?(?:: .*)?"
    r"|\S+: (?:line \d+: )?(?:cd: )?(?P<other>[^:\n]+): No such file or directory)"
)


def start_fault(task: Task, run: Run, start: Tree) -> str | Problem | None:
    """Cause and cure, if the check's own program or its test runner could not be run."""
    output = plain(run.output).strip()
    if not run.exit_code:
        return None
    if _LAUNCHER_COMPLAINT.fullmatch(output):
        return Problem(f"{_LEAD}: {output}", "sandbox.setup")
    if run.exit_code in (126, 127) and (complaints := list(_SHELL_COMPLAINT.finditer(output))):
        return _program_fault(task, start, run.exit_code, *complaints[-1].groups())
    if (found := _MISSING_FILE.fullmatch(output)) and (path := found["path"] or found["other"]):
        is_named = posixpath.basename(path) in task.command and _is_first(task.command, path)
        if is_named and (why := _out_of_reach(task, start, path)):
            return f"{_LEAD}: {output}; {why}"
    if not run.tallies and not task.may_change:  # a patch may not take the runner out of a Makefile or a script
        launch = follow(task.command, start)
        tools = {
            posixpath.basename(line.split()[0]) for line in (*launch.runners, *(each for _, each in launch.linters))
        }
        for found in _MISSING_TOOL.finditer(output):
            if (found["program"] or found["module"]) in tools - {"mvnw", "gradlew"}:
                return Problem(f"{_LEAD}: {found[0]}", "sandbox.setup")
    return None


def _program_fault(task: Task, start: Tree, exit_code: int, program: str, why: str) -> str | Problem | None:
    if exit_code == 126:
        return f"{_LEAD}: {program}: {why}; make it executable, or name its interpreter"
    if "/" not in program or _within(task, program) is None:
        return Problem(f"{_LEAD}: {program}: {why} in the sandbox", "sandbox.setup")
    is_installed = re.search(r"(?:venv|node_modules)/", program)
    if (is_installed or _is_first(task.command, program)) and (reach := _out_of_reach(task, start, program)):
        return Problem(f"{_LEAD}: {program}: {why}, and {reach}", "sandbox.setup")
    if re.search(rf"(?<![\w-]){re.escape(posixpath.basename(program))}(?![\w-])", task.prompt):
        return None
    return f"{_LEAD}: {program}: {why}; correct it, or name it in the prompt if the agent is to write it"


def _is_first(command: str, path: str) -> bool:
    """Whether no earlier command could make that file, as `make` does for `./build/app`."""
    return not re.search(r"[;&\n]", command.partition(posixpath.basename(path))[0])


def _out_of_reach(task: Task, start: Tree, name: str) -> str | None:
    """Why no patch can hold that file."""
    if (path := _within(task, name)) is None:
        return "it is outside the workspace"
    if Globs(task.protect, task.cwd).matches(path):
        return "it is protected"
    layers, names = [], os.fsencode(path).split(b"/")
    for depth in range(len(names)):
        folder = b"".join(each + b"/" for each in names[:depth])
        rules = text_of(start, os.fsdecode(folder + b".gitignore")).encode(errors="surrogateescape")
        layers.append(Layer(Rules(rules), len(folder)))
        if is_ignored(layers, folder + names[depth], is_folder=depth < len(names) - 1):
            return "git ignores it, so no patch can add it"
    return None


def _within(task: Task, path: str) -> str | None:
    """Relative to the workspace, which the sandbox also shows at the folder's own path."""
    tops = [WORKSPACE, *((os.path.normpath(task.cwd), os.path.realpath(task.cwd)) if task.cwd else ())]
    whole = posixpath.normpath(posixpath.join(WORKSPACE, path))
    return next((whole.removeprefix(f"{top}/") for top in tops if whole.startswith(f"{top}/")), None)
