"""Parameters and results of `processes.*`."""

import signal
from datetime import datetime
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from pinfold.contract.files import Encoding, Size, decode_content
from pinfold.contract.model import OsText, Params, Result, TimeLimit
from pinfold.contract.sessions import SessionParams, Tag
from pinfold.contract.settings import Environment

Cells = Annotated[int, Field(ge=1, le=10_000)]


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


class StartedProcess(Result):
    """A process that `processes.start` has started."""

    process_id: str
    name: str | None
    pid: int | None
    """Null if the program could not be run."""
    command: list[str]
    """Cut short if it is long."""
    tty: bool
    started_at: datetime
    exit_code: int | None
    """Null while it runs; 128 + n after signal n; 127 or 126 if the program is missing or not executable."""
    timed_out: bool
    """It was killed after its `timeoutMs`."""
    output_bytes: int
    """All that it has written. At this offset `processes.logs` gives only what is new."""
    followed: bool
    """A client is waiting for its output."""
    modes: dict[str, bool] = {}
    """The private modes that it has set or reset on its terminal, by number: for a viewer that lacks the start."""


class ProcessList(Result):
    processes: list[Process]
    started: list[StartedProcess] = []
    """Oldest first, with those that have ended and are still remembered."""


class KillParams(SessionParams):
    pid: int | None = Field(default=None, ge=1, lt=2**31)
    process_id: Tag | None = None
    """In place of `pid`. With `tree` it also reaches what an ended process has left running."""
    signal: Annotated[OsText | int, AfterValidator(_check_signal)] = "TERM"
    tree: bool = True
    """Also its descendants."""
    started_at: datetime | None = Field(default=None, strict=False)
    """As listed; guards against a reused pid."""

    @model_validator(mode="after")
    def _check_one_target(self) -> Self:
        if self.pid is None and self.process_id is None:
            raise ValueError("'pid' is required, or else 'processId'")
        if self.pid is not None and self.process_id is not None:
            raise ValueError("give 'pid' or 'processId', not both")
        return self


class Killed(Result):
    killed: list[int]


class CommandParams(SessionParams):
    command: Annotated[str | list[str], AfterValidator(_check_command)]
    """Arguments, or a string for `/bin/sh -c`."""
    cwd: OsText | None = None
    """Any folder of the sandbox. The default is the workspace, where a relative path starts too."""
    env: Environment | None = None
    """Added to the sandbox's variables."""
    timeout: TimeLimit | None = Field(default=None, alias="timeoutMs")
    """After this it is killed, with all that it has started."""


class RunParams(CommandParams):
    stdin: str | None = None


class RunResult(Result):
    exit_code: int | None
    """128 + n after signal n; null after a timeout."""
    stdout: str
    stderr: str
    timed_out: bool
    truncated: bool
    """A stream passed `limits.outputBytes`, and its middle was left out."""


class WindowSize(Params):
    rows: Cells = 24
    cols: Cells = 80


class StartParams(CommandParams):
    tty: bool | WindowSize = False
    """Gives it a terminal, of that size. `TERM` is `xterm-256color` unless `env` says otherwise."""
    name: Tag | None = None
    """Any text by which to find it in `processes.list`."""
    reader_timeout: TimeLimit | None = Field(default=None, alias="readerTimeoutMs")
    """How long it waits for a reader that has fallen behind. By default it never waits, and old output is dropped."""
    idempotency_key: Tag | None = None


class StartedParams(SessionParams):
    process_id: Tag


class LogsParams(StartedParams):
    offset: Size = 0
    """Counts the bytes of both streams, from the start."""
    follow: bool = False
    """Waits until there is output at that offset, or the process has ended."""
    encoding: Encoding | None = None
    """`base64` forces it. Otherwise `utf8`, for each chunk that is valid."""


class OutputChunk(Result):
    """Exact bytes of one stream."""

    stream: str
    """`stdout` or `stderr`. A terminal has only `stdout`."""
    content: str
    encoding: str

    @property
    def data(self) -> bytes:
        return decode_content(self.content, self.encoding)


class Logs(Result):
    chunks: list[OutputChunk]
    """Together at most `limits.logReadBytes`."""
    dropped: int
    """The bytes between `offset` and the first chunk. Only the last `limits.logBytes` are kept."""
    next_offset: int
    eof: bool
    """The process has ended, and this is the last of its output."""


class InputParams(StartedParams):
    content: str = ""
    """At most `limits.chunkBytes`."""
    encoding: Encoding = "utf8"
    eof: bool = False
    """Then closes its stdin, or types Ctrl-D on its terminal."""
    idempotency_key: Tag | None = None


class ResizeParams(StartedParams):
    rows: Cells
    cols: Cells


class WaitParams(StartedParams):
    timeout: TimeLimit | None = Field(default=None, alias="timeoutMs")
    """Answers after this long, though it still runs."""
    kill_on_hangup: bool = False
    """It is killed a second after you hang up on this call. A restart of the daemon does not count."""
