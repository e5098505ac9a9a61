"""Runs a long piece of file work in a fork of the guest, so that other calls go on meanwhile."""

from __future__ import annotations

import json
import os
import signal

from pinfold.sandbox.guest import loop
from pinfold.sandbox.guest.errors import Refusal
from pinfold.sandbox.guest.link.channels import describe
from pinfold.sandbox.guest.processes import children

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, BinaryIO, NoReturn

    from pinfold.sandbox.guest.link.channels import Channel, Json


def load(name: str = "snapshot") -> Any:
    """Not at the start, as an empty session never needs them; and not in the fork, as once is enough."""
    if name == "export":
        from pinfold.sandbox.guest.snapshots.setup_export import export

        return export
    from pinfold.sandbox.guest.snapshots.tree import JOBS

    return JOBS[name]


async def run(channel: Channel, request: Json) -> Json:
    job = load(request["name"])
    return await in_fork(channel, request["name"], lambda reader, writer: job(request["request"], reader, writer))


async def in_fork(channel: Channel, name: str, job: Callable[[BinaryIO, BinaryIO], object], kills: bool = True) -> Json:
    """The job reads what the caller sends, and writes to it. With `kills`, a caller that leaves has it killed."""
    source, feed = os.pipe()
    output, sink = os.pipe()
    verdict, report = os.pipe()
    ours = [feed, output, verdict]

    def work() -> NoReturn:
        try:
            signal.set_wakeup_fd(-1)
            kept = [2, *sorted((source, sink, report)), 8192]
            for low, high in zip(kept, kept[1:]):
                os.closerange(low + 1, high)
            outcome: Json = {}
            try:
                with open(source, "rb", 1 << 16) as reader, open(sink, "wb", 1 << 16) as writer:
                    job(reader, writer)
            except Exception as error:
                outcome = describe(error)
                outcome["message"] = outcome["message"][:600]
            os.write(report, json.dumps(outcome).encode())
        finally:
            os._exit(0)

    async def send_input() -> None:
        await channel.copy_to(feed)
        ours.remove(feed)
        os.close(feed)

    try:
        try:
            child = children.Child(os.fork() or work(), children.GUEST_LINEAGE)
        finally:
            children.close(source, sink, report)
        for fd in ours:
            os.set_blocking(fd, False)
        try:
            with loop.Task(send_input()):
                await channel.copy_from(output)
                outcome = json.loads(await loop.read(verdict) or b"null")
                await child.wait()
        finally:
            if kills:
                child.kill()
    finally:
        children.close(*ours)
    if outcome is None:
        raise Refusal("overloaded", f"the guest's {name} was killed, perhaps for lack of memory")
    if outcome:
        raise Refusal(outcome["error"], outcome["message"])
    return {}
