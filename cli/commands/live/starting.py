"""What `shell` and `chat` share when they start a session."""

from argparse import Namespace
from collections.abc import Iterable
from contextlib import aclosing, closing

import anyio

from pinfold.cli.commands.live import pumps
from pinfold.cli.render.cures import explain
from pinfold.cli.render.progress import open_progress
from pinfold.client.client import Client
from pinfold.contract.errors import InvalidParams, SandboxUnavailable
from pinfold.contract.events import SessionEndedEvent, SessionProgressEvent
from pinfold.contract.sessions import Session

FOLDER_FLAGS = ("ref", "include", "trust")
SANDBOX_FLAGS = (
    *("backend", "image", "allow_host", "env", "mount", "host_tools"),
    *("setup", "setup_allow_host", "setup_secret", "cache"),
)


def refuse_flags(args: Namespace, names: Iterable[str], why: str) -> None:
    """For flags that would have no effect."""
    for name in names:
        if getattr(args, name) is not None:
            raise InvalidParams(f"--{name.replace('_', '-')} {why}")


async def once_ready(client: Client, session: Session) -> Session:
    """Shows how its start goes. A session whose user does not wait for that is stopped."""

    async def watch() -> None:
        with closing(open_progress()) as progress:
            async with aclosing(client.stream_events(session.session_id)) as events:
                async for event in events:
                    if isinstance(event, SessionEndedEvent):
                        cause = explain(event.error, event.problem) or event.reason
                        raise SandboxUnavailable(f"the sandbox did not start: {cause}")
                    if isinstance(event, SessionProgressEvent) and event.stage == "ready":
                        return
                    progress.show(event)

    try:
        await pumps.first_of(watch, pumps.until_signal)
    except pumps.Signalled:
        with anyio.CancelScope(shield=True):
            await client.stop_session(session.session_id)
        raise
    return session
