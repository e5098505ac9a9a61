"""The commands, one folder a subject.

A command has three parts:

- a member of `Command`;
- a parser in its folder's `flags.py`, which sets `run` to that member. `--help` and Tab import every `flags.py`, so
  those import nothing heavy;
- a function from the parsed arguments to an exit code. `cli/dispatch.py` imports it when the command runs, and mypy
  reports a member that has none.
"""

import argparse
from enum import Enum, auto

TYPE_CHECKING = False  # Importing `typing` would slow down `--help`.
if TYPE_CHECKING:
    Subparsers = argparse._SubParsersAction[argparse.ArgumentParser]
else:
    Subparsers = argparse._SubParsersAction  # The class takes no type argument at run time.


class Command(Enum):
    """Each command that can be run."""

    RUN = auto()
    WAIT = auto()
    CHECK = auto()
    INIT = auto()
    TRUST = auto()
    APPLY = auto()
    UI = auto()
    ACP = auto()
    MCP = auto()
    PATTERN_VALIDATE = auto()
    PATTERN_COMPILE = auto()
    PATTERN_RUN = auto()
    LS = auto()
    SHOW = auto()
    LOGS = auto()
    SEND = auto()
    INTERRUPT = auto()
    APPROVE = auto()
    FORK = auto()
    PS = auto()
    KILL = auto()
    CHAT = auto()
    SHELL = auto()
    EXEC = auto()
    ATTACH = auto()
    CP = auto()
    PORT = auto()
    FS_LS = auto()
    FS_CAT = auto()
    FS_PUT = auto()
    FS_RM = auto()
    DIFF = auto()
    REPORT = auto()
    STOP = auto()
    RM = auto()
    STATUS = auto()
    DOCTOR = auto()
    DAEMON = auto()
    DAEMON_STOP = auto()
    CONFIG_SHOW = auto()
    GC = auto()
    SERVICE_INSTALL = auto()
    IMAGE_BUILD = auto()
    COMPLETION = auto()
