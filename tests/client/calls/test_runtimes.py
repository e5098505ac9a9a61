"""One suite over Client, SyncClient and InMemoryAgentRuntime."""

import inspect
import itertools
import uuid
from functools import partial

import anyio.to_thread
import pytest

import pinfold
from pinfold.testing import InMemoryAgentRuntime


class Awaited:
    """Lets the async tests drive a SyncClient."""

    def __init__(self, blocking):
        self._blocking = blocking

    def __getattr__(self, name):
        return Awaited(getattr(self._blocking, name))

    async def __call__(self, *args, **kwargs):
        return await anyio.to_thread.run_sync(partial(self._blocking, *args, **kwargs))

    async def stream_events(self, *args, **kwargs):
        events = self._blocking.stream_events(*args, **kwargs)
        while event := await anyio.to_thread.run_sync(next, events, None):
            yield event


@pytest.fixture(params=["async", "sync", "memory"])
def runtime(request):
    if request.param == "memory":
        return InMemoryAgentRuntime()
    socket = request.getfixturevalue("shared_socket")
    return pinfold.Client(socket) if request.param == "async" else Awaited(pinfold.SyncClient(socket))


@pytest.fixture
async def session_id(runtime):
    session = await runtime.create_session("mock")
    yield session.session_id
    await runtime.stop_session(session.session_id)


async def until_turn_completed(runtime, session_id, turn_id):
    async for event in runtime.stream_events(session_id, types=["agent.turn.completed"]):
        if event.turn_id == turn_id:
            return event
    raise AssertionError("the session ended first")


async def test_a_conversation_left_at_the_end_of_a_turn_and_then_stopped(runtime, tmp_path):
    handle = await runtime.create_session("mock", cwd=tmp_path, company_id="acme", agent_id="dev-1", issue_id=None)
    turn_id = await runtime.post_message(handle.session_id, "Fix the tests.")
    seen = []
    async for event in runtime.stream_events(handle.session_id):
        seen.append(event)
        if event.type == "agent.turn.completed":
            break
    await runtime.stop_session(handle.session_id)
    rest = [event async for event in runtime.stream_events(handle.session_id, after=seen[-1].seq)]

    assert (seen[0].type, seen[0].company_id, seen[0].agent_id) == ("agent.session.started", "acme", "dev-1")
    assert seen[-1].turn_id == turn_id and "Fix the tests." in seen[-1].response
    assert [(event.type, event.reason) for event in rest] == [("agent.session.ended", "stopped")]
    assert [event.seq for event in seen + rest] == list(range(1, len(seen) + 2))
    assert await runtime.list_events(handle.session_id) == seen + rest
    assert await runtime.list_events(handle.session_id, after=1, limit=2) == seen[1:3]
    assert (await runtime.get_session(handle.session_id)).cwd == str(tmp_path)


async def test_a_scripted_turn_has_the_same_grammar(runtime):
    script = [[{"think": "hm"}, {"write": "a/b.txt", "content": "hi"}, {"chunks": 3}]]
    session = await runtime.create_session("mock", prompt="go", options={"script": script})
    events = [event async for event in runtime.stream_events(session.session_id)]

    types = (event.type.removeprefix("agent.") for event in events if event.type != "agent.session.progress")
    assert [name for name, _ in itertools.groupby(types)] == [
        *("session.started", "turn.started", "message.start", "reasoning", "tool.intent", "tool.start", "tool.end"),
        *("message.chunk", "message.text", "message.complete", "turn.completed", "session.ended"),
    ]
    call = next(event for event in events if event.type == "agent.tool.end")
    assert (call.tool_name, call.tool_kind, call.arguments["paths"]) == ("write", "edit", ["a/b.txt"])
    assert (events[-2].response, events[-2].files_changed, events[-1].reason) == ("0 1 2 ", ["a/b.txt"], "completed")
    assert await runtime.fs.read(session.session_id, "a/b.txt") == b"hi"


