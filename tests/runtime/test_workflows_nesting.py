"""Every workflow, and a plain agent, inside every workflow."""

import itertools
from types import SimpleNamespace

import anyio
import pytest

from pinfold.runtime import (
    Agent,
    Budget,
    ConversationLoop,
    DelegateFailedError,
    EvaluatorLoop,
    FixedBackoff,
    MockRunner,
    Parallel,
    RetryLoop,
    RunResult,
    Sequential,
    Step,
    StepFailedError,
    TaskLoop,
    blackboard,
    hierarchical,
    supervisor,
    swarm,
)
from support.workflows import ScriptedRunner


async def repeat_back(task):
    return task


async def closed():
    return None


async def achieved(goal, output):
    return True, "", True


async def perfect(task, output):
    return 1, ""


AROUND = {
    "Sequential": lambda member: Sequential([member]),
    "Parallel": lambda member: Parallel([member]),
    "TaskLoop": lambda member: TaskLoop(member, SimpleNamespace(evaluate=achieved)),
    "EvaluatorLoop": lambda member: EvaluatorLoop(member, SimpleNamespace(evaluate=perfect)),
    "RetryLoop": lambda member: RetryLoop(member, backoff=FixedBackoff(0)),
    "ConversationLoop": lambda member: ConversationLoop(member, input_fn=closed),
    "supervisor": lambda member: supervisor(repeat_back, [member]),
    "swarm": lambda member: swarm([member]),
    "hierarchical": hierarchical,
    "blackboard": lambda member: blackboard([member], max_iterations=1),
}


@pytest.fixture(params=itertools.product(AROUND, [*AROUND, "agent"]), ids="-".join)
def nest(request):
    outer, inner = request.param
    return lambda member: AROUND[outer](AROUND[inner](member) if inner in AROUND else member)


async def test_task_context_files_and_usage_go_down_and_come_back(nest):
    runner = ScriptedRunner("the answer")
    leaf = Step(Agent("a"), lambda context: f"{context['given']} {context['task']}", name="leaf", output_key="found")
    result = await nest(leaf).run("the job", {"given": "hint"}, runner=runner, from_session_id="base")
    [message] = runner.messages
    assert message.startswith("hint") and "the job" in message and runner.files == ["base"]
    assert result.succeeded and "the answer" in result.final_content
    assert result.final_context == {"given": "hint", "found": "the answer"}
    assert (result.total_input_tokens, result.session_id, result.sessions["leaf"]) == (10, "s1", "s1")


async def test_a_run_that_has_not_succeeded_fails_all_around_it(nest):
    runner = ScriptedRunner(RunResult("half", finish_reason="max_iterations"))
    try:
        result = await nest(Agent("a")).run("go", runner=runner)
        assert not result.succeeded
        error = result.error
    except (StepFailedError, DelegateFailedError) as raised:
        error = raised
    while isinstance(error, DelegateFailedError):
        error = error.__cause__
    assert error.reason == "max_iterations"


async def test_a_budget_spent_inside_is_the_reason_outside(nest):
    runner = MockRunner().add_response("*", "ok", cost_usd=1)
    with Budget(usd=1):
        result = await nest(Sequential([Agent("a"), Agent("b")])).run("go", runner=runner)
    assert (result.exit_reason, result.usage.cost_usd, len(runner.call_history)) == ("budget", 1, 1)


async def test_cancelling_reaches_the_innermost(nest):
    wound_up = []

    async def leaf(task):
        try:
            scope.cancel()
            await anyio.sleep_forever()
        finally:
            wound_up.append(True)

    with anyio.CancelScope() as scope:
        await nest(leaf).run("go")
    assert scope.cancelled_caught and wound_up == [True]
