import json
import random
import signal
import sqlite3
import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import Enum
from pathlib import Path

import anyio
import pytest
from pydantic import BaseModel

from pinfold.contract.errors import Conflict
from pinfold.runtime import (
    Agent,
    ConfigError,
    Conversation,
    ConversationLoop,
    FixedBackoff,
    LLMError,
    MemoryStore,
    Parallel,
    RetryLoop,
    RunResult,
    Sequential,
    SQLiteStore,
    Step,
    TaskLoop,
    ToolCallRecord,
    WorkflowChangedError,
    supervisor,
    swarm,
)
from support.manual import assert_shows, run_example, runs
from support.workflows import ScriptedRunner

A, B = Agent("a"), Agent("b")


class Crash(BaseException):
    """Like a kill, it leaves no record."""


@pytest.fixture
def run(tmp_path):
    return {"run_id": "r1", "store": SQLiteStore(tmp_path / "runs.db")}


def crashing_once():
    pending = [Crash()]

    async def last(task):
        if pending:
            raise pending.pop()
        return task

    return last


async def crashed_then_resumed(member, run, **options):
    workflow = Sequential([member, crashing_once()])
    with pytest.raises(Crash):
        await workflow.run("Go", **run, **options)
    return await workflow.run("Go", **run, **options)


@pytest.mark.parametrize("in_memory", [False, True])
async def test_finished_steps_are_replayed_with_their_cost_and_the_rest_run(run, in_memory):
    runner = ScriptedRunner("one", "two")
    run |= {"store": MemoryStore()} if in_memory else {}
    result = await crashed_then_resumed(Sequential([A, B]), run, runner=runner)
    assert (result.final_content, len(runner.calls), result.usage.cost_usd) == ("two", 2, 2)
    assert [step.replayed for step in result.steps] == [True, False]


async def test_another_id_shares_nothing(run):
    runner = ScriptedRunner("one", "two")
    assert (await Sequential([A]).run("Go", runner=runner, **run)).final_content == "one"
    assert (await Sequential([A]).run("Go", runner=runner, **run | {"run_id": "r2"})).final_content == "two"


async def test_a_budget_covers_all_the_calls_of_a_run(run):
    runner, workflow = ScriptedRunner(), Sequential([A, A, A])
    for usd, reason, calls in (2, "budget", 2), (2, "budget", 2), (3, "completed", 3):
        result = await workflow.run("Go", runner=runner, budget_usd=usd, **run)
        assert (result.exit_reason, len(runner.calls), result.usage.cost_usd) == (reason, calls, calls)


async def test_a_failure_that_ended_the_run_is_tried_again_and_so_is_what_followed_from_it(run):
    runner = ScriptedRunner("one", LLMError("429"), "from one", "two", "from two")
    workflow = Sequential([A, B, A], continue_on_error=True)
    assert not (await workflow.run("Go", runner=runner, **run)).succeeded
    result = await workflow.run("Go", runner=runner, **run)
    assert (result.succeeded, result.final_content, runner.messages[3:]) == (True, "from two", ["one", "two"])


async def test_a_failure_that_was_retried_is_replayed_as_its_class_and_without_the_wait(run):
    runner, retries = ScriptedRunner(LLMError("busy", status=429), "fine"), []
    retry = RetryLoop(
        A, backoff=FixedBackoff(0), retryable_errors=[LLMError], on_retry=lambda *seen: retries.append(seen)
    )
    result = await crashed_then_resumed(retry, run, runner=runner)
    assert (result.final_content, len(runner.calls), len(retries)) == ("fine", 2, 1)
    error = result.steps[0].value.steps[0].error
    assert (type(error), str(error), error.status) == (LLMError, "busy", 429)


async def test_a_later_failure_does_not_reopen_one_that_was_retried(run):
    runner = ScriptedRunner(LLMError("busy"), "fine", LLMError("down"), "done")
    workflow = Sequential([RetryLoop(A, backoff=FixedBackoff(0)), B])
    await workflow.run("Go", runner=runner, **run)
    assert ((await workflow.run("Go", runner=runner, **run)).final_content, len(runner.calls)) == ("done", 4)


async def test_a_loop_goes_on_when_its_limit_is_raised(run):
    runner = ScriptedRunner("no", "no", "TASK_COMPLETE")
    assert (await TaskLoop(A, max_iterations=2).run("Go", runner=runner, **run)).exit_reason == "max_iterations"
    result = await TaskLoop(A, max_iterations=5).run("Go", runner=runner, **run)
    assert (result.exit_reason, result.iterations, len(runner.calls)) == ("goal_achieved", 3, 3)


@pytest.mark.parametrize(
    "group",
    [
        lambda members: Parallel(members, min_successes=1),
        lambda members: swarm(members, timeout=0.5),
        lambda members: swarm([Step(members[0], timeout=0.01), members[1]]),
    ],
)
async def test_what_lost_a_race_or_was_late_does_not_start_again(run, group):
    started = []

    async def slow():
        started.append("slow")
        await anyio.sleep_forever()

    async def quick():
        started.append("quick")
        return "quick"

    assert (await crashed_then_resumed(group([slow, quick]), run)).final_content == "quick"
    assert sorted(started) == ["quick", "slow"]


