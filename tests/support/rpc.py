"""A client that knows only the wire, so that tests hold the daemon to the protocol and not to our own client."""

import itertools
import json
import os
import time
from contextlib import contextmanager

import pytest

from pinfold.common import unix
from support.users import acting_as

PATIENCE = 240 if "PINFOLD_TEST_CLUSTER" in os.environ else 90  # one small node starts every pod


class RpcError(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code, self.type = error["code"], error["data"]["type"]


class Wire:
    """One connection."""

    def __init__(self, path, uid=None):
        with acting_as(os.geteuid() if uid is None else uid):
            self.socket = unix.connect(path)
        self.socket.settimeout(PATIENCE)
        self._lines = self.socket.makefile("rb")
        self._ids = itertools.count(1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._lines.close()
        self.socket.close()

    def send(self, method, **params):
        request_id = next(self._ids)
        request = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
        self.socket.sendall(json.dumps(request).encode() + b"\n")
        return request_id

    def receive(self):
        """None once the daemon has closed the connection."""
        line = self._lines.readline()
        return json.loads(line) if line else None

    def call(self, method, **params):
        request_id = self.send(method, **params)
        reply = self.receive()
        if reply is None:
            raise ConnectionResetError("the daemon closed the connection")
        assert reply["id"] == request_id, reply
        if "error" in reply:
            raise RpcError(reply["error"])
        return reply["result"]


class Rpc:
    """Makes a connection for each call, so it works from any thread and across restarts."""

    def __init__(self, path, backend="bubblewrap", uid=None):
        self.path = path
        self.uid = uid
        self.backend = backend
        self.created = []

    def connect(self):
        return Wire(self.path, self.uid)

    def call(self, method, **params):
        with self.connect() as wire:
            return wire.call(method, **params)

    def create(self, kind="none", **params):
        params["sandbox"] = {"backend": self.backend, **params.get("sandbox", {})}
        if "cwd" in params:
            params["cwd"] = str(params["cwd"])
        self.created.append(Session(self, self.call("sessions.create", kind=kind, **params)))
        return self.created[-1]

    def mock(self, *turns, **params):
        """A mock with that script, each turn a list of steps. Give `prompt`, or post messages."""
        return self.create("mock", options={"script": list(turns)}, **params)

    def agent(self, kind, model_server, **params):
        """A real agent on a `ScriptedModel`."""
        api = model_server.model_api(kind)
        return self.create(kind, modelApi={"baseUrl": api["base_url"], "apiKey": api["api_key"]}, **params)

    def delete_created(self):
        for session in self.created:
            try:
                session.call("sessions.delete")
            except RpcError as error:
                assert error.type == "session_not_found"


class Session:
    def __init__(self, rpc, answer):
        self.rpc = rpc
        self.answer = answer
        self.id = answer["sessionId"]

    def call(self, method, **params):
        return self.rpc.call(method, sessionId=self.id, **params)

    def post(self, text="go", **params):
        return self.call("sessions.postMessage", text=text, **params)["turnId"]

    def stream(self, after=0):
        with self.rpc.connect() as wire:
            wire.call("events.subscribe", sessionId=self.id, after=after)
            while (message := wire.receive())["method"] == "events.event":
                yield message["params"]["event"]

    def events(self):
        """All of them, once it has ended."""
        return list(self.stream())

    def stored(self):
        """Those so far."""
        events, more = [], True
        while more:
            page = self.call("events.list", after=len(events))
            events, more = events + page["events"], page["more"]
        return events

    def wait_for(self, event_type, after=0, **fields):
        """The first event of that type (without `agent.`) that has these fields."""
        seen = []
        for event in self.stream(after):
            seen.append(event)
            if event["type"] == f"agent.{event_type}" and fields.items() <= event.items():
                return event
        pytest.fail(f"the session ended with no {event_type} {fields}: {seen[-6:]}")

    def turn(self, text="go"):
        """Runs one, and returns its `agent.turn.completed`."""
        return self.wait_for("turn.completed", turnId=self.post(text))

    def run(self, command, **params):
        return self.call("processes.run", command=command, **params)

    def sh(self, command):
        """Its stdout. It must succeed."""
        result = self.run(command)
        assert result["exitCode"] == 0, result
        return result["stdout"]

    def read(self, path):
        return self.call("fs.read", path=path)["content"]

    def processes(self, containing=""):
        """All of them; or those whose command has that text, each program once.

        Until a forked child calls exec it has its parent's command, so a search leaves such children out.
        """
        listed = self.call("processes.list")["processes"]
        if not containing:
            return listed
        commands = {p["pid"]: p["command"] for p in listed}
        return [p for p in listed if containing in " ".join(p["command"]) and commands.get(p["ppid"]) != p["command"]]


@contextmanager
def refused(error_type, *phrases):
    with pytest.raises(RpcError) as caught:
        yield
    assert caught.value.type == error_type, str(caught.value)
    for phrase in phrases:
        assert phrase in str(caught.value)


def of_type(events, event_type):
    return [event for event in events if event["type"] == f"agent.{event_type}"]


def eventually(condition, pause=0.02):
    """Polls until it gives something true, and returns that."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(pause)
    return value
