"""`ports.*`: from the host's loopback to a server in a sandbox."""

import random
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest

from pinfold.contract import layout, limits
from support.rpc import PATIENCE, eventually, refused

# It echoes each line at once, and says how much it got only when its caller has finished sending.
SERVER = """
import socket, sys, threading
def serve(connection):
    with connection:
        count = 0
        while data := connection.recv(65536):
            connection.sendall(data)
            count += len(data)
        connection.sendall(b"%d" % count)
server = socket.create_server(("127.0.0.1", 3000), backlog=512)
print("up", flush=True)
while True:
    threading.Thread(target=serve, args=(server.accept()[0],)).start()
"""


def serving(rpc):
    session = rpc.create()
    process = session.call("processes.start", command=["python3", "-c", SERVER])
    assert (
        session.call("processes.logs", processId=process["processId"], follow=True)["chunks"][0]["stream"] == "stdout"
    )
    return session, session.call("ports.forward", port=3000)["hostPort"]


def connect(port):
    return socket.create_connection(("127.0.0.1", port), PATIENCE)


def exchange(port, data):
    def send():
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)

    with connect(port) as connection, connection.makefile("rb") as answer, ThreadPoolExecutor() as pool:
        pool.submit(send)
        return answer.read()


def test_bytes_and_each_end_arrive_on_loopback_alone_until_it_is_closed(daemon, each_rpc):
    session, port = serving(each_rpc)
    assert session.call("ports.forward", port=3000) == {"port": 3000, "hostPort": port}
    assert session.call("ports.list") == {"ports": [{"port": 3000, "hostPort": port}]}
    sockets = psutil.Process(daemon.process.pid).net_connections()
    assert [each.laddr.ip for each in sockets if each.laddr.port == port] == ["127.0.0.1"]
    data = random.Random(0).randbytes(5_000_000)
    with ThreadPoolExecutor() as pool:
        assert all(answer == data + b"5000000" for answer in pool.map(exchange, [port] * 3, [data] * 3))
    with connect(port) as connection:
        connection.sendall(b"ping")
        assert connection.recv(4) == b"ping"
        session.call("ports.close", port=3000)
        assert connection.recv(4) == b""
    with pytest.raises(ConnectionRefusedError):
        connect(port)
    assert session.call("ports.forward", port=3000, hostPort=port)["hostPort"] == port
    session.call("sessions.stop")
    with pytest.raises(ConnectionRefusedError):
        connect(port)


def test_the_same_port_works_after_a_restart(make_daemon):
    daemon = make_daemon().start()
    session, port = serving(daemon.rpc())
    for how in (signal.SIGKILL, signal.SIGTERM):
        daemon.kill(how)
        daemon.start()
        assert exchange(port, b"a") == b"a1"
    assert session.call("ports.list")["ports"] == [{"port": 3000, "hostPort": port}]


def test_it_is_no_way_out_and_no_way_to_the_gateway(rpc):
    session, port = serving(rpc)
    assert session.run(["python3", "-c", f"import socket; socket.create_connection(('127.0.0.1', {port}))"])["exitCode"]
    with refused("invalid_params", "Pinfold's own"):
        session.call("ports.forward", port=layout.EGRESS_PORT)
    with socket.create_server(("127.0.0.1", 0)) as hosts_own:
        number = hosts_own.getsockname()[1]
        with connect(session.call("ports.forward", port=number)["hostPort"]) as connection:
            assert connection.recv(1) == b""
        with refused("conflict", "in use"):
            session.call("ports.forward", port=1, hostPort=number)


def test_limits_and_refusals(rpc):
    session, port = serving(rpc)
    with refused("conflict", "already forwarded"):
        session.call("ports.forward", port=3000, hostPort=port + 1)
    with refused("not_found"):
        session.call("ports.close", port=1)
    for number in range(1, limits.MAX_PORTS):
        session.call("ports.forward", port=number)
    with refused("overloaded", str(limits.MAX_PORTS)):
        session.call("ports.forward", port=4000)

    with ExitStack() as stack:
        for connection in [stack.enter_context(connect(port)) for _ in range(limits.MAX_PORT_CONNECTIONS)]:
            connection.sendall(b"a")
            assert connection.recv(1) == b"a"
        assert stack.enter_context(connect(port)).recv(1) == b""
        assert str(limits.MAX_PORT_CONNECTIONS) in session.wait_for("error", errorType="overloaded")["message"]
    eventually(lambda: exchange(port, b"") == b"0")
