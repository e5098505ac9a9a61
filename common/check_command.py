"""A check as a command, the same for a job and for `pinfold check`."""

from dataclasses import dataclass

from pinfold.common.shell.strict import strict_script
from pinfold.contract.errors import SandboxUnavailable
from pinfold.contract.events import SessionEndedEvent

OUTPUT_CHARS = 32_000
OWN_FAULTS = ("failed", "oom", "disk")  # endings that what runs in a sandbox may have caused
SHELL_NAME = "pinfold-check"  # tells our shell's complaints from those of the scripts that it runs


@dataclass(frozen=True)
class CheckRun:
    exit_code: int | None
    """None if the command did not run to its end."""
    output: str
    """Its stdout and stderr, in the order in which they came."""


def as_typed(command: str) -> str:
    """Without what an editor on Windows adds to a file, which a shell would take for part of a word."""
    return command.removeprefix("\ufeff").replace("\r\n", "\n").strip()


def arguments_for(command: str) -> list[str]:
    return ["/bin/sh", "-c", strict_script(command), SHELL_NAME]


def blame_patch(ended: SessionEndedEvent) -> None:
    """Raises unless the files that were checked may be what ended the sandbox."""
    if ended.reason not in (*OWN_FAULTS, "timeout"):
        raise SandboxUnavailable(f"the check's sandbox ended ({ended.reason}): {ended.error or 'run it again'}")
