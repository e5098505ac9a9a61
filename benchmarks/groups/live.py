"""Work inside a live sandbox: folders, keystrokes, forwarded ports, and the blocking client's streams."""

import asyncio
import itertools
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import Row, Samples, Wire, at_most, expect, faster, interleave, under
from peers import rivet

import pinfold

_FILES = 5000
_RELAYED_BYTES = 256 * 2**20
# To each caller it sends that many bytes, or takes all that comes and then says how much that was.
_SERVER = f"""
import socket
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], flush=True)
block = bytearray(2**20)
while True:
    with server.accept()[0] as caller:
        if caller.recv(1) == b"<":
            for _ in range({_RELAYED_BYTES} // len(block)):
                caller.sendall(block)
        else:
            caller.sendall(b"%d" % sum(iter(lambda: caller.recv_into(block), 0)))
"""


def folders(path: Path) -> Iterator[Row]:
    wire, numbers, uploads, chance = Wire(path), itertools.count(), itertools.count(), random.Random(0)
    session = {"sessionId": wire.create()}
    with tempfile.TemporaryDirectory() as scratch, rivet() as peer:
        source, archive = Path(scratch, "source"), f"{scratch}/source.tar"
        for number in range(_FILES):
            (folder := source / f"d{number // 50}").mkdir(parents=True, exist_ok=True)
            (folder / f"f{number}.py").write_bytes(chance.randbytes(chance.randrange(200, 8000)))
        subprocess.run(["tar", "-cf", archive, "-C", source, "."], check=True)

        def into_new_folder(work: Callable[[str], object]) -> Callable[[], object]:
            def run() -> Callable[[], None]:
                os.mkdir(target := f"{scratch}/{next(numbers)}")
                work(target)
                return lambda: expect(sum(len(files) for _, _, files in os.walk(target)), _FILES)

            return run

        def untar(target: str) -> None:
            subprocess.run(["tar", "-xf", archive, "-C", target], check=True)

        def upload() -> None:
            copied = wire.call("fs.upload", **session, source=str(source), path=f"in{next(uploads)}")
            expect(copied["files"], _FILES)

        def download(target: str) -> None:
            wire.call("fs.download", **session, path="in0", target=target)

        def rivet_archive(target: str) -> None:
            packed = f"{scratch}/packed.tar"
            peer.ask("POST", "/v1/processes/run", command="tar", args=["-cf", packed, "-C", str(source), "."])
            subprocess.run(["tar", "-xC", target], input=peer.ask("GET", f"/v1/fs/file?path={packed}"), check=True)

        def rivet_files(target: str, folder: str = str(source)) -> None:
            for entry in json.loads(peer.ask("GET", f"/v1/fs/entries?path={folder}")):
                if entry["entryType"] == "directory":
                    os.mkdir(inner := f"{target}/{entry['name']}")
                    rivet_files(inner, entry["path"])
                else:
                    Path(target, entry["name"]).write_bytes(peer.ask("GET", f"/v1/fs/file?path={entry['path']}"))

        # Nothing is removed between rounds: ext4 makes new files slowly where others have just been deleted.
        ours, floor = interleave(9, upload, into_new_folder(untar))
        yield at_most(f"Upload a folder of {_FILES:,} files", ours, 2, "tar -x", floor)
        ours, by_file, by_archive = interleave(7, *map(into_new_folder, (download, rivet_files, rivet_archive)))
        work = f"Download a folder of {_FILES:,} files"
        yield faster(work, ours, 2, "Rivet, by its file calls", by_file)
        yield faster(work, ours, 2, "Rivet, running tar at both ends", by_archive)
    wire.call("sessions.delete", **session)


def keystrokes(path: Path) -> Iterator[Row]:
    """Through the whole of `pinfold exec -t`, from the user's terminal and back to it."""
    wire = Wire(path)
    session_id, (ours, theirs) = wire.create(), os.openpty()
    command = [sys.executable, "-m", "pinfold", "exec", "-t", session_id, "sh", "-c", "stty raw -echo; echo up; cat"]
    env = os.environ | {"PINFOLD_SOCKET": str(path)}
    with subprocess.Popen(command, env=env, stdin=theirs, stdout=theirs) as process:
        try:
            while not os.read(ours, 100).endswith(b"\n"):
                pass

            def press() -> Callable[[], None]:
                os.write(ours, b"x")
                expect(os.read(ours, 100), b"x")
                return lambda: time.sleep(0.005)  # as between a typist's keys, every process falls asleep

            (echo,) = interleave(500, press)
        finally:
            process.terminate()
    os.close(ours)
    os.close(theirs)
    wire.call("sessions.delete", sessionId=session_id)
    yield under("A keystroke's echo in `pinfold exec -t`", echo.median * 1000, 2, "ms", str(echo))


def forwarded_port(path: Path) -> Iterator[Row]:
    with pinfold.SyncClient(path) as client, client.create_sandbox(sandbox={"backend": "bubblewrap"}) as box:
        inside = int(next(box.start(["python3", "-c", _SERVER]).output()).data)
        ports = [box.ports.forward(inside).host_port]
        with _socat() as relay:
            ports.append(relay)
            for direction, carry in (("out of", _fetch), ("into", _send)):
                ours, floor = interleave(5, *(lambda port=port, carry=carry: carry(port) for port in ports))
                yield at_most(f"256 MiB {direction} a forwarded port", ours, 4, "socat", floor)


def sync_streams(path: Path) -> Iterator[Row]:
    client = pinfold.SyncClient(path)
    script, sandbox = {"script": [[{"chunks": 30_000}]]}, {"backend": "bubblewrap"}
    session_id = client.create_session("mock", prompt="go", options=script, sandbox=sandbox).session_id
    count = sum(1 for _ in client.stream_events(session_id))

    async def read() -> int:
        return sum([1 async for _ in pinfold.Client(path).stream_events(session_id)])

    blocking, awaited = Samples([]), Samples([])
    readers = {lambda: sum(1 for _ in client.stream_events(session_id)): blocking, lambda: asyncio.run(read()): awaited}
    for reader, samples in list(readers.items()) * 7:
        began = time.process_time()
        expect(reader(), count)
        samples.seconds.append(time.process_time() - began)
    yield at_most("CPU time of `SyncClient` for 30,000 events", blocking, 2, "Client", awaited)


@contextmanager
def _socat() -> Iterator[int]:
    """The port of a relay to the same server, which runs on the host."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([sys.executable, "-c", _SERVER], stdout=subprocess.PIPE) as server:
        ends = [f"TCP-LISTEN:{port},bind=127.0.0.1,fork,reuseaddr", f"TCP:127.0.0.1:{int(server.stdout.readline())}"]
        with subprocess.Popen(["socat", "-d", "-d", "-t", "60", *ends], stderr=subprocess.PIPE) as relay:
            try:
                relay.stderr.readline()  # says that it listens
                yield port
            finally:
                relay.kill()
                server.kill()


def _fetch(port: int) -> None:
    block = bytearray(2**20)
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b"<")
        expect(sum(iter(lambda: connection.recv_into(block), 0)), _RELAYED_BYTES)


def _send(port: int) -> None:
    block = bytes(2**20)
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b">")
        for _ in range(_RELAYED_BYTES // len(block)):
            connection.sendall(block)
        connection.shutdown(socket.SHUT_WR)
        expect(int(connection.recv(100)), _RELAYED_BYTES)
