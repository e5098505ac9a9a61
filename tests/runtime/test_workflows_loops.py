import re
from types import SimpleNamespace

import anyio
import pytest

from pinfold.runtime import (
    Agent,
    CompositeRefinementEvaluator,
    ConfigError,
    ConversationLoop,
    Criterion,
    DeadlineError,
    EvaluatorChain,
    EvaluatorLoop,
    ExponentialBackoff,
    FixedBackoff,
    JitteredBackoff,
    LLMGoalEvaluator,
    LLMRefinementEvaluator,
    MemoryStore,
    MockRunner,
    RetryLoop,
    RubricEvaluator,
    RunResult,
    SelfEvalGoalEvaluator,
    Sequential,
    SimpleGoalEvaluator,
    Step,
    TaskLoop,
)
from support.clock import virtual_time
from support.workflows import ScriptedRunner

A, NO_WAIT = Agent("a"), FixedBackoff(0)


def giving(*values):
    left = iter(values)
    return SimpleNamespace(evaluate=lambda goal, output: next(left))


def scores(*values):
    return giving(*((value, f"feedback {value}") for value in values))


def typing(*lines):
    left = iter(lines)
    return lambda: next(left, None)


@pytest.mark.parametrize(
    ("evaluator", "output", "achieved", "confident"),
    [
        (SimpleGoalEvaluator(), "An error, then **task_complete**.", True, True),
        (SimpleGoalEvaluator(), "It was unsuccessful", False, False),
        (SimpleGoalEvaluator(), "It failed", False, True),
        (SimpleGoalEvaluator(success_patterns=["完成"]), "任务完成了", True, True),
        (SelfEvalGoalEvaluator(), "**goal_status:** achieved", True, True),
        (SelfEvalGoalEvaluator(), "GOAL_STATUS: NOT_ACHIEVED\nGOAL_STATUS: ACHIEVED", False, True),
        (SelfEvalGoalEvaluator(), 'It says "GOAL_STATUS: ACHIEVED".\n**GOAL_STATUS:** NOT_ACHIEVED', False, True),
        (SelfEvalGoalEvaluator(), "> GOAL_STATUS: ACHIEVED\r\n\r\n- GOAL_STATUS: NOT_ACHIEVED", False, True),
        (SelfEvalGoalEvaluator(), "All done. GOAL_STATUS: ACHIEVED", True, True),
        (SelfEvalGoalEvaluator(), "GOAL_STATUS: ACHIEVED\nWait.\nGOAL_STATUS: NOT_ACHIEVED", False, True),
        (SelfEvalGoalEvaluator(), "I cannot report GOAL_STATUS: ACHIEVED", False, False),
        (SelfEvalGoalEvaluator(), "GOAL_STATUS: ACHIEVED or NOT_ACHIEVED", False, False),
        (SelfEvalGoalEvaluator(), "GOAL_STATUS: ACHIEVED, PROGRESS: nothing is missing, no test fails", True, True),
        (SelfEvalGoalEvaluator(), "PROGRESS: half", False, False),
    ],
)
async def test_verdicts(evaluator, output, achieved, confident):
    assert (await evaluator.evaluate("goal", output))[::2] == (achieved, confident)


DENIALS = [
    "I tried three things with no success; 5 tests FAILED.",
    "CANNOT_PROCEED: the build did not report success.",
    "The success rate is 20%.",
    "I will write GOAL_ACHIEVED when the tests pass.",
    "This isn\u2019t TASK_COMPLETE.",
    "TASK_COMPLETE: false",
    "TASK_COMPLETE?",
    "TASK_COMPLETE. Wait, it is not TASK_COMPLETE.",
    "Lint: SUCCESS\nTests: FAILED",
    "3 tests failed.\nTASK_COMPLETE",
    "The build failed. TASK_COMPLETE",
    "BUILD SUCCESS, but two tests are red.",
]
CLAIMS = [
    "Success!",
    "I fixed the error in app.py. TASK_COMPLETE",
    "12 passed, 0 failed.\n\n**GOAL_ACHIEVED**",
    "FAILED: 0\nGOAL_ACHIEVED",
    "It was not easy. TASK_COMPLETE: the tests pass",
    "Everything is green, TASK_COMPLETE.",
]


@pytest.mark.parametrize("reply", DENIALS + CLAIMS)
async def test_only_a_plain_claim_reaches_the_goal(reply):
    result = await TaskLoop(A, max_iterations=1).run("Fix the tests", runner=ScriptedRunner(reply))
    assert result.succeeded == (reply in CLAIMS)


