"""Parameters and results of `processes.*`."""

import signal
from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, Field

from pinfold.contract.model import OsText, Result, TimeLimit
from pinfold.contract.sessions import SessionParams


def signal_number(name: str | int) -> int:
    try:
        if isinstance(name, int) or name.isdigit():
            return signal.Signals(int(name))
        return signal.Signals["SIG" + name.upper().removeprefix("SIG")]
    except (KeyError, ValueError):
        raise ValueError("is not a signal; use a name such as TERM, KILL or INT") from None


def _check_signal(name: str | int) -> str | int:
    signal_number(name)
    return name


def _check_command(command: str | list[str]) -> str | list[str]:
    if not command:
        raise ValueError("is empty; give a list of arguments or a shell string")
    if "\0" in "".join(command):
        raise ValueError("must not contain a NUL character")
    return command


class Process(Result):
    """A process in a sandbox. Pids are the sandbox's own."""

    pid: int
    ppid: int
    command: list[str]
    state: str
    """`running`, `sleeping`, `stopped` or `zombie`."""
    rss_bytes: int
    cpu_seconds: float
    started_at: datetime


class ProcessList(Result):
    processes: list[Process]


class KillParams(SessionParams):
    pid: int = Field(ge=1, lt=2**31)
    signal: Annotated[OsText | int, AfterValidator(_check_signal)] = "TERM"
    tree: bool = True
    """Also its descendants."""
    started_at: datetime | None = Field(default=None, strict=False)
    """As listed; guards against a reused pid."""


class Killed(Result):
    killed: list[int]


class RunParams(SessionParams):
    command: Annotated[str | list[str], AfterValidator(_check_command)]
    """Arguments, or a string for `/bin/sh -c`. Runs in `/workspace`."""
    stdin: str | None = None
    timeout: TimeLimit | None = Field(default=None, alias="timeoutMs")


class RunResult(Result):
    exit_code: int | None
    """128 + n after signal n; null after a timeout."""
    stdout: str
    stderr: str
    timed_out: bool
    truncated: bool
    """A stream passed `limits.outputBytes`, and its middle was left out."""
