"""The files of sandboxed agents, from step to step."""

import json

import pytest

import pinfold
from pinfold.patterns import (
    PatternAgent,
    PatternBuilder,
    PatternFailedError,
    PatternWorkflow,
    run_pattern,
    validate_pattern,
)
from pinfold.runtime import Agent, MemoryStore, RunError, Sequential, SessionRunner
from support.patterns import says
from support.repos import make_repo


@pytest.fixture
def project(tmp_path):
    return make_repo(tmp_path / "project", {"notes": "one\n"})


@pytest.fixture
async def coder(daemon, project):
    """Makes an agent that runs a command. Its capability is its name without the digits."""
    async with pinfold.Client(daemon.socket) as client:

        def make(name, command, result="done", confidence=1):
            script = [[{"run": command}, {"say": json.dumps({"result": result, "confidence": confidence})}]]
            settings = {"sandbox": {"backend": "bubblewrap"}, "defaults": {"options": {"script": script}}}
            runner = SessionRunner("mock", cwd=project, client=client, **settings)
            return PatternAgent.from_runner(runner, Agent(name), capabilities=[name.rstrip("0123456789")])

        yield make


def step(capability, strategy="race", **more):
    return {"id": capability, "agents": {"capabilities": [capability]}, "execution": {"strategy": strategy}, **more}


async def changed(result):
    return sorted(file.path for file in (await result.diff()).files)


async def test_files_flow_through_steps_and_survive_a_resume(coder, project):
    retry = {"min_confidence": 0.5, "on_failure": "retry"}
    steps = [
        step("chain", "sequential"),
        step("plain"),
        step("part", "parallel", aggregation={"strategy": "merge"}),
        {"id": "last", "agents": {"capabilities": ["last"]}, "validation": retry},
    ]
    agents = [coder("chain1", "echo two >> notes"), coder("chain2", "echo three >> notes"), says("p", 1, 1, ["plain"])]
    agents += [coder("part1", "cp notes a", {}), coder("part2", "cp notes b", {})]
    agents += [coder("last1", "touch rejected", confidence=0.1), coder("last2", "cat a b > both")]
    pattern, options = PatternBuilder("p").steps(steps).build(), {"run_id": "r1", "store": MemoryStore()}
    first = await run_pattern(pattern, {}, agents, **options)
    again = await run_pattern(pattern, {}, agents, **options)
    assert again.session_id == first.session_id and await changed(again) == ["a", "b", "both", "notes"]
    await again.apply()
    assert (project / "both").read_text() == "one\ntwo\nthree\n" * 2


async def test_a_conflict_names_its_files_and_keeps_the_work_before_it(coder):
    steps = [step("start"), step("part", "parallel", aggregation={"strategy": "merge"})]
    agents = [coder("start", "touch kept"), coder("part1", "echo a > notes", {}), coder("part2", "echo b > notes", {})]
    with pytest.raises(PatternFailedError, match="part1, part2 conflict in 'notes'") as failure:
        await run_pattern(PatternBuilder("p").steps(steps).build(), {}, agents)
    assert (failure.value.reason, await changed(failure.value.outcome)) == ("merge_conflict", ["kept"])
    with pytest.raises(RunError, match="nothing was applied"):
        await failure.value.outcome.apply()


@pytest.mark.parametrize(
    ("commands", "files", "expected"),
    [
        (["touch a", "touch b"], None, "v., v. changed files in different ways"),
        (["touch a", "true"], None, "v1 was outvoted, but changed files"),
        (["true", "touch b"], None, ["b"]),
        (["touch a", "touch b"], "winner", ["b"]),
        (["touch a", "touch b"], "merge", ["a", "b"]),
        (["touch a", "touch b"], "discard", None),
    ],
)
async def test_a_vote_chooses_among_files_only_when_told_how(coder, commands, files, expected):
    pattern = PatternBuilder("p").agents().parallel(files=files).voting().build()
    agents = [coder("v1", commands[0], "no"), coder("v2", commands[1], "yes"), says("v3", "yes", 0.5)]
    if isinstance(expected, str):
        with pytest.raises(PatternFailedError, match=expected):
            await run_pattern(pattern, {}, agents)
    else:
        outcome = await run_pattern(pattern, {}, agents)
        assert (outcome.session_id and await changed(outcome)) == expected


async def test_files_pass_through_patterns_in_a_workflow(coder):
    pattern = PatternBuilder("p").agents().race().build()
    members = [
        PatternWorkflow(pattern, [coder("a", "touch a")]),
        lambda task: run_pattern(pattern, task, [coder("b", "cp a b")]),
        PatternWorkflow(pattern, [coder("c", "cp b c")]),
    ]
    assert await changed(await Sequential(members).run("Go")) == ["a", "b", "c"]


def test_a_choice_of_files_that_cannot_be_made_is_an_error():
    builder = PatternBuilder("p").agents().parallel(files="winner").merge()
    assert [error.path for error in validate_pattern(builder.build()).errors] == ["execution.files"]
