import threading
from functools import partial

import anyio
import pytest

from pinfold.contract.usage import Usage
from pinfold.runtime import (
    AbortError,
    Agent,
    AgentEventBus,
    AgentRunner,
    Budget,
    ConfigError,
    DeadlineError,
    DelegateFailedError,
    HierarchicalNode,
    LLMError,
    LLMResponse,
    MockRunner,
    Parallel,
    PatternHooks,
    RunResult,
    Sequential,
    Step,
    ToolCall,
    blackboard,
    collect_by_name,
    collect_contents,
    create_runtime,
    execute_step,
    hierarchical,
    supervisor,
    swarm,
)
from pinfold.runtime.workflows.executor import fan_out
from support.clock import virtual_time
from support.manual import run_example, runs
from support.workflows import ScriptedRunner

A, B = Agent("a"), Agent("b")


async def boom(task):
    raise KeyError("boom")


async def forever(task):
    await anyio.sleep_forever()


def says(text):
    async def answer(task):
        return text

    return answer


@runs("docs/runtime/workflows.md python")
def test_the_manual_runs(blocks, tmp_path):
    assert "Retry 1: rate limited" in run_example("\n".join(blocks), tmp_path)


async def test_context_flows_through_a_sequence_and_the_callers_is_untouched():
    runner, context = ScriptedRunner("notes", "text", "end"), {"topic": "AI"}
    extract = lambda result, context: {"loud": context["notes"].upper() + result.content}  # noqa: E731
    steps = [
        Step(A, "Research {topic}", output_key="notes", context_extractor=extract),
        Step(A, "never", when=lambda context: "missing" in context),
        Step(B, lambda context: f"Write {context['loud']}"),
        B,
    ]
    result = await Sequential(steps).run(context, runner=runner)
    assert runner.messages == ["Research {topic}", "Write NOTESnotes", "text"]
    assert [step.name for step in result.steps] == ["step_0", "step_2", "b"]
    assert (result.final_content, result.total_input_tokens, result.total_output_tokens) == ("end", 30, 3)
    assert result.final_context == {"topic": "AI", "notes": "notes", "loud": "NOTESnotes"}
    assert context == {"topic": "AI"}


@pytest.mark.parametrize("go_on", [False, True])
@pytest.mark.parametrize("failure", [LLMError("down"), RunResult("half", finish_reason="max_iterations")])
async def test_a_failed_step_fails_the_sequence_and_stores_nothing(failure, go_on):
    steps = [Step(A, "1", output_key="first"), Step(A, "2")]
    result = await Sequential(steps, continue_on_error=go_on).run(runner=ScriptedRunner(failure, "ok"))
    assert (result.succeeded, result.exit_reason, result.final_context) == (False, "error", {})
    assert [step.succeeded for step in result.steps] == [False, True][: 1 + go_on]
    assert result.error is failure or result.error.reason == "max_iterations"


async def test_a_step_has_its_own_runner_options_and_files():
    shared, claude, codex = ScriptedRunner(), ScriptedRunner(prefix="claude"), ScriptedRunner(prefix="codex")
    fixes = [
        Step(A, name="one", runner=claude, files_from="setup", max_iterations=3),
        Step(Sequential([A]), name="two", runner=codex, max_iterations=4),
    ]
    steps = [
        Step(A, name="setup"),
        Parallel(fixes, choose=lambda _: "one"),
        Step(A, files_from="one"),
        Step(A, files_from=lambda context: context["pick"]),
        Step(A, files_from=lambda context: "elsewhere"),
        Step(A, files_from="typo"),
    ]
    result = await Sequential(steps).run("go", {"pick": "two"}, runner=shared, from_session_id="base")
    assert claude.calls[0].options == {"from_session_id": "s1", "max_iterations": 3}
    assert codex.calls[0].options == {"from_session_id": "s1", "max_iterations": 4}
    assert shared.files == ["base", "claude1", "codex1", "elsewhere"]
    assert "'typo'" in str(result.error) and "setup" in str(result.error)


