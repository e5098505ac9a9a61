"""The floor for a call into a sandbox from Python: two processes that only read a line, parse it and answer.

Usage: bare_calls.py FD, of a listening socket. They block, check nothing and are in no sandbox.
"""

import json
import os
import socket
import sys
from collections.abc import Callable
from typing import Any


def answer_all(connection: socket.socket, answer: Callable[[dict[str, Any]], object]) -> None:
    for line in connection.makefile("rb"):
        connection.sendall(json.dumps(answer(json.loads(line))).encode() + b"\n")


def as_guest(params: dict[str, Any]) -> object:
    if "path" in params:
        file = os.open(params["path"], os.O_RDONLY)
        content = os.read(file, 65536).decode()
        os.close(file)
        return {"content": content}
    pipes = [os.pipe() for _ in range(3)]
    streams = [(os.POSIX_SPAWN_DUP2, ends[bool(target)], target) for target, ends in enumerate(pipes)]
    _, status = os.waitpid(os.posix_spawnp(params["command"][0], params["command"], {}, file_actions=streams), 0)
    for ends in pipes:
        os.close(ends[0])
        os.close(ends[1])
    return {"exitCode": status}


def as_daemon(request: dict[str, Any]) -> object:
    to_guest.sendall(json.dumps(request["params"]).encode() + b"\n")
    return {"id": request["id"], "result": json.loads(from_guest.readline())}


if __name__ == "__main__":
    to_guest, to_daemon = socket.socketpair()
    if os.fork():
        from_guest = to_guest.makefile("rb")
        answer_all(socket.socket(fileno=int(sys.argv[1])).accept()[0], as_daemon)
    else:
        to_guest.close()
        answer_all(to_daemon, as_guest)
