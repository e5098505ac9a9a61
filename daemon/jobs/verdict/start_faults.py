"""Recognises a check that no patch could make start."""

import re

from pinfold.common.check_command import SHELL_NAME, CheckRun
from pinfold.contract.errors import Problem

_SHELL_COMPLAINT = re.compile(rf"{SHELL_NAME}: (?:(?:line )?\d+: )?(?:exec: )?(?P<program>.+): (?P<why>[^:\n]+)$", re.M)
_LAUNCHER_COMPLAINT = re.compile(
    r"(\S*/)?(env:|timeout: failed to run command) .+: (No such file or directory|Permission denied)"
    r"|\S*python[\d.]*: No module named (pytest|tox|nox|mypy|ruff|coverage)"
)


def start_fault(outcome: CheckRun, prompt: str, tops: tuple[str, ...]) -> str | Problem | None:
    """Cause and cure, if the check's own program could not be run."""
    lead = "the check cannot start, so no agent was started"
    if outcome.exit_code and _LAUNCHER_COMPLAINT.fullmatch(outcome.output.strip()):
        return Problem(f"{lead}: {outcome.output.strip()}", "sandbox.setup")
    complaints = list(_SHELL_COMPLAINT.finditer(outcome.output))
    if outcome.exit_code not in (126, 127) or not complaints:
        return None
    program, why = complaints[-1].groups()
    if outcome.exit_code == 126:
        return f"{lead}: {program}: {why}; make it executable, or name its interpreter"
    if "/" not in program or (program.startswith("/") and not any(program.startswith(f"{top}/") for top in tops)):
        return Problem(f"{lead}: {program}: {why} in the sandbox", "sandbox.setup")
    if program.rpartition("/")[2] in prompt:
        return None
    return f"{lead}: {program}: {why}; correct it, or name it in the prompt if the agent is to write it"