async def test_a_failed_turn_keeps_the_session_and_an_exit_ends_it(runtime):
    session = await runtime.create_session("mock", options={"script": [[{"fail": "no luck"}], [{"exit": 0}]]})
    failed = await until_turn_completed(
        runtime, session.session_id, await runtime.post_message(session.session_id, "1")
    )
    await runtime.post_message(session.session_id, "2")
    *_, ended = [event async for event in runtime.stream_events(session.session_id)]
    assert (failed.finish_reason, failed.error, ended.reason) == ("failed", "no luck", "crashed")


async def test_an_idle_session_can_be_ended_as_completed(runtime, session_id):
    await until_turn_completed(runtime, session_id, await runtime.post_message(session_id, "hi"))
    assert (await runtime.stop_session(session_id, completed=True)).end_reason == "completed"


async def test_a_session_at_work_never_ends_as_completed(shared_socket):
    client = pinfold.Client(shared_socket)
    session = await client.create_session("mock", prompt="go", options={"script": [[{"sleep": 999}]]})
    await anext(client.stream_events(session.session_id, types=["agent.turn.started"]))
    assert (await client.stop_session(session.session_id, completed=True)).end_reason == "stopped"


async def test_idempotency_keys(runtime):
    key = uuid.uuid4().hex
    first, second = [(await runtime.create_session("mock", idempotency_key=key)).session_id for _ in range(2)]
    keyed = {await runtime.post_message(first, "hi", idempotency_key="k") for _ in range(2)}
    unkeyed = {await runtime.post_message(first, "hi") for _ in range(2)}
    await runtime.stop_session(first)
    assert first == second and len(keyed) == 1 and len(keyed | unkeyed) == 3


async def test_listing_and_deleting(runtime):
    company = uuid.uuid4().hex
    a = (await runtime.create_session("none", company_id=company, labels={"x": "1", "y": "2"})).session_id
    b = (await runtime.create_session("none", company_id=company)).session_id

    async def listed(**filters):
        return [session.session_id for session in await runtime.list_sessions(company_id=company, **filters)]

    assert (await runtime.stop_session(b)).end_reason == "stopped"
    assert (await listed(), await listed(labels={"x": "1"}), await listed(state="ended")) == ([a, b], [a], [b])
    await runtime.delete_session(a)
    assert await listed() == [b]


async def test_a_fork_has_the_files_of_its_turn(runtime):
    script = [[{"write": "f", "content": "one"}], [{"write": "f", "content": "two"}]]
    original = (await runtime.create_session("mock", options={"script": script})).session_id
    first = await runtime.post_message(original, "1")
    await until_turn_completed(runtime, original, await runtime.post_message(original, "2"))
    fork = (await runtime.create_session("none", from_session_id=original, at_turn_id=first)).session_id
    assert [await runtime.fs.read_text(each, "f") for each in (fork, original)] == ["one", "two"]
    for each in (fork, original):
        await runtime.stop_session(each)


async def test_files_are_exact(runtime, session_id):
    assert await runtime.fs.write(session_id, "d/é.txt", "é\r\n") == 4
    await runtime.fs.write(session_id, "/workspace/d/é.txt", b"\xff\0", append=True)
    await runtime.fs.write(session_id, b"d/\xfe", b"")

    assert await runtime.fs.read(session_id, "d/é.txt") == b"\xc3\xa9\r\n\xff\0"
    assert await runtime.fs.read(session_id, "d/é.txt", offset=1, length=2) == b"\xa9\r"
    assert await runtime.fs.read(session_id, "d/é.txt", length=0) == b""
    assert await runtime.fs.read(session_id, "d/é.txt", offset=99) == b""
    assert await runtime.fs.read(session_id, "d/\udcfe") == b""
    entries = await runtime.fs.list(session_id, "d")
    assert [(entry.path, entry.path_base64, entry.size) for entry in entries] == [
        ("d/é.txt", None, 6),
        ("d/\ufffd", "ZC/+", 0),
    ]
    await runtime.fs.delete(session_id, "d", recursive=True)
    assert "d" not in [entry.name for entry in await runtime.fs.list(session_id)]


async def test_a_file_larger_than_one_message(runtime, session_id):
    content = bytes(range(128)) * (17 * 8192)
    await runtime.fs.write(session_id, "big", content, mode=0o444)
    is_same = await runtime.fs.read(session_id, "big") == content
    assert is_same


