"""Runs blocking work in a process of its own. In a thread it would contend with the event loop for the interpreter."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

import anyio
from anyio.from_thread import check_cancelled

from pinfold.contract.errors import InternalError, PinfoldError, error_from_wire, error_to_wire


def run_in_subprocess(module: str, *arguments: str) -> None:
    """Runs a module that calls `serve`. Blocks, and also when it is cancelled returns only once the work has ended."""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,  # our terminal's Ctrl-C is not for it
    ) as process:
        assert process.stdout
        while process.returncode is None:
            check_cancelled()
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.01)
        refusal = process.stdout.read()
    if refusal:
        raise error_from_wire(json.loads(refusal))
    if process.returncode:
        raise InternalError(f"{module} exited with {process.returncode}; check the machine's memory, and try again")


def serve(work: Callable[..., object]) -> None:
    """The work is cancelled when stdin closes: the caller has given up, or has died."""

    async def main() -> None:
        async with anyio.create_task_group() as tasks:

            async def watch_caller() -> None:
                await anyio.wait_readable(0)
                tasks.cancel_scope.cancel()

            tasks.start_soon(watch_caller)
            try:
                await anyio.to_thread.run_sync(work, *sys.argv[1:])
            except (PinfoldError, OSError) as error:
                refusal = error if isinstance(error, PinfoldError) else InternalError(str(error))
                with suppress(BrokenPipeError):
                    os.write(1, json.dumps(error_to_wire(refusal)).encode())
            tasks.cancel_scope.cancel()

    anyio.run(main)
