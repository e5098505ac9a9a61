"""What the commands that call the daemon share."""

import signal
from argparse import Namespace
from collections.abc import Awaitable, Callable
from contextlib import aclosing

import anyio

from pinfold.cli.render import output
from pinfold.client.client import Client
from pinfold.client.own_config import is_own


def with_client(work: Callable[[Client, Namespace], Awaitable[int]]) -> Callable[[Namespace], int]:
    """Makes a command of a coroutine function. Its client starts a daemon at the first call, if none answers."""

    async def connected(args: Namespace) -> int:
        async with aclosing(Client(start_daemon=True)) as client:
            return await work(client, args)

    def run(args: Namespace) -> int:
        # The event loop's own handler would wait for a blocked read of stdin to return.
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.getsignal(signal.SIGTERM))
        return anyio.run(connected, args)

    return run


async def say_whose_config(client: Client, say: Callable[[str], None] | None = None) -> None:
    """For a command that starts sessions. It raises, or says so, unless the daemon has this shell's configuration."""
    if not is_own(config := await client.config(own=True)):
        (say or output.say)(f"configuration: the daemon's own, {output.one_line(config.path)}")