async def test_parallel_keeps_order_and_consolidates_successes():
    second_done = anyio.Event()

    async def first(task):
        await second_done.wait()
        return "1"

    async def second(task):
        second_done.set()
        return "2"

    result = await Parallel([first, boom, second], consolidator=collect_contents).run("go")
    assert (result.consolidated_output, result.succeeded) == (["1", "2"], False)
    assert result.final_content == "## first\n1\n\n## second\n2"
    assert [(index, type(error)) for index, error in result.failed] == [(1, KeyError)]


async def test_the_same_agent_twice_loses_no_answer():
    result = await Parallel([A, A], consolidator=collect_by_name).run("go", runner=MockRunner())
    assert (result.succeeded, list(result.output)) == (True, ["a", "step_1"])


async def test_branches_that_set_one_key_differently_fail_unless_one_is_chosen():
    branches = [Sequential([Step(says(name), output_key="x")], name=name) for name in ("one", "two")]
    assert "one and two both set 'x'" in str((await Parallel(branches).run("go")).error)
    result = await Parallel([*branches, boom], choose=lambda results: results[0]).run("go")
    assert (result.succeeded, result.final_content, result.final_context) == (True, "one", {"x": "one"})
    assert "choose gave 'three'" in str((await Parallel(branches, choose=lambda _: "three").run("go")).error)


async def test_sessions_that_no_daemon_has_are_not_passed_over():
    result = await Parallel([A, B]).run("go", runner=ScriptedRunner())
    assert (result.succeeded, result.session_id, len(result.successful)) == (False, None, 2)
    assert "a (s1), b (s2)" in str(result.error)


async def test_files_flow_past_steps_that_have_none_and_into_functions():
    runner, seen = ScriptedRunner(), []

    async def own_workflow(task, session_id):
        seen.append(session_id)
        return await Sequential([A]).run(task)

    steps = [
        A,
        Step(says("x"), name="note"),
        own_workflow,
        Step(A, files_from="note"),
        Step(A, files_from=lambda _: None),
    ]
    result = await Sequential(steps).run("go", runner=runner, from_session_id="base")
    assert (runner.files, seen, result.session_id) == (["base", "s1", "s1", "base"], ["s1"], "s4")


async def test_a_function_that_returns_nothing_leaves_the_answer_and_one_that_gathers_a_failure_fails():
    assert (await Sequential([says("kept"), says(None), lambda task: task, says(None)]).run()).final_content == "kept"
    gathered = [RunResult("fine"), RunResult("half", finish_reason="max_tokens")]
    assert (await Sequential([says(gathered)]).run()).error.reason == "max_tokens"


async def test_an_answer_that_is_only_structured_is_passed_on_as_json():
    runner = ScriptedRunner(RunResult("", output={"bugs": 2}), "ok")
    await Sequential([A, B]).run("go", runner=runner)
    assert runner.messages[1] == '{"bugs":2}'


@pytest.mark.parametrize("keys", [("message_template", "output_key"), ("messageTemplate", "outputKey")])
def test_steps_as_dicts_without_an_event_loop(keys):
    message, key = keys
    runner = MockRunner().add_response("Research", "notes").add_response("about: notes", "an essay")
    steps = [
        {"agent": A, message: "Research the topic", key: "research"},
        {"agent": B, message: lambda context: f"Write about: {context['research']}"},
    ]
    result = Sequential(steps, continue_on_error=False).run_sync({"topic": "AI"}, runner=runner)
    assert (result.final_content, result.final_context) == ("an essay", {"topic": "AI", "research": "notes"})
    views = [{"agent": A, message: "Research", "name": "market"}, {"agent": B, message: "Research", "name": "tech"}]
    result = Parallel(views, max_concurrency=2, consolidator=collect_by_name).run_sync({}, runner=runner)
    assert (result.all_succeeded, result.consolidated_output) == (True, {"market": "notes", "tech": "notes"})