async def test_the_same_errors(runtime, session_id, tmp_path):
    await runtime.fs.write(session_id, "d/f", "x")
    for error, words, call in [
        (pinfold.InvalidParams, "claude-code", lambda: runtime.create_session("claud")),
        (pinfold.InvalidParams, "memory_mb", lambda: runtime.create_session("mock", sandbox={"memoryMb": 64})),
        (pinfold.InvalidParams, "empty", lambda: runtime.create_session("mock", cwd="")),
        (pinfold.InvalidParams, "script", lambda: runtime.create_session("none", options={"script": [[]]})),
        (pinfold.InvalidParams, "folder", lambda: runtime.fs.write(session_id, "new/", "")),
        (pinfold.TooLarge, "characters", lambda: runtime.post_message(session_id, "x" * 2**20)),
        (pinfold.Unsupported, "no agent", lambda: runtime.create_session("none", prompt="hi")),
        (pinfold.InvalidParams, "empty", lambda: runtime.post_message(session_id, " ")),
        (pinfold.InvalidParams, "content", lambda: runtime.fs.write(session_id, "f", 3)),
        (pinfold.TooLarge, "limit", lambda: runtime.post_message(session_id, "x" * 2**25)),
        (pinfold.NotFound, "absent", lambda: runtime.create_session("mock", cwd=tmp_path / "absent")),
        (pinfold.SessionNotFound, "nope", lambda: runtime.get_session("nope")),
        (pinfold.SessionNotFound, "nope", lambda: anext(runtime.stream_events("nope"))),
        (pinfold.NotFound, "absent", lambda: runtime.fs.read(session_id, "absent")),
        (pinfold.NotFound, "absent", lambda: runtime.fs.delete(session_id, "absent")),
        (pinfold.OutsideWorkspace, "workspace", lambda: runtime.fs.read(session_id, "../x")),
        (pinfold.OutsideWorkspace, "workspace", lambda: runtime.fs.write(session_id, "/workspace2/x", "")),
        (pinfold.Conflict, "recursive", lambda: runtime.fs.delete(session_id, "d")),
        (pinfold.Conflict, "folder", lambda: runtime.fs.read(session_id, "d")),
        (pinfold.Conflict, "folder", lambda: runtime.fs.write(session_id, "d/f/g", "")),
        (pinfold.NotFound, "99999", lambda: runtime.processes.kill(session_id, 99999)),
        (pinfold.NotFound, "nope", lambda: runtime.approvals.respond("nope", True)),
        (pinfold.NotFound, "nope", lambda: runtime.tools.respond(session_id, "nope", "result")),
        (pinfold.SessionNotFound, "nope", lambda: runtime.tools.respond("nope", "call", error="failed")),
    ]:
        with pytest.raises(error, match=words):
            await call()

    await runtime.stop_session(session_id)
    for call in [
        lambda: runtime.post_message(session_id, "hi"),
        lambda: runtime.fs.write(session_id, "f", ""),
        lambda: runtime.processes.list(session_id),
    ]:
        with pytest.raises(pinfold.SessionEnded):
            await call()
    assert await runtime.fs.read_text(session_id, "d/f") == "x"


async def test_the_memory_runtime_refuses_what_it_cannot_do():
    runtime = InMemoryAgentRuntime()
    session_id = (await runtime.create_session("claude-code")).session_id
    assert await runtime.processes.list(session_id) == []
    with pytest.raises(pinfold.Unsupported, match="embedded"):
        await runtime.processes.run(session_id, "true")
    with pytest.raises(pinfold.Unsupported, match="embedded"):
        await runtime.create_session("mock", options={"script": [[{"run": "true"}]]})


def test_the_sync_client_has_every_method():
    def signatures(client):
        groups = {"": client, **{name: getattr(client, name) for name in ("fs", "processes", "workspace", "approvals")}}
        return {
            (group, name): inspect.signature(method).parameters
            for group, owner in groups.items()
            for name, method in inspect.getmembers(owner, inspect.ismethod)
            if not name.startswith("_") and not name.endswith("close")
        }

    assert signatures(pinfold.SyncClient()) == signatures(pinfold.Client())
    assert ("fs", "read_text") in signatures(pinfold.SyncClient())
