"""Finds what a command does. Each import waits until its command runs, so that no command pays for another's."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable

from pinfold.cli.commands import Command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pinfold.contract.errors import PinfoldError


def work_of(command: Command) -> Callable[[Namespace], int]:
    """The function from the command's arguments to its exit code."""
    match command:
        case Command.RUN:
            from pinfold.cli.commands.run import starting

            return starting.run
        case Command.WAIT:
            from pinfold.cli.commands.run import waiting

            return waiting.wait
        case Command.CHECK:
            from pinfold.cli.commands.project import check

            return check.run
        case Command.INIT:
            from pinfold.cli.commands.project import init

            return init.run
        case Command.TRUST:
            from pinfold.cli.commands.project import trust

            return trust.run
        case Command.APPLY:
            from pinfold.cli.commands.apply import applying

            return applying.run
        case Command.UI:
            from pinfold.cli.commands.ui import console

            return console.run
        case Command.ACP:
            from pinfold.cli.commands.doors import serving

            return serving.acp
        case Command.MCP:
            from pinfold.cli.commands.doors import serving

            return serving.mcp
        case Command.PATTERN_VALIDATE:
            from pinfold.cli.commands.pattern import files

            return files.validate
        case Command.PATTERN_COMPILE:
            from pinfold.cli.commands.pattern import files

            return files.compile_pattern
        case Command.PATTERN_RUN:
            from pinfold.cli.commands.pattern import run

            return run.run
        case Command.LS:
            from pinfold.cli.commands.sessions import listing

            return listing.list_sessions
        case Command.SHOW:
            from pinfold.cli.commands.sessions import showing

            return showing.show
        case Command.LOGS:
            from pinfold.cli.commands.sessions import logs

            return logs.print_logs
        case Command.SEND:
            from pinfold.cli.commands.sessions import steering

            return steering.send
        case Command.INTERRUPT:
            from pinfold.cli.commands.sessions import steering

            return steering.interrupt
        case Command.APPROVE:
            from pinfold.cli.commands.sessions import steering

            return steering.approve
        case Command.FORK:
            from pinfold.cli.commands.sessions import steering

            return steering.fork
        case Command.PS:
            from pinfold.cli.commands.sessions import processes

            return processes.list_processes
        case Command.KILL:
            from pinfold.cli.commands.sessions import processes

            return processes.kill
        case Command.CHAT:
            from pinfold.cli.commands.live import chat

            return chat.run
        case Command.SHELL:
            from pinfold.cli.commands.live import shell

            return shell.open_shell
        case Command.EXEC:
            from pinfold.cli.commands.live import execute

            return execute.run
        case Command.ATTACH:
            from pinfold.cli.commands.live import shell

            return shell.attach
        case Command.CP:
            from pinfold.cli.commands.live import copy

            return copy.run
        case Command.PORT:
            from pinfold.cli.commands.live import port

            return port.run
        case Command.FS_LS:
            from pinfold.cli.commands.sessions import files as session_files

            return session_files.list_files
        case Command.FS_CAT:
            from pinfold.cli.commands.sessions import files as session_files

            return session_files.print_file
        case Command.FS_PUT:
            from pinfold.cli.commands.sessions import files as session_files

            return session_files.put
        case Command.FS_RM:
            from pinfold.cli.commands.sessions import files as session_files

            return session_files.remove
        case Command.DIFF:
            from pinfold.cli.commands.sessions import changes

            return changes.print_diff
        case Command.REPORT:
            from pinfold.cli.commands.sessions import report as session_report

            return session_report.write_report
        case Command.STOP:
            from pinfold.cli.commands.sessions import ending

            return ending.stop
        case Command.RM:
            from pinfold.cli.commands.sessions import ending

            return ending.remove
        case Command.STATUS:
            from pinfold.cli.commands.operations import status

            return status.run
        case Command.DOCTOR:
            from pinfold.cli.commands.doctor import report

            return report.run
        case Command.DAEMON:
            from pinfold.cli.commands.operations import daemon

            return daemon.run
        case Command.DAEMON_STOP:
            from pinfold.cli.commands.operations import stop

            return stop.run
        case Command.CONFIG_SHOW:
            from pinfold.cli.commands.operations import config

            return config.run
        case Command.GC:
            from pinfold.cli.commands.operations import gc

            return gc.run
        case Command.SERVICE_INSTALL:
            from pinfold.cli.commands.operations import service

            return service.run
        case Command.IMAGE_BUILD:
            from pinfold.cli.commands.operations import image

            return image.run
        case Command.COMPLETION:
            from pinfold.cli.commands.completion import script

            return script.run


def failure_json_of(command: Command | None) -> Callable[[PinfoldError], object] | None:
    """The function from an error to what `--json` prints, for a command that prints more than the error."""
    match command:
        case Command.RUN:
            from pinfold.cli.commands.run import starting

            return starting.failure_json
        case Command.APPLY:
            from pinfold.cli.commands.apply import applying

            return applying.failure_json
        case Command.DOCTOR:  # The doctor must answer even when its own modules cannot be imported.
            return lambda error: {"ok": False, "checks": [], "error": str(error), "errorType": error.type}
        case _:
            return None
