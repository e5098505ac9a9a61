"""Becomes an ACP agent, after what its description asks for first. The file in its argument says what that is."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from typing import Any, BinaryIO

_POLL_SECONDS = 0.05
_SERVICE_POLL_SECONDS = 0.5


def ask(**question: str) -> BinaryIO:
    """Returns what the answer is read from. The guest opens its door just after it has started us."""
    while True:
        with socket.socket(socket.AF_UNIX) as guest:
            if guest.connect_ex("\0pinfold-ask") == 0:
                guest.sendall(json.dumps(question).encode() + b"\n")
                return guest.makefile("rb")
        time.sleep(_POLL_SECONDS)


def content_of(path: str) -> bytes | None:
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return file.read()


def find_forbidden(patterns: dict[str, str]) -> str | None:
    for names, pattern in patterns.items():
        # `*` passes over the names that begin with a dot, and an agent may not.
        for path in sorted({*glob.glob(names), *glob.glob(names.replace("/*", "/.*"))}):
            if re.search(pattern, (content_of(path) or b"").decode(errors="replace")):
                return path
    return None


def keep(paths: list[str]) -> None:
    """Leaves a process behind, which puts these files back once the agent is up, and before it gets a prompt."""
    before = {path: content_of(path) for path in paths if os.path.isdir(os.path.dirname(path) or ".")}
    if not before:
        return
    agent_is_up = ask(start="keeping")
    if child := os.fork():
        os.waitpid(child, 0)
        agent_is_up.close()
        return
    try:
        if not os.fork() and agent_is_up.readline():  # an orphan, as the agent would never reap it
            for path, content in before.items():
                with contextlib.suppress(OSError):  # If we cannot write it, neither could the agent.
                    put_back(path, content)
            ask(start="restored").readline()
    finally:
        os._exit(0)


def put_back(path: str, content: bytes | None) -> None:
    if content_of(path) == content:
        return
    if content is None:
        os.unlink(path)
    else:
        with open(path, "wb") as file:
            file.write(content)


def start_service(argv: list[str], port: int, ready_path: str) -> None:
    from http.client import HTTPConnection, HTTPException  # slow to import, and most agents have no service

    service = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=sys.stderr)
    while service.poll() is None:
        with contextlib.suppress(OSError, HTTPException), contextlib.closing(HTTPConnection("127.0.0.1", port)) as http:
            http.request("GET", ready_path)
            if http.getresponse().status == 200:
                return
        time.sleep(_SERVICE_POLL_SECONDS)
    sys.exit(f"the agent's service exited with code {service.returncode}")


def main() -> None:
    with open(sys.argv[1], "rb") as file:
        start: dict[str, Any] = json.load(file)
    if path := find_forbidden(start["forbidden"]):
        ask(start="forbidden", path=path).readline()  # The session ends, and no answer comes.
        return
    for folder in start["scratch"]:
        shutil.rmtree(folder, ignore_errors=True)
    keep(start["rewrites"])
    if start["helpers"]:
        os.environ["PATH"] += f":{start['helpers']}"
    if "service" in start:
        start_service(**start["service"])
    try:
        os.execv(start["argv"][0], start["argv"])
    except OSError as error:
        sys.exit(f"{start['argv'][0]} cannot run in this sandbox, which may lack its libraries: {error.strerror}")


if __name__ == "__main__":
    main()