async def test_a_branch_does_not_undo_anothers_change():
    branches = [Sequential([Step(says("new"), output_key="x")]), Sequential([Step(says("y"), output_key="y")])]
    assert (await Parallel(branches).run("go", {"x": "old"})).final_context == {"x": "new", "y": "y"}


async def test_parallel_races_fails_fast_and_times_out():
    race = await Parallel([forever, boom, says("won")], min_successes=1).run("go")
    assert (race.succeeded, race.final_content, race.error) == (True, "won", None)
    assert not (await Parallel([boom, says("one")], min_successes=2).run("go")).succeeded
    with pytest.raises(KeyError):
        await Parallel([forever, boom], return_exceptions=False).run("go")
    with virtual_time():
        late = await Parallel([forever, Step(forever, timeout=0.001)], timeout=0.05).run("go")
    assert [type(error) for _, error in late.failed] == [DeadlineError, DeadlineError]


async def test_the_executor_keeps_to_its_concurrency_over_a_thousand_jobs():
    running = peak = 0

    async def job(number):
        nonlocal running, peak
        running += 1
        peak = max(peak, running)
        await anyio.sleep(0)
        running -= 1
        return number

    outcomes = await fan_out([partial(job, number) for number in range(1000)], max_concurrency=7)
    assert sorted((each.index, each.value) for each in outcomes) == [(number, number) for number in range(1000)]
    assert peak == 7


async def test_the_executor_cancels_losers_and_starts_no_more():
    log, both = [], anyio.Event()

    async def loser():
        try:
            both.set()
            await anyio.sleep_forever()
        finally:
            log.append("cancelled")

    async def never():
        log.append("started")

    outcomes = await fan_out([both.wait, loser, never], max_concurrency=2, timeout=60, enough=lambda outcome: True)
    assert ([each.index for each in outcomes], log) == ([0], ["cancelled"])


async def test_a_members_timeout_starts_with_it_and_the_deadline_covers_those_waiting():
    jobs = [anyio.sleep_forever, partial(says("x"), "")]
    with virtual_time():
        assert [each.value for each in await fan_out(jobs, max_concurrency=1, member_timeout=0.2)] == [None, "x"]
    assert [type(each.error) for each in await fan_out(jobs, max_concurrency=1, timeout=0.01)] == [DeadlineError] * 2


async def test_hooks_hear_nested_workflows_and_cannot_break_them(caplog):
    heard = []
    hooks = PatternHooks(
        on_event=lambda e: heard.append((e.type[8:], e.step_name or e.pattern_name)), on_step_start=boom
    )
    inner = blackboard([Step(says("x"), name="x")], max_iterations=1, name="inner")
    await Sequential([inner, boom], name="outer").run("go", hooks=hooks)
    assert heard == [
        ("start", "outer"),
        ("step.start", "inner"),
        ("start", "inner"),
        ("iteration.start", "inner"),
        ("step.start", "x"),
        ("step.complete", "x"),
        ("iteration.complete", "inner"),
        ("complete", "inner"),
        ("step.complete", "inner"),
        ("step.start", "boom"),
        ("step.error", "boom"),
        ("complete", "outer"),
    ]
    assert "a hook for pattern.step.start failed" in caplog.text


async def test_a_workflow_is_one_trace():
    bus, traces = AgentEventBus(), []
    bus.subscribe("agent.message.start", lambda event: traces.append(event.trace_id))
    workflow = Sequential([A, Parallel([A, B])], runner=MockRunner(bus=bus))
    await workflow.run("go")
    await workflow.run("go", trace_id="mine")
    assert traces == [traces[0]] * 3 + ["mine"] * 3 and traces[0] != "mine"


class Model:
    def __init__(self, *replies):
        self.replies = iter(replies)

    async def invoke(self, messages, *, tools=()):
        if isinstance(reply := next(self.replies), Exception):
            raise reply
        return reply