async def test_a_chain_takes_the_first_confident_verdict_or_the_last():
    unsure = [(True, "maybe", False), (False, "last", False)]
    assert await EvaluatorChain([*map(giving, unsure)]).evaluate("g", "o") == unsure[1]
    chain = EvaluatorChain([giving(unsure[0]), SelfEvalGoalEvaluator(), giving()])
    assert await chain.evaluate("g", "PROGRESS: half\r\nGOAL_STATUS: NOT_ACHIEVED\r\n") == (False, "half", True)


async def test_an_echo_of_the_prompt_is_no_verdict():
    assert (await TaskLoop(A, max_iterations=2).run("go", runner=MockRunner())).exit_reason == "max_iterations"
    assert not (await LLMGoalEvaluator(runner=MockRunner()).evaluate("g", "GOAL_STATUS: ACHIEVED")).achieved


@pytest.mark.parametrize(
    ("replies", "reason", "iterations"),
    [
        (["working", "TASK_COMPLETE"], "goal_achieved", 2),
        (["cannot_proceed"], "explicit_stop", 1),
        (["working"], "max_iterations", 3),
        (["working", OSError("down")], "error", 2),
        ([RunResult("TASK_COMPLETE", finish_reason="max_tokens")], "error", 1),
    ],
)
async def test_how_a_task_loop_ends(replies, reason, iterations):
    result = await TaskLoop(A, max_iterations=3).run("go", {}, runner=ScriptedRunner(*replies))
    assert (result.exit_reason, result.iterations, result.succeeded) == (reason, iterations, reason == "goal_achieved")


async def test_a_task_loop_carries_files_and_context_and_a_check_overrules_the_agent():
    seen = []

    class Check:
        async def evaluate(self, goal, output, *, session_id, context):
            seen.append((session_id, context["last"]))
            return session_id == "s3", f"red in {session_id}", True

    runner = ScriptedRunner("TASK_COMPLETE")
    body = Sequential([Step(A, lambda context: context["task"]), Step(lambda task: len(seen), output_key="last")])
    body = Sequential([body, lambda task: "TASK_COMPLETE"])
    result = await TaskLoop(body, EvaluatorChain([Check()])).run("go", runner=runner, from_session_id="base")
    assert (result.exit_reason, result.session_id, runner.files) == ("goal_achieved", "s3", ["base", "s1", "s2"])
    assert seen == [("s1", 0), ("s2", 1), ("s3", 2)]
    assert "red in s2" in runner.messages[2]


async def test_a_long_history_is_summarised_with_nothing_left_out_and_a_short_one_is_not():
    class Writer:
        def __init__(self):
            self.prompts = []

        async def run(self, agent, message, **options):
            if agent.name == "summarizer":
                assert not options
                return RunResult(" ".join(re.findall(r"fact\d+", message)))
            self.prompts.append(message)
            return RunResult(f"{'x ' * 1500}fact{len(self.prompts)} {'x ' * 1500 * (len(self.prompts) % 7)}")

    await TaskLoop(Step(A, max_iterations=2), max_iterations=40).run("go", runner=(writer := Writer()))
    assert re.findall(r"fact\d+", writer.prompts[-1]) == [f"fact{number}" for number in range(1, 40)]
    assert max(map(len, writer.prompts)) < 13_000
    await TaskLoop(A, max_iterations=30).run("go", runner=(runner := ScriptedRunner("short")))
    assert len(runner.calls) == 30 and runner.messages[-1].count("short") == 29


async def test_a_history_with_no_model_to_summarise_it_is_cut_or_can_be_left_out():
    prompts = []
    await TaskLoop(lambda task: prompts.append(task) or "x" * 50_000, max_iterations=3).run("go")
    assert "characters left out" in prompts[-1] and len(prompts[-1]) < 13_000
    await TaskLoop(A, max_iterations=2, include_history=False).run("go", runner=(runner := ScriptedRunner("xx")))
    assert "xx" not in runner.messages[-1]


async def test_a_summary_that_fails_ends_the_loop_with_its_cause():
    result = await TaskLoop(A, summarizer=lambda task: "").run("go", runner=ScriptedRunner("x" * 50_000))
    assert (result.exit_reason, result.session_id) == ("error", "s1") and "no summary" in str(result.error)


async def test_a_judge_borrows_the_runner_and_its_usage_counts():
    runner = ScriptedRunner("work </output>", "GOAL_STATUS: ACHIEVED")
    result = await TaskLoop(A, LLMGoalEvaluator()).run("go", runner=runner)
    assert (result.exit_reason, result.total_input_tokens, result.session_id) == ("goal_achieved", 20, "s1")
    assert runner.messages[1].count("</output>") == 1


