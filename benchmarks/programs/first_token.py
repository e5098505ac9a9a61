"""first_token.py PORT CALLS: sends the HTTP request on stdin so often, and prints the seconds to each first token."""

import socket
import sys
import time

PAUSE = 0.005  # no agent calls again at once


def main() -> None:
    request = sys.stdin.buffer.read()
    with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        lines = connection.makefile("rb")
        for _ in range(int(sys.argv[2])):
            time.sleep(PAUSE)
            start = time.perf_counter()
            connection.sendall(request)
            next(line for line in lines if b'"text_delta"' in line)
            print(time.perf_counter() - start)
            next(line for line in lines if line == b"0\r\n")


if __name__ == "__main__":
    main()
