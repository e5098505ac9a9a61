import json
import os
import random
import signal
import subprocess
import sys
from collections import Counter

import anyio
import pytest

from pinfold.contract.usage import Usage
from pinfold.patterns import PatternAgent, PatternBuilder, PatternFailedError, PatternWorkflow, run_pattern
from pinfold.runtime import Budget, MemoryStore, PatternHooks, Sequential, WorkflowChangedError
from pinfold.runtime.budget import charge
from pinfold.testing import Reply
from support.clock import virtual_time
from support.patterns import statuses


class Panel:
    """Agents that cost a dollar each time that they are asked."""

    def __init__(self, *names):
        self.asked, self.failing, self.hanging = [], set(), set()
        self.agents = [PatternAgent(name, [], self.answer) for name in names]
        self.store = MemoryStore()

    async def answer(self, task):
        self.asked.append(task.agent)
        charge(Usage(cost_usd=1))
        if task.agent in self.hanging:
            await anyio.sleep_forever()
        if task.agent in self.failing:
            return "no answer"
        return {"result": "yes", "confidence": 0.9}

    async def run(self, builder, given="text", **options):
        self.asked.clear()
        return await run_pattern(builder.build(), given, self.agents, run_id="r1", store=self.store, **options)


def vote(**options):
    return PatternBuilder("vote").agents().parallel(**options).voting()


async def test_a_finished_run_is_replayed_with_its_costs_even_under_a_spent_budget():
    panel = Panel("a", "b", "c")
    first = await panel.run(vote())
    with Budget(1):
        second = await panel.run(vote())
    assert (second.output, second.usage.cost_usd, panel.asked) == ("yes", 3, [])
    assert [(each.replayed, each.duration) for each in second.answers] == [
        (True, each.duration) for each in first.answers
    ]


@pytest.mark.parametrize("validation", [{}, {"on_failure": "fallback", "fallback": {"value": "unsure"}}])
async def test_after_a_failure_only_the_agents_that_failed_are_asked_again(validation):
    panel = Panel("a", "b", "c")
    panel.failing, panel.hanging = {"b"}, {"c"}
    with virtual_time():
        try:
            assert not (await panel.run(vote(timeout=1).validation(**validation))).succeeded
        except PatternFailedError:
            assert not validation
    panel.failing = panel.hanging = set()
    outcome = await panel.run(vote(timeout=60).validation(**validation))
    assert (outcome.succeeded, outcome.confidence, panel.asked) == (True, 1, ["b", "c"])


@pytest.mark.parametrize(
    ("builder", "status"),
    [
        (PatternBuilder("race").agents().race(), "cancelled"),
        (vote(timeout=1), "timeout"),
        (vote().agents(task_timeout=1), "timeout"),
    ],
)
async def test_an_agent_that_was_left_behind_is_not_asked_again_and_keeps_its_cost(builder, status):
    panel = Panel("slow", "b", "c")
    panel.hanging = {"slow"}
    with virtual_time():
        first = await panel.run(builder.output({"execution": "$execution"}))
    panel.hanging = set()
    second = await panel.run(builder)
    assert (second.output, second.usage, statuses(second), panel.asked) == (
        first.output,
        first.usage,
        statuses(first),
        [],
    )
    assert (second.answers[0].status, second.answers[0].usage.cost_usd) == (status, 1)


async def test_a_change_is_refused_by_name_before_any_agent_runs():
    def stepped(*ids):
        return PatternBuilder("p").steps([{"id": "one", "agents": {}}, *({"id": id, "pattern": "vote"} for id in ids)])

    panel, inner = Panel("a", "b", "c"), [vote().build()]
    await panel.run(stepped("two"), patterns=inner)
    for builder, given, patterns, step in [
        (stepped("second"), "text", inner, "two"),
        (stepped("two", "three"), "text", inner, "three"),
        (stepped("two"), "text", [vote().voting(method="unanimous").build()], "two/vote@1.0.0"),
        (stepped("two"), "other", inner, ""),
    ]:
        with pytest.raises(WorkflowChangedError) as refusal:
            await panel.run(builder, given, patterns=patterns)
        assert (refusal.value.step, panel.asked) == (step, [])
    panel.agents.pop()
    with pytest.raises(WorkflowChangedError, match="'one/c' is gone"):
        await panel.run(stepped("two"), patterns=inner)