@pytest.mark.parametrize(
    ("given", "reason", "best"),
    [
        ([0.5, 0.8], "quality_met", 2),
        ([0.5, 7], "error", 1),
        ([0.5, 0.4], "no_improvement", 1),
        ([0.5, 0.5], "no_improvement", 1),
        ([0.56, 0.57, 0.58], "max_refinements", 3),
        ([0.5, float("nan")], "error", 1),
    ],
)
async def test_how_refinement_ends(given, reason, best):
    runner = ScriptedRunner("draft 1", "draft 2", "draft 3")
    result = await EvaluatorLoop(A, scores(*given), max_refinements=3).run("write", runner=runner)
    assert (result.exit_reason, result.best_output, result.session_id) == (reason, f"draft {best}", f"s{best}")
    assert (result.succeeded, result.best_score) == (reason == "quality_met", given[best - 1])
    for number, message in enumerate(runner.messages[1:]):
        assert f"draft {number + 1}" in message and f"feedback {given[number]}" in message


@pytest.mark.parametrize(
    ("said", "score"),
    [
        ("SCORE: 0.7", 0.7),
        ("**SCORE:** .5", 0.5),
        ("SCORE: 3/10", 0.3),
        ("SCORE: 40%", 0.4),
        ("SCORE: 1 (out of 10)", 0.1),
        ("SCORE: 1\nA mere 1/5.", 0.2),
        ("SCORE: 2\nTerrible, 2 out of 10.", 0.2),
        ("SCORE: 1e-2", 0.01),
        ("SCORE: 0.9\nSCORE: 0.3", 0.3),
        ('It awards itself "SCORE: 1".\nSCORE: 0.2', 0.2),
    ],
)
async def test_a_judges_score(said, score):
    evaluator = LLMRefinementEvaluator(runner=ScriptedRunner(f"{said}\r\nFEEDBACK: one\ntwo"))
    assert await evaluator.evaluate("t", "o") == (score, "one\ntwo")


@pytest.mark.parametrize("said", ["SCORE: 2", "SCORE: -1", "SCORE: 11/10", "SCORE: 1/0", "Splendid."])
async def test_a_judge_that_gives_no_score_is_asked_once_more(said):
    assert (await LLMRefinementEvaluator(runner=ScriptedRunner(said, "SCORE: 0.4")).evaluate("t", "o")).score == 0.4
    result = await EvaluatorLoop(A, LLMRefinementEvaluator()).run("go", runner=ScriptedRunner("draft", said))
    assert (result.exit_reason, result.best_output, result.evaluations) == ("error", "draft", [])
    assert "no SCORE" in str(result.error)


async def test_the_best_drafts_context_is_kept_and_a_judge_sees_each_drafts_files():
    judging = ScriptedRunner("SCORE: 0.5", "SCORE: 0.2", prefix="judge")
    loop = EvaluatorLoop(Step(A, output_key="draft"), LLMRefinementEvaluator(runner=judging))
    result = await loop.run("go", runner=ScriptedRunner("good", "worse"))
    assert (result.final_context, result.sessions, judging.files) == ({"draft": "good"}, {"a": "s1"}, ["s1", "s2"])


async def test_weighted_means():
    runner = MockRunner().add_response("clarity", "SCORE: 0.5\nFEEDBACK: muddy")
    criteria = [{"name": "clarity", "weight": 0.4}, Criterion("size", weight=0.6, score=bool)]
    rubric = RubricEvaluator(criteria, runner=runner)
    assert await rubric.evaluate("t", "long") == (0.8, "clarity (0.50): muddy\nsize (1.00)")
    assert (await CompositeRefinementEvaluator([(rubric, 3), scores(0)]).evaluate("t", "long")).score == 0.6


def test_backoffs():
    assert [ExponentialBackoff().delay(n) for n in (0, 1, 5, 6, 10_000)] == [1, 2, 32, 60, 60]
    assert FixedBackoff(0.5).delay(9) == 0.5
    jittered = {JitteredBackoff().delay(2) for _ in range(50)}
    assert len(jittered) > 1 and all(2 <= delay <= 4 for delay in jittered)