async def test_usage_counts_a_run_that_raised_and_an_old_result_only_once():
    paid = LLMResponse(tool_calls=[ToolCall("1", "nothing", {})], stop_reason="tool_use", usage=Usage(input_tokens=7))
    old = RunResult("old", usage=Usage(input_tokens=100))
    result = await Sequential([says(old), A]).run("go", runner=AgentRunner(Model(paid, LLMError("down"))))
    assert (result.succeeded, result.total_input_tokens, result.steps[1].usage.input_tokens) == (False, 7, 7)


async def test_a_runtime_is_a_member():
    runtime = create_runtime(Model(LLMResponse("hi", usage=Usage(input_tokens=7))))
    result = await swarm([runtime]).run("go")
    assert (str(result), result.total_input_tokens) == ("hi", 7)


async def test_a_spent_budget_ends_even_a_sequence_that_goes_on_after_errors():
    runner = MockRunner().add_response("*", "ok", cost_usd=1)
    with Budget(usd=2) as budget:
        result = await Sequential([A] * 5, continue_on_error=True).run("go", runner=runner)
    assert (result.exit_reason, len(result.steps), result.usage.cost_usd, budget.usage.cost_usd) == ("budget", 3, 2, 2)


async def test_one_step_alone():
    result = await execute_step(
        Step(A, lambda context: context["x"]), {"x": "hello"}, runner=(runner := ScriptedRunner())
    )
    assert (result.content, runner.messages) == ("ok", ["hello"])


async def test_handles_get_what_they_ask_for():
    class One:
        def run(self, task):
            return f"{task} {threading.current_thread() is threading.main_thread()}"

    class Two:
        async def run(self, text, given):
            return given

    class Three:
        async def run(self, task, context=None, signal=None):
            return f"{context['k']} {signal.is_set()}"

    members = [One(), Two(), Three(), lambda task, n=4: n]
    result = await swarm(members, merge=lambda results: "|".join(collect_contents(results))).run("go", {"k": 1})
    assert result.final_content == 'go False|{"k":1}|1 False|4'


class Stubborn:
    """Heeds its signal but not cancelling, and then answers."""

    def __init__(self):
        self.aborts, self.started = 0, anyio.Event()

    async def run(self, task, context, signal):
        self.started.set()
        with anyio.CancelScope(shield=True):
            await signal.wait()
        return "far too late, and the longest"

    def abort(self):
        self.aborts += 1
        raise OSError("best effort")


async def test_a_swarm_drops_the_late_and_the_failed_and_aborts_only_the_late():
    late, prompt = Stubborn(), Stubborn()
    prompt.run = says("first")
    with virtual_time():
        result = await swarm([late, boom, says("x"), prompt, says("tying")], timeout=0.3).run("go")
    assert (result.final_content, result.succeeded, late.aborts, prompt.aborts) == ("first", True, 1, 0)


@pytest.mark.parametrize(("members", "cause"), [([forever, boom], DeadlineError), ([boom, forever], KeyError)])
async def test_a_swarm_with_no_answer_raises_with_the_first_failure(members, cause):
    with virtual_time(), pytest.raises(DelegateFailedError) as caught:
        await swarm(members, timeout=0.2).run("go")
    assert type(caught.value.__cause__) is cause


async def test_the_callers_signal_reaches_a_nested_handle():
    handle, signal = Stubborn(), anyio.Event()

    async def stop(task):
        await handle.started.wait()
        signal.set()

    with pytest.raises(AbortError):
        await swarm([Sequential([handle]), stop]).run("go", None, signal)
    assert handle.aborts == 1


