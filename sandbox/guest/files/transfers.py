"""The guest's end of an upload and of a download. Each runs in a fork, so that other calls go on meanwhile."""

from __future__ import annotations

from pinfold.sandbox.guest.files.beneath import Place
from pinfold.sandbox.guest.files.calls import explain
from pinfold.sandbox.guest.snapshots import jobs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import BinaryIO

    from pinfold.sandbox.guest.link.channels import Channel, Json


async def upload(channel: Channel, request: Json) -> Json:
    from pinfold.sandbox.guest.files.copying import Receiver  # most sessions never copy

    def receive(reader: BinaryIO, _: BinaryIO) -> None:
        with _place(path := request["path"].encode("latin-1"), make_parents=True) as place:
            Receiver(reader, request["rules"]).receive(place.folder, place.name, path)

    # A fork that finds its input cut short removes its draft, which one that is killed could not.
    return await jobs.in_fork(channel, "upload", receive, kills=False)


async def download(channel: Channel, request: Json) -> Json:
    from pinfold.sandbox.guest.files.copying import Sender

    def send(_: BinaryIO, writer: BinaryIO) -> None:
        with _place(path := request["path"].encode("latin-1"), make_parents=False) as place:
            Sender(writer, request["rules"]).send(place.folder, place.name, path)

    return await jobs.in_fork(channel, "download", send)


def _place(path: bytes, make_parents: bool) -> Place:
    try:
        return Place(path, make_parents=make_parents)
    except OSError as error:
        raise explain(error, path, is_writing=make_parents) from None