async def test_a_resumed_run_takes_the_same_turns(run):
    choices, runner = iter(["b", "a"]), ScriptedRunner()
    team = supervisor(Agent("lead"), [A, B], route=lambda *_: next(choices))
    await crashed_then_resumed(Step(team, when=lambda _: not runner.calls), run, runner=runner)
    assert [call.agent for call in runner.calls] == ["b", "lead"]


async def test_a_workflow_that_a_function_starts_resumes_too(run):
    runner, inner = ScriptedRunner("one"), Sequential([A, crashing_once()])

    async def outer(task):
        return await inner.run(task)

    with pytest.raises(Crash):
        await Sequential([outer]).run("Go", runner=runner, **run)
    for _ in range(2):
        result = await Sequential([outer]).run("Go", runner=runner, **run)
        assert (result.final_content, len(runner.calls), result.usage.cost_usd) == ("one", 1, 1)


async def test_a_dialogue_asks_shows_and_stores_nothing_twice(run):
    typed, shown, runner = iter(["Hi", Crash(), "More", None]), [], ScriptedRunner("one", "two")

    async def listen():
        if isinstance(said := next(typed), Crash):
            raise said
        return said

    loop = ConversationLoop(A, input_fn=listen, output_fn=shown.append, store=run["store"])
    with pytest.raises(Crash):
        await loop.run(runner=runner, **run)
    result = await loop.run(runner=runner, **run)
    stored = await Conversation(result.conversation_id, "a", store=run["store"]).load()
    assert ([each.content for each in stored], shown) == (["Hi", "one", "More", "two"], ["one", "two"])
    assert runner.calls[1].options["history"] == stored[:2]


def first():
    return [Step(A, "Plan", name="plan"), Step(TaskLoop(B), lambda _: "Fix", name="fix")]


@pytest.mark.parametrize(
    ("steps", "task", "named"),
    [
        (first()[:1], "Go", "fix"),
        ([*first(), Step(A, name="docs")], "Go", "docs"),
        (first()[::-1], "Go", "fix"),
        ([Step(A, "Think", name="plan"), first()[1]], "Go", "plan"),
        ([Step(Agent("a", "Be brief."), "Plan", name="plan"), first()[1]], "Go", "plan"),
        ([first()[0], Step(TaskLoop(Agent("b", model="other")), lambda _: "Fix", name="fix")], "Go", "fix/b"),
        ([first()[0], Step(TaskLoop(B), lambda _: "Break", name="fix")], "Go", "fix/b"),
        (first(), "Another task", ""),
    ],
)
async def test_a_changed_workflow_is_refused_by_its_step_and_the_records_stay(run, steps, task, named):
    runner = ScriptedRunner("TASK_COMPLETE")
    await Sequential(first()).run("Go", runner=runner, **run)
    with pytest.raises(WorkflowChangedError, match=repr(named) if named else "another task") as refusal:
        await Sequential(steps).run(task, runner=runner, **run)
    assert refusal.value.step == named
    assert ((await Sequential(first()).run("Go", runner=runner, **run)).succeeded, len(runner.calls)) == (True, 2)


class Colour(Enum):
    RED = "red"


@dataclass(frozen=True)
class Point:
    x: float
    colour: Colour


async def test_values_come_back_with_their_types(run):
    class Local(BaseModel):
        points: list[Point]

    value = {
        (1, 2): [b"\xff", {3}, Path("a"), datetime.now(UTC), "\ud800", float("inf"), ["dict", []]],
        "model": Local(points=[Point(1.5, Colour.RED)]),
    }
    result = await crashed_then_resumed(lambda: value, run)
    assert result.steps[0].output == value
    assert result.steps[0].output is not value


async def test_a_tools_result_that_is_not_data_is_kept_as_the_model_saw_it(run):
    class Page:
        def __str__(self):
            return "a page"

    runner = ScriptedRunner(RunResult("done", tool_calls=[ToolCallRecord("1", "look", {}, result=Page())]))
    assert (await crashed_then_resumed(A, run, runner=runner)).steps[0].value.tool_calls[0].result == '"a page"'


async def test_a_value_that_cannot_be_recorded_is_refused_by_its_step(run):
    with pytest.raises(ConfigError, match="the step 'open', as it holds a object"):
        await Sequential([Step(lambda: object(), name="open")]).run(**run)


async def test_a_record_cannot_name_code_to_run(run, tmp_path):
    workflow = Sequential([lambda: Point(1, Colour.RED)])
    await workflow.run(**run)
    forged = json.dumps(["tuple", [["object", "subprocess", "Popen", ["dict", [["args", "true"]]]], None]])
    with sqlite3.connect(tmp_path / "runs.db") as database:
        database.execute("UPDATE run_records_1 SET value = ? WHERE key LIKE '%/call'", [forged])
    database.close()
    with pytest.raises(WorkflowChangedError, match="not data"):
        await workflow.run(**run)