async def test_a_supervisor_rotates_or_routes_and_combines():
    runner = ScriptedRunner("r1", "r2", "r3", "all")
    result = await supervisor(Agent("lead"), [A, B], max_rounds=3).run("job", runner=runner)
    assert ([call.agent for call in runner.calls], result.final_content) == (["a", "b", "a", "lead"], "all")
    assert "job" in runner.messages[2] and "r2" in runner.messages[2]
    assert "## a\nr1\n\n## b\nr2\n\n## a\nr3" in runner.messages[3]
    for route in lambda task, workers: workers[1], lambda task, workers: "b":
        assert (await supervisor(A, [A, B], route=route).run("job", runner=runner)).steps[0].name == "b"


@pytest.mark.parametrize(
    ("task", "depth", "who"), [("BILLING refund", 5, "refunds"), ("billing refund", 1, "billing"), ("refund", 5, "a")]
)
async def test_only_the_node_where_descent_stops_runs(task, depth, who):
    billing = HierarchicalNode(Agent("billing"), tags=["Billing"], children=[Agent("refunds", tags=["refund"])])
    await hierarchical(HierarchicalNode(A, children=[billing]), max_depth=depth).run(
        task, runner=(r := ScriptedRunner())
    )
    assert [call.agent for call in r.calls] == [who]


async def test_a_blackboard_stops_when_done_and_fails_if_never():
    runner = ScriptedRunner("one", "two", "DONE")
    result = await blackboard([A, B], is_done=lambda board, _: "DONE" in board).run("job", runner=runner)
    assert result.final_content == "# Task\njob\n\n## a, round 1\none\n\n## b, round 1\ntwo\n\n## a, round 2\nDONE"
    assert result.succeeded and runner.messages[1].endswith("one")
    assert (await blackboard([A], is_done=lambda *_: False).run("job", runner=runner)).exit_reason == "max_iterations"
    assert (await blackboard([A], is_done=lambda _, round_: round_ >= 5).run("job", runner=runner)).succeeded


@pytest.mark.parametrize(
    "make", [lambda: supervisor(A, [boom]), lambda: hierarchical(boom), lambda: blackboard([boom])]
)
async def test_the_other_topologies_raise_a_members_failure(make):
    with pytest.raises(KeyError):
        await make().run("go")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        *(
            (partial(swarm, [A], timeout=bad), "timeout")
            for bad in (0, -1, float("nan"), float("inf"), 2147483.648, "1")
        ),
        (lambda: swarm([]), "at least one"),
        (lambda: supervisor(A, []), "at least one"),
        (lambda: blackboard([]), "at least one"),
        (lambda: Sequential(["text"]), "cannot be run"),
        (lambda: Sequential([MockRunner()]), "runner="),
        (lambda: Sequential([lambda a, b, c, d: ""]), "needs 'd'"),
        (lambda: Sequential([A], runer=None), "runer"),
        (lambda: Sequential([A], runner=Model()), "AgentRunner"),
        (lambda: Sequential([A], hooks=print), "PatternHooks"),
        (lambda: Parallel([Step(A, name="x"), Step(B, name="x")]), "named 'x'"),
        (lambda: Parallel([A], max_concurrency=0), "max_concurrency"),
        (lambda: Parallel([A], min_successes=2), "min_successes"),
        (lambda: Parallel([Step(A, output_key="x"), Step(B, output_key="x")]), "output_key 'x'"),
        (lambda: Sequential([{"agent": A, "outputKye": "x"}]), "output_key"),
        (lambda: Sequential([{"message_template": "x"}]), "needs an 'agent'"),
        (lambda: Step(A, 5), "message_template"),
        (lambda: Step(A, "x", outputkey="y"), "outputkey"),
        (lambda: HierarchicalNode(A, tags="billing"), "list"),
    ],
)
def test_wrong_configuration_fails_at_construction(make, words):
    with pytest.raises(ConfigError, match=words):
        make()


async def test_misuse_is_raised_plainly_from_any_depth():
    with pytest.raises(ConfigError, match="no runner"):
        await Sequential([swarm([A, forever])]).run("go")
    with pytest.raises(ConfigError, match="nothing to work on"):
        await Parallel([A]).run(runner=MockRunner())