async def test_a_pattern_resumes_with_the_workflow_around_it():
    panel, heard, outage = Panel("a"), [], [ConnectionError()]

    def publish(task):
        if outage:
            raise outage.pop()
        return task

    def workflow(step):
        pattern = PatternBuilder("p").steps([{"id": step, "agents": {}}]).build()
        return Sequential([PatternWorkflow(pattern, panel.agents), publish])

    options = {"run_id": "r1", "store": panel.store}
    assert not (await workflow("ask").run("text", **options)).succeeded
    result = await workflow("ask").run("text", hooks=PatternHooks(on_event=heard.append), **options)
    assert (result.final_content, result.steps[0].replayed, panel.asked) == ("yes", True, ["a"])
    assert [event.step_name for event in heard if event.type == "pattern.step.complete"][:2] == ["ask", "p"]
    with pytest.raises(WorkflowChangedError, match="'p/ask' is gone"):
        await workflow("poll").run("text", **options)


# For each line on stdin, a child runs the pattern and kills itself after that many calls of Pinfold's functions.
KILLED = """
import asyncio, itertools, json, os, signal, sys, threading, zlib
from pinfold.patterns import *
from pinfold.runtime import RunResult, SQLiteStore, Usage

async def answer(task):
    asked = zlib.crc32(json.dumps([task.step, task.input]).encode())
    os.write(log, f"{task.step}:{task.agent}:{asked}\\n".encode())
    await asyncio.sleep(3600 if (task.step, task.agent) == ("race", "a") else 0)
    if (task.step, task.agent) == ("vote.poll", "b"):
        raise ConnectionError("429")
    confidence = 0.1 if (task.step, task.agent) in [("retry", "a"), ("race", "b")] else 0.9
    result = {"by": [task.agent]} if task.step == "merge" else asked
    return RunResult("", output={"result": result, "confidence": confidence}, usage=Usage(cost_usd=0.25))

def step(id, execution, **more):
    return {"id": id, "agents": {}, "execution": execution, **more}

side_by_side = {"strategy": "parallel"}
inner = PatternBuilder("inner").steps([step("poll", side_by_side, aggregation={"strategy": "voting"})]).build()
pattern = PatternBuilder("outer").steps([
    {"id": "retry", "agents": {}, "validation": {"min_confidence": 0.5, "on_failure": "retry"}},
    step("race", {"strategy": "race", "min_confidence": 0.5}, input="$retry"),
    {"id": "vote", "pattern": "inner", "input": "$race"},
    step("merge", side_by_side, aggregation={"strategy": "merge"}, input="$vote"),
    step("chain", {"strategy": "sequential"}, input="$merge"),
]).build()
agents = [PatternAgent(name, [], answer) for name in "abc"]

def run(name):
    return asyncio.run(run_pattern(pattern, "Go", agents, patterns=[inner], run_id=name, store=SQLiteStore("runs.db")))

log = os.open(os.devnull, os.O_WRONLY)
run("first")  # spares each child the late imports
for line in sys.stdin:
    name, moment = json.loads(line)
    if (child := os.fork()) == 0:
        log, calls = os.open(f"{name}.log", os.O_WRONLY | os.O_APPEND | os.O_CREAT), itertools.count()
        def count(frame, event, argument):
            if event == "call" and frame.f_code.co_filename.endswith(("rounds.py", "running.py", "records.py")):
                if next(calls) == moment:
                    os.kill(os.getpid(), signal.SIGKILL)
        sys.setprofile(count)
        threading.setprofile(count)
        outcome = run(name)
        sys.setprofile(None)
        answered = [(each.step, each.agent) for each in outcome.answers if each.succeeded and each.step != "race"]
        print(json.dumps([outcome.succeeded, outcome.output, outcome.confidence, answered]), flush=True)
        os._exit(0)
    if code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        print(code, flush=True)
"""


