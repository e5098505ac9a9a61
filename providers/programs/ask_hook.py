"""An agent's PreToolUse hook: asks the provider through the guest, and prints the verdict."""

import json
import socket
import sys


def main() -> None:
    request = json.dumps(json.load(sys.stdin.buffer))
    with socket.socket(socket.AF_UNIX) as guest:
        guest.connect("\0pinfold-ask")
        guest.sendall(request.encode() + b"\n")
        print(json.dumps(json.loads(guest.makefile("rb").readline())["response"]))


if __name__ == "__main__":
    main()