@pytest.mark.parametrize("in_memory", [False, True])
async def test_one_call_at_a_time_has_a_run(run, in_memory):
    run |= {"store": MemoryStore()} if in_memory else {}

    async def again():
        return await workflow.run(**run)

    workflow = Sequential([again])
    assert isinstance((await workflow.run(**run)).error, Conflict)


@pytest.mark.parametrize("options", [{"run_id": "r1"}, {"store": MemoryStore()}, {"run_id": "r1", "store": "a.db"}])
async def test_an_id_and_a_store_go_together(options):
    with pytest.raises(ConfigError, match="needs a"):
        await Sequential([lambda: "ok"]).run(**options)


async def test_runs_live_beside_the_conversations_of_the_first_format(tmp_path):
    with sqlite3.connect(path := tmp_path / "old.db") as database:
        database.executescript(Path(__file__).with_name("conversations-1.sql").read_text())
        [(conversation_id,), *_] = database.execute("SELECT id FROM conversations")
    database.close()
    before = await SQLiteStore(path).get_messages(conversation_id)
    await Sequential([lambda: "ok"]).run(run_id="r1", store=SQLiteStore(path))
    assert await SQLiteStore(path).get_messages(conversation_id) == before != []


# Each line on stdin is a child that runs the workflow and kills itself after that many calls of any function in
# pinfold.runtime. Forking spares each child the imports.
KILLED = """
import asyncio, hashlib, itertools, json, os, signal, sys, threading
from pinfold.runtime import *

class Runner:
    async def run(self, agent, message, **options):
        reply = f"{agent.name}-{hashlib.md5(message.encode()).hexdigest()[:6]}"
        os.write(log, reply.encode() + b"\\n")
        await asyncio.sleep(0)
        return RunResult(reply, usage=Usage(input_tokens=1, cost_usd=0.25))

class Third:
    def evaluate(self, goal, output, context):
        return context["rounds"] == 3, output, True

def counted(result, context):
    return {"rounds": context.get("rounds", 0) + 1}

class Length:
    def evaluate(self, task, output):
        return 0.1, output

loop = TaskLoop(Step(Agent("fix"), context_extractor=counted), Third())
drafts = swarm([EvaluatorLoop(Agent("draft"), Length(), min_improvement=0, max_refinements=2), Agent("rival")])
branches = Parallel([loop, drafts, supervisor(Agent("lead"), [Agent("x"), Agent("y")], max_rounds=2)])
desk = hierarchical(HierarchicalNode(Agent("desk"), children=[HierarchicalNode(Agent("clerk"), tags=["critic"])]))

async def started_by_a_function(task):
    return await Sequential([RetryLoop(desk), Agent("sign")]).run(task)

board = blackboard([Agent("critic")], max_iterations=2)
workflow = Sequential([Agent("plan"), branches, board, started_by_a_function])

def killer(moment):
    calls = itertools.count()
    def profile(frame, event, argument):
        if event == "call" and "runtime" in frame.f_code.co_filename and next(calls) == moment:
            os.kill(os.getpid(), signal.SIGKILL)
    return profile

for line in sys.stdin:
    name, moment = json.loads(line)
    if (child := os.fork()) == 0:
        log = os.open(f"{name}.log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        sys.setprofile(profile := killer(moment))
        threading.setprofile(profile)
        result = asyncio.run(workflow.run("Go", runner=Runner(), run_id=name, store=SQLiteStore("runs.db")))
        sys.setprofile(None)
        print(json.dumps([result.exit_reason, result.final_content, result.usage.cost_usd]), flush=True)
        os._exit(0)
    if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        print(status, flush=True)
"""


@pytest.mark.long
def test_kills_at_seeded_random_moments_change_no_result_and_repeat_only_what_was_in_flight(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": tmp_path}
    with subprocess.Popen([sys.executable, "-c", KILLED], **pipes) as program:

        def call(name, moment):
            print(json.dumps([name, moment]), file=program.stdin, flush=True)
            return json.loads(program.stdout.readline())

        whole, needed = call("whole", -1), (tmp_path / "whole.log").read_text().split()
        assert whole[::2] == ["completed", 0.25 * len(needed)]
        kills_in_all = 0
        for seed in range(12):
            moments, kills = random.Random(seed), 0
            while (result := call(f"run{seed}", moments.randrange(3500 + 500 * kills))) == -signal.SIGKILL:
                kills += 1
            paid = (tmp_path / f"run{seed}.log").read_text().split()
            assert (result, set(paid)) == (whole, set(needed)), seed
            assert len(paid) - len(needed) <= 4 * kills, seed  # four branches run at once
            kills_in_all += kills
        assert kills_in_all >= 12


@runs("docs/runtime/resuming.md python", "docs/runtime/resuming.md text")
def test_the_manuals_example(blocks, tmp_path):
    example, shown = blocks
    assert_shows(shown, run_example(example, tmp_path))