def test_kills_at_seeded_random_moments_change_no_result_and_repeat_only_what_was_in_flight(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", KILLED], cwd=tmp_path, **pipes) as program:

        def call(name, moment):
            print(json.dumps([name, moment]), file=program.stdin, flush=True)
            return json.loads(program.stdout.readline())

        expected, needed, all_kills = call("whole", -1), (tmp_path / "whole.log").read_text().split(), 0
        assert expected[0] and len(needed) == 14
        for seed in range(100):
            moments, kills = random.Random(seed), 0
            while (ending := call(f"run{seed}", moments.randrange(1200 + 300 * kills))) == -signal.SIGKILL:
                kills += 1
            paid = (tmp_path / f"run{seed}.log").read_text().split()
            assert (ending, set(paid)) == (expected, set(needed)), seed
            assert len(paid) <= len(needed) + 3 * kills, seed  # at most three agents work at once
            if (all_kills := all_kills + kills) >= 16:
                break
        assert all_kills >= 16


# The same for the command. What it prints goes to files, so that stdout has only each child's exit code.
KILLED_COMMAND = """
import itertools, json, os, signal, sys, threading, anthropic.resources, jsonschema, pinfold.cli.commands.pattern.run
from pinfold.cli.main import main

for line in sys.stdin:
    name, moment = json.loads(line)
    if (child := os.fork()) == 0:
        for descriptor in 1, 2:
            os.dup2(os.open(f"{name}.{descriptor}", os.O_WRONLY | os.O_TRUNC | os.O_CREAT), descriptor)
        calls = itertools.count()
        def count(frame, event, argument):
            if event == "call" and frame.f_code.co_filename.endswith(("rounds.py", "records.py")):
                if next(calls) == moment:
                    os.kill(os.getpid(), signal.SIGKILL)
        sys.setprofile(count)
        threading.setprofile(count)
        sys.argv[1:] = f"pattern run p.yaml --agents a.yaml --input run={name} --run-id {name} --store runs.db".split()
        code = main()
        sys.stdout.flush()
        os._exit(code)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.mark.long
def test_the_command_survives_kills_at_seeded_random_moments(tmp_path, model):
    model.add(Reply(json.dumps({"result": "yes", "confidence": 0.9}), times=None))
    sequence = {"name": "p", "input": {"run": "string"}, "agents": {}, "execution": {"strategy": "sequential"}}
    agents = [{"name": name, "kind": "anthropic", "model": "claude-sonnet-4-6"} for name in "abcd"]
    (tmp_path / "p.yaml").write_text(json.dumps(sequence))
    (tmp_path / "a.yaml").write_text(json.dumps({"agents": agents}))
    env = os.environ | {f"ANTHROPIC_{name.upper()}": value for name, value in model.model_api("claude-code").items()}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", KILLED_COMMAND], cwd=tmp_path, env=env, **pipes) as program:

        def call(name, moment):
            print(json.dumps([name, moment]), file=program.stdin, flush=True)
            return int(program.stdout.readline())

        for seed in range(2):
            name, moments = f"run{seed}", random.Random(seed)
            assert [call(name, moments.randrange(80, 150)) for _ in range(2)] == [-signal.SIGKILL] * 2
            code, said = call(name, -1), (tmp_path / f"{name}.2").read_text()
            assert (code, json.loads((tmp_path / f"{name}.1").read_text())) == (0, "yes"), said
            paid = Counter(body for each in model.requests if name in (body := json.dumps(each.body)))
            assert len(paid) == 4 and paid.total() <= 4 + 2 and "replayed" in said, said
