"""The handles on a sandbox and on a process, and the blocking client's streams."""

import anyio
import pytest

import pinfold
from pinfold.client.blocking import iterate
from pinfold.contract.limits import MAX_LOG_BYTES
from pinfold.testing import InMemoryAgentRuntime
from support.rpc import eventually


async def test_output_says_what_was_dropped_and_a_cancelled_run_is_killed(shared_socket):
    async with pinfold.Client(shared_socket) as client:
        async with await client.create_sandbox() as box:
            process = await box.start(f"head -c {MAX_LOG_BYTES + 5} /dev/zero", name="zeros")
            await process.wait()
            parts = [part async for part in (await box.process(process.process_id)).output()]
            assert (parts[0].offset, parts[0].dropped, sum(len(part.data) for part in parts)) == (5, 5, MAX_LOG_BYTES)
            assert [each.name for each in await box.started()] == ["zeros"]

            async with anyio.create_task_group() as tasks:
                tasks.start_soon(box.run, "echo $$ >draft; mv draft pid; exec sleep 600")
                await box.run("until [ -e pid ]; do sleep 0.02; done")
                tasks.cancel_scope.cancel()
            assert (await box.run("while kill -0 $(cat pid); do sleep 0.02; done", timeout=60)).exit_code == 0
        assert (await client.get_session(box.session_id)).end_reason == "completed"
        assert await box.files.exists("pid")


@pytest.mark.parametrize("in_memory", [False, True])
async def test_folders_act_alike_in_memory(shared_socket, in_memory):
    async with InMemoryAgentRuntime() if in_memory else pinfold.Client(shared_socket) as client:
        files = (await client.create_sandbox()).files
        await files.mkdir("a/empty")
        await files.write("a/file", "abc")
        await files.move("a", "b/c")
        assert [each.path for each in await files.list(recursive=True)] == ["b", "b/c", "b/c/empty", "b/c/file"]
        assert ((await files.stat("b/c/file")).size, await files.exists("a")) == (3, False)
        assert [part async for part in files.stream("b/c/file")] == [b"abc"]
        with pytest.raises(pinfold.Conflict):
            await files.move("b/c/file", "b/c/empty")
        with pytest.raises(pinfold.InvalidParams):
            await files.move("b", "b/d")


def test_a_blocking_stream_reads_only_so_far_ahead_and_is_closed_when_dropped():
    made, closed = [], []

    async def endless():
        try:
            while True:
                made.append(len(made))
                yield made[-1]
        finally:
            closed.append(True)

    items = iterate(endless(), ahead=10)
    assert [next(items) for _ in range(25)] == list(range(25))
    del items
    eventually(lambda: closed)
    assert len(made) <= 40


def test_a_blocking_stream_gives_its_items_before_its_error():
    async def failing():
        yield 1
        raise pinfold.NotFound("gone")

    items = iterate(failing(), ahead=10)
    assert next(items) == 1
    with pytest.raises(pinfold.NotFound):
        next(items)