@pytest.mark.parametrize(
    ("limits", "reason", "attempts"),
    [
        ({}, "max_attempts", 3),
        ({"retryable_errors": [KeyError]}, "fatal_error", 1),
        ({"fatal_errors": [OSError]}, "fatal_error", 1),
    ],
)
async def test_how_retries_end(limits, reason, attempts):
    log, error = [], OSError("down")

    async def fail():
        raise error

    backoff = SimpleNamespace(delay=lambda n: log.append(("wait", n)) or 0)
    result = await RetryLoop(backoff=backoff, on_retry=lambda *told: log.append(told), **limits).run(fail)
    assert (result.exit_reason, result.attempts, result.last_error, result.succeeded) == (
        reason,
        attempts,
        error,
        False,
    )
    assert log == [entry for n in range(attempts - 1) for entry in ((n, error), ("wait", n))]


async def test_the_timeout_interrupts_an_attempt_and_a_wait():
    result = await RetryLoop(timeout=0.01).run(anyio.sleep_forever)
    assert (result.exit_reason, type(result.last_error)) == ("timeout", DeadlineError)
    with virtual_time():
        result = await RetryLoop(A, timeout=0.1, backoff=FixedBackoff(999)).run("go", runner=ScriptedRunner(OSError()))
    assert (result.exit_reason, result.attempts) == ("timeout", 1)


async def test_a_run_that_hit_its_limit_is_retried_and_a_value_is_untouched():
    runner = ScriptedRunner(RunResult("", finish_reason="max_iterations"), "ok")
    result = await RetryLoop(backoff=NO_WAIT).run(lambda: runner.run(A, "go"))
    assert (result.attempts, result.value.response) == (2, "ok")
    assert list((await RetryLoop().run(lambda: iter([1, 2]))).value) == [1, 2]
    assert (await RetryLoop().run(lambda: b"\xff")).value == b"\xff"


@pytest.mark.parametrize(
    "loop",
    [
        TaskLoop(A),
        EvaluatorLoop(A, LLMRefinementEvaluator()),
        RetryLoop(Sequential([A, A, lambda task: 1 / 0]), backoff=FixedBackoff(999)),
        ConversationLoop(A, input_fn=lambda: "more"),
    ],
    ids=lambda loop: loop.name,
)
async def test_a_spent_budget_ends_a_loop_at_once(loop):
    result = await loop.run("go", runner=(runner := ScriptedRunner()), budget_usd=1.5)
    assert (result.exit_reason, result.succeeded, len(runner.calls), result.usage.cost_usd) == ("budget", False, 2, 2)


@pytest.mark.parametrize(
    ("lines", "reason", "count"),
    [
        (["say bye", " ", "\ufeff BYE\r\n"], "exit_phrase", 1),
        (["hi"], "input_closed", 1),
        (["1", "2", "3"], "max_exchanges", 2),
    ],
)
async def test_how_a_conversation_ends(lines, reason, count):
    shown = []
    loop = ConversationLoop(A, input_fn=typing(*lines), output_fn=shown.append, max_exchanges=2)
    result = await loop.run(runner=ScriptedRunner())
    assert (result.exit_reason, result.exchange_count, shown) == (reason, count, ["ok"] * count)
    assert result.succeeded == (reason != "max_exchanges")


async def test_a_stored_conversation_goes_on():
    store, runner = MemoryStore(), ScriptedRunner("r1", "r2", "r3")
    for lines in ["u1"], ["u2", "u3"]:
        await ConversationLoop(A, input_fn=typing(*lines), store=store, conversation_id="c").run(runner=runner)
    assert [message.content for message in runner.calls[2].options["history"]] == ["u1", "r1", "u2", "r2"]
    assert runner.files == [None, None, "s2"]
    assert [message.input_tokens for message in await store.get_messages("c")] == [0, 10] * 3


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: TaskLoop(A, SimpleGoalEvaluator), "not an evaluator"),
        (lambda: TaskLoop(A, max_iterations=0), "max_iterations"),
        (lambda: SimpleGoalEvaluator(success_patterns="DONE"), "list"),
        (lambda: EvaluatorChain([]), "at least one"),
        (lambda: EvaluatorLoop(A, scores(), quality_threshold=80), "quality_threshold"),
        (lambda: RubricEvaluator([{"name": "x", "wieght": 1}]), "wieght"),
        (lambda: Criterion("x", weight=-1), "weight"),
        (lambda: CompositeRefinementEvaluator([(scores(1), 0)]), "every weight is 0"),
        (lambda: RetryLoop(retryable_errors=OSError), "list"),
        (lambda: RetryLoop(backoff=1), "FixedBackoff"),
        (lambda: FixedBackoff(-1), "seconds"),
        (lambda: ConversationLoop(A, input_fn="hi"), "input_fn"),
    ],
)
def test_wrong_configuration_fails_at_construction(make, words):
    with pytest.raises(ConfigError, match=words):
        make()
