"""What runs in a pod before its guest, and in the witness. It travels as text, so it imports nothing of ours."""

from __future__ import annotations

import os
import sys
import time

BOX = "/pinfold-box"  # holds each bind under its number
TOKEN_FILE = "/tmp/.pinfold-token"  # the guest removes it before anything else runs
WITNESS_PORT = 47800
GUEST_PORT = 47803

_RECEIVER_FILE = f"{BOX}/receiver"
_POLICY_SECONDS = 10  # for a policy to take hold of a new pod
_MISSES, _ATTEMPT_SECONDS = 3, 0.5


def wait(seconds: str) -> None:
    """Keeps the setup container alive until `receive` has succeeded and ended."""
    deadline = time.monotonic() + float(seconds)
    while not os.path.islink(_RECEIVER_FILE) or os.path.exists(_RECEIVER_FILE):
        if time.monotonic() > deadline:
            sys.exit("no daemon came to set this pod up")
        time.sleep(0.05)


def witness(seconds: str) -> None:
    """Ends when no daemon has looked at it for that long."""
    import socket

    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    with socket.create_server(("", WITNESS_PORT), family=family, backlog=1024, dualstack_ipv6=both) as listener:
        listener.settimeout(float(seconds))
        try:
            while True:
                listener.accept()[0].close()
        except socket.timeout:
            return


def control(address: str) -> None:
    """Answers whether the witness can be reached."""
    deadline = time.monotonic() + _POLICY_SECONDS
    while not (reached := _reaches(address)) and time.monotonic() < deadline:
        continue
    _answer(reached)


def probe(address: str) -> None:
    """The same, but it is a failure that we wait for, and several in a row."""
    deadline, misses = time.monotonic() + _POLICY_SECONDS, 0
    while misses < _MISSES:
        misses = 0 if _reaches(address) else misses + 1
        if not misses:
            if time.monotonic() > deadline:
                break
            time.sleep(_ATTEMPT_SECONDS)
    _answer(misses < _MISSES)


def receive() -> None:
    """Reads an order, answers with the binds that it has made by itself, and reads the rest as a tar."""
    import json
    import shutil
    import tarfile

    os.umask(0o022)
    order, made = json.loads(sys.stdin.buffer.readline()), []
    for number, bind in enumerate(order["binds"]):
        path, target = f"{BOX}/{number}", bind["target"]
        if bind["writable"]:
            os.mkdir(path)  # the volume itself is root's, and git would not trust it
            for inner in order["binds"]:
                if inner["target"].startswith(f"{target}/"):  # or the runtime makes its parents, as root
                    point = path + inner["target"][len(target) :]
                    os.makedirs(point if inner["folder"] else os.path.dirname(point), exist_ok=True)
            if target == os.path.dirname(TOKEN_FILE):
                _write(f"{path}/{os.path.basename(TOKEN_FILE)}", order["token"], 0o600)
        elif "text" in bind:
            _write(path, bind["text"], 0o644)
        elif "unlessImageHas" in bind and _image_has(target, bind["unlessImageHas"]):
            # The pod's mounts were fixed before we knew, and will cover the image's own.
            shutil.copytree(target, path, symlinks=True) if bind["folder"] else shutil.copy(target, path)
        else:
            continue
        made.append(number)
    _answer(made)
    # Unbuffered, since stdin never ends and a full read would wait for good.
    with (
        open(0, "rb", buffering=0, closefd=False) as stdin,
        tarfile.open(fileobj=stdin, mode="r|", bufsize=65536) as tar,
    ):
        tar.extraction_filter = lambda member, _: member  # the daemon made it, and links may point anywhere
        tar.extractall(BOX)
    os.symlink(f"/proc/{os.getpid()}", _RECEIVER_FILE)
    _answer(True)


def _image_has(target: str, files: list[str]) -> bool:
    return os.path.exists(target) and all(os.path.lexists(os.path.join(target, file)) for file in files)


def _write(path: str, text: str, mode: int) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w") as file:
        file.write(text)


def _reaches(address: str) -> bool:
    import socket

    began = time.monotonic()
    try:
        socket.create_connection((address, WITNESS_PORT), _ATTEMPT_SECONDS).close()
    except OSError:
        time.sleep(max(0, began + _ATTEMPT_SECONDS - time.monotonic()))
        return False
    return True


def _answer(value: object) -> None:
    print(str(value).lower(), flush=True)


if __name__ == "__main__":
    import signal

    signal.signal(signal.SIGTERM, lambda *_: os._exit(1))  # PID 1 would ignore it
    globals()[sys.argv[1]](*sys.argv[2:])
