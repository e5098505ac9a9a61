"""The client against a peer that misbehaves on cue, as a real daemon cannot be made to."""

import json
import os
import socket
from contextlib import asynccontextmanager, suppress

import anyio
import pytest
from anyio.streams.buffered import BufferedByteReceiveStream

import pinfold
from pinfold.contract.methods import METHODS

HANG_UP = object()


def session(session_id):
    return {"sessionId": session_id, "kind": "mock", "state": "idle", "backend": "b", "createdAt": "2030-01-01T00:00Z"}


def event(seq, **fields):
    return {"method": "events.event", "params": {"event": {"type": "agent.future", "seq": seq, **fields}}}


@asynccontextmanager
async def peer(path, answer):
    """`answer(request)` gives the messages to send. Yields the requests so far."""
    requests = []

    async def serve(stream):
        lines = BufferedByteReceiveStream(stream)
        with suppress(anyio.IncompleteRead, anyio.BrokenResourceError):
            async with stream:
                while True:
                    requests.append(request := json.loads(await lines.receive_until(b"\n", 2**20)))
                    for message in await answer(request):
                        if message is HANG_UP:
                            return
                        reply = message if "method" in message else {"id": request["id"], **message}
                        await stream.send(json.dumps(reply, ensure_ascii=False).encode() + b"\r\n\n")

    async with await anyio.create_unix_listener(path) as listener, anyio.create_task_group() as tasks:
        tasks.start_soon(listener.serve, serve)
        yield requests
        tasks.cancel_scope.cancel()


async def test_no_daemon_names_the_socket_and_the_cure(tmp_path):
    client = pinfold.Client(tmp_path / "s")
    for call in (client.info, lambda: anext(client.stream_events("x"))):
        with pytest.raises(pinfold.DaemonUnavailable, match=f"{tmp_path}/s; run `pinfold daemon`"):
            await call()


async def test_a_slow_call_holds_up_no_other_and_its_late_answer_goes_nowhere(tmp_path):
    arrived, release = anyio.Event(), anyio.Event()

    async def answer(request):
        if request["params"]["sessionId"] == "slow":
            arrived.set()
            await release.wait()
        return [{"result": session(request["params"]["sessionId"])}]

    async with peer(tmp_path / "s", answer), pinfold.Client(tmp_path / "s") as client:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(client.get_session, "slow")
            await arrived.wait()
            assert (await client.get_session("quick")).session_id == "quick"
            tasks.cancel_scope.cancel()
        release.set()
        assert (await client.get_session("next")).session_id == "next"


async def test_a_lost_create_is_repeated_with_its_key_but_a_lost_command_is_not(tmp_path):
    async def answer(request):
        return [{"result": session("s")}] if len(requests) == 2 else [HANG_UP]

    async with peer(tmp_path / "s", answer) as requests, pinfold.Client(tmp_path / "s") as client:
        await client.create_session("mock", budget={"timeout": 1.5})
        with pytest.raises(pinfold.DaemonUnavailable, match="may have acted"):
            await client.processes.run("s", "make deploy")
    first, second, _ = (request["params"] for request in requests)
    assert first == second == {"kind": "mock", "budget": {"timeoutMs": 1500}, "idempotencyKey": first["idempotencyKey"]}


@pytest.mark.parametrize("name", ["daemon.config", "daemon.status", "workspace.commits", "workspace.originals"])
async def test_a_read_is_repeated_when_its_connection_is_lost(tmp_path, name):
    async def answer(request):
        return [HANG_UP] if len(requests) == 1 else [{"error": {"data": {"type": "conflict"}, "message": "second"}}]

    async with peer(tmp_path / "s", answer) as requests, pinfold.Client(tmp_path / "s") as client:
        with pytest.raises(pinfold.Conflict, match="second"):
            await client._call(METHODS[name], METHODS[name].params.model_construct())
    assert [request["method"] for request in requests] == [name, name]


async def test_a_stream_resumes_after_its_last_event_and_offers_the_key_again(tmp_path):
    async def answer(request):
        subscribed = {"result": {"subscriptionId": "1"}}
        match request["method"], request["params"].get("after"):
            case "events.subscribe", 0:
                return [subscribed, event(1, novel="a\u2028b"), event(2), HANG_UP]
            case "events.subscribe", 2:
                return [subscribed, {"method": "future.notice"}, event(3), {"method": "events.end"}]
        return [{"result": session("s")}]

    async with peer(tmp_path / "s", answer) as requests, pinfold.Client(tmp_path / "s") as client:
        await client.create_session("codex", model_api={"api_key": "made-up"})
        events = [each async for each in client.stream_events("s")]
    assert [each.seq for each in events] == [1, 2, 3] and events[0].novel == "a\u2028b"
    assert [request["method"] for request in requests[1:]] == [
        "events.subscribe",
        "sessions.setModelApi",
        "events.subscribe",
    ]
    assert requests[2]["params"] == {"sessionId": "s", "modelApi": {"apiKey": "made-up"}}


async def test_pages_are_followed(tmp_path):
    async def answer(request):
        cursor = request["params"].get("cursor", "1")
        return [{"result": {"sessions": [session(cursor)], "nextCursor": {"1": "2"}.get(cursor)}}]

    async with peer(tmp_path / "s", answer), pinfold.Client(tmp_path / "s") as client:
        assert [each.session_id for each in await client.list_sessions()] == ["1", "2"]


async def test_a_patch_is_never_spliced_from_two_of_one_size(tmp_path):
    async def answer(request):
        patch, offset = "ab" if len(requests) == 1 else "cd", request["params"].get("offset", 0)
        chunk = {"content": patch[offset], "encoding": "utf8", "size": 2, "eof": offset == 1, "patchId": patch}
        return [{"result": {**chunk, "files": []}}]

    async with peer(tmp_path / "s", answer) as requests, pinfold.Client(tmp_path / "s") as client:
        assert (await client.workspace.diff("s")).patch == b"cd"
    assert [request["params"].get("withFiles", True) for request in requests] == [True, False, True, False]


async def test_another_users_daemon_is_told_nothing(tmp_path, monkeypatch):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(tmp_path / "s"))
        listener.listen()
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        with pytest.raises(pinfold.DaemonUnavailable, match=f"belongs to uid {os.getuid()}"):
            await pinfold.Client(tmp_path / "s").create_session("codex", model_api={"api_key": "made-up"})
        with listener.accept()[0] as accepted:
            assert accepted.recv(1) == b""
