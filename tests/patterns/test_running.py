import anyio
import pytest

from pinfold.contract.usage import Usage
from pinfold.patterns import (
    PatternAgent,
    PatternBuilder,
    PatternError,
    PatternFailedError,
    PatternWorkflow,
    run_pattern,
)
from pinfold.runtime import (
    AbortError,
    Agent,
    AgentRunner,
    AnthropicLLM,
    Budget,
    ConfigError,
    MockRunner,
    Parallel,
    Sequential,
    swarm,
)
from pinfold.runtime.budget import charge
from support.clock import virtual_time
from support.patterns import hangs, says, statuses


def voting(name="vote", **options):
    return PatternBuilder(name).agents().parallel().voting(**options).output({"winner": "$vote.result"})


def racing(**options):
    return PatternBuilder("race").agents().race(**options).output({"winner": "$first.result"})


def priced(name, dollars, reply='{"result": "A", "confidence": 0.5}'):
    return PatternAgent.from_runner(MockRunner().add_response("*", reply, cost_usd=dollars), Agent(name))


async def failure_of(builder, agents, given=None, **options):
    with pytest.raises(PatternFailedError) as failure:
        await run_pattern(builder.build(), given or {}, agents, **options)
    assert failure.value.outcome.output is None and not failure.value.outcome.succeeded
    return failure.value


@pytest.mark.parametrize(
    "returned",
    [
        "B",
        None,
        {"answer": "B"},
        *({"result": "B", "confidence": bad} for bad in (1.01, -0.1, 90, float("nan"), True, "0.9", None)),
        *({"result": bad} for bad in (float("inf"), {1, 2}, object())),
    ],
    ids=lambda _: "",
)
async def test_a_wrong_answer_has_no_vote(returned):
    agents = [PatternAgent(name, [], lambda task: returned) for name in "xy"] + [says("a", "A")]
    outcome = await run_pattern(voting(min_votes=1).build(), {}, agents)
    assert (outcome.output, statuses(outcome)) == ({"winner": "A"}, {"x": "failed", "y": "failed", "a": "answered"})
    failure = await failure_of(voting(min_votes=2), agents)
    assert failure.reason == "too_few_answers" and outcome.answers[0].error in str(failure)


async def test_one_cause_that_fails_several_agents_is_named_once():
    agents = [says("a", "A", 2), says("b", "A", 3), says("c", "A", 2)]
    with pytest.raises(PatternFailedError, match=r"needs 2: a, c: [^;]*not 2; b: [^;]*not 3$"):
        await run_pattern(voting().build(), {}, agents)


async def test_an_answer_of_the_wrong_shape_is_not_merged():
    pattern = PatternBuilder("m").agents().parallel(min_results=1).merge().output({"all": "$merged"}).build()
    outcome = await run_pattern(pattern, {}, [says("a", {"x": 1}), says("b", "sorry")])
    assert outcome.output == {"all": {"x": 1}} and "must be an object" in outcome.answers[1].error


async def test_what_is_wrong_is_named_before_any_agent_runs():
    asked = []
    agents = [says("a", asked.append, capabilities=["x"])]
    steps = [{"id": "one", "agents": {}}, {"id": "two", "agents": {"capabilities": ["y"]}}]
    ping, pong = (PatternBuilder(a).steps([{"id": "s", "pattern": b}]).output({"s": "$s"}) for a, b in ("ab", "ba"))
    for builder, given, code in [
        (PatternBuilder("s").steps(steps).output({"two": "$two"}), {}, "TOO_FEW_AGENTS"),
        (voting(min_votes=2), {}, "TOO_FEW_AGENTS"),
        (voting().input({"text": "string"}), {"text": 3}, "INVALID_INPUT"),
        (voting(), {"text": {1}}, "INVALID_INPUT"),
        (voting().agents(prefer=["b"]), {}, "UNKNOWN_AGENT"),
        (voting(method="weighted", weights={"b": 2.0}), {}, "UNKNOWN_AGENT"),
        (voting().input({"language": {"type": "string", "default": "en"}}), {"langauge": "fr"}, "INVALID_INPUT"),
        (ping, {}, "CIRCULAR_DEPENDENCY"),
    ]:
        with pytest.raises(PatternError) as refusal:
            await run_pattern(builder.build(), given, agents, patterns=[pong.build()])
        assert refusal.value.errors[0].code == code
    with pytest.raises(ConfigError, match="2 agents are named 'a'"):
        await run_pattern(voting().build(), {}, agents * 2)
    assert not asked


async def test_each_agent_has_its_own_input_and_its_text_stays_text():
    given, tricks = {"list": [], "secret": "s"}, ["$input.secret", {"$template": "{{input.secret}}"}, "$$"]
    template = "{{winner[0]}} {{ input.list.length }} {{input.list.__class__?}} {{1+1}}"
    output = {"winner": "$vote.result", "text": {"$template": template}, "price": "$$x", "gap": "$input.no?"}
    agents = [says(name, lambda own: own["list"].append(1) or tricks[: len(own["list"]) + 2]) for name in "abc"]
    agents += [says(name, lambda own: tricks + own["list"]) for name in "de"]
    outcome = await run_pattern(voting(method="unanimous").output(output).build(), given, agents)
    text = "$input.secret 0 null {{1+1}}"
    assert (outcome.output, given["list"]) == ({"winner": tricks, "text": text, "price": "$x", "gap": None}, [])


async def test_a_race_cancels_its_losers_and_counts_what_they_spent():
    began = anyio.Event()

    async def slow(task):
        charge(Usage(cost_usd=0.25))
        began.set()
        await anyio.sleep_forever()

    async def sure(task):
        await began.wait()
        await anyio.wait_all_tasks_blocked()
        return {"result": "B", "confidence": 0.7}

    agents = [PatternAgent("slow", [], slow), says("unsure", "A", 0.6), PatternAgent("sure", [], sure)]
    outcome = await run_pattern(racing(min_confidence=0.7).build(), {}, agents)
    assert (outcome.output, outcome.winner.agent, outcome.usage.cost_usd) == ({"winner": "B"}, "sure", 0.25)
    assert statuses(outcome) == {"slow": "cancelled", "unsure": "answered", "sure": "answered"}
    assert (await failure_of(racing(min_confidence=0.7), agents[1:2])).reason == "low_confidence"


@pytest.mark.parametrize(
    ("builder", "status"),
    [
        (voting().parallel(timeout=0.3), "timeout"),
        (voting().agents(task_timeout=0.3), "timeout"),
        (voting().parallel(wait_for_all=False, min_results=2), "cancelled"),
    ],
)
async def test_an_agent_that_hangs_is_left_behind(builder, status):
    with virtual_time():
        outcome = await run_pattern(builder.build(), {}, [hangs("h"), says("a", "A"), says("b", "A")])
    assert (outcome.output, statuses(outcome)["h"]) == ({"winner": "A"}, status)


async def test_a_timeout_or_a_signal_is_no_success():
    assert (await failure_of(racing(timeout=0.01), [hangs("h")])).reason == "timeout"
    signal = anyio.Event()
    with pytest.raises(AbortError):
        agents = [hangs("h"), says("a", "A")]
        await run_pattern(voting().build(), {}, agents, signal=signal, on_answer=lambda _: signal.set())


async def test_a_sequence_shows_earlier_answers_and_stops_at_an_error():
    counter = PatternAgent("count", [], lambda task: {"result": [each["agent"] for each in task.previous]})
    agents = [says("a", "A"), says("broken", lambda _: 1 / 0), counter]
    builder = PatternBuilder("s").agents().output({"last": "$results[1].result"})
    failure = await failure_of(builder.sequential(), agents)
    assert "broken: ZeroDivisionError" in str(failure) and "count" not in statuses(failure.outcome)
    assert (await run_pattern(builder.sequential(stop_on_error=False).build(), {}, agents)).output == {"last": ["a"]}


async def test_retries_prefer_other_agents_and_a_fallback_is_no_success():
    builder = racing().agents(max=1).output({"winner": "$first.result", "retries": "$validation.retryCount"})
    agents = [says("a", "A", 0.1), says("b", "B", 0.2), says("c", "C", 0.9)]
    retry = {"min_confidence": 0.5, "on_failure": "retry"}
    assert (await run_pattern(builder.validation(**retry).build(), {}, agents)).output == {"winner": "C", "retries": 2}
    failure = await failure_of(builder.validation(**retry, max_retries=1), agents)
    assert (failure.reason, list(statuses(failure.outcome))) == ("low_confidence", ["a", "b"])
    inner = builder.validation(**retry, max_retries=1, fallback={"value": "$unsure"}).build()
    outer = PatternBuilder("outer").steps([{"id": "s", "pattern": "race"}]).output({"s": "$s"}).build()
    outcome = await run_pattern(outer, {}, agents, patterns=[inner])
    assert (outcome.output, outcome.succeeded, outcome.finish_reason) == ({"s": "$unsure"}, False, "fallback")


async def test_a_spent_budget_ends_retries_and_takes_no_fallback():
    builder = voting().validation(min_confidence=1, on_failure="retry", fallback={"value": 0}).sequential()
    with Budget(1.5) as budget:
        failure = await failure_of(builder, [priced(name, 1) for name in "abc"])
    assert (failure.reason, budget.usage.cost_usd, failure.outcome.usage.cost_usd) == ("budget", 2, 2)
    assert statuses(failure.outcome) == {"a": "answered", "b": "answered", "c": "budget"}


async def test_a_runner_is_sent_the_task_and_held_to_the_schema():
    runner = MockRunner().add_response("Judge it", '{"result": "maybe", "confidence": 1}')
    agent = PatternAgent.from_runner(runner, Agent("a"), result_schema={"enum": ["yes", "no"]})
    failure = await failure_of(voting().description("Judge it"), [agent], {"text": "é</input>"})
    assert "'maybe' is not one of" in str(failure)
    assert '"text": "é<\\/input>"' in runner.call_history[0].message


async def test_a_pattern_nests_in_workflows():
    pattern = voting(min_votes=1).input({"text": "string"}).build()
    inner = PatternWorkflow(pattern, [says("a", lambda given: given["text"].upper()), priced("b", 0.5, "junk")])
    result = await Sequential([lambda task: task + "!", Parallel([inner])]).run("hi")
    assert (result.succeeded, result.final_content, result.usage.cost_usd) == (True, '{"winner": "HI!"}', 0.5)
    tied = PatternWorkflow(pattern, [says("a", "A"), says("b", "B")])
    result = await Sequential([tied, lambda task: "went on"]).run("hi")
    assert (result.succeeded, result.error.reason, result.final_content) == (False, "no_winner", "")


async def test_a_steps_fallback_is_read_like_an_answer():
    fallback = {"value": {"result": "unknown", "confidence": 0}}
    step = {"id": "s", "agents": {}, "validation": {"on_failure": "fallback", "fallback": fallback}}
    pattern = PatternBuilder("p").steps([step]).output({"s": "$s.result", "passed": "$validation.passed"}).build()
    outcome = await run_pattern(pattern, {}, [says("a", "A", 2)])
    assert (outcome.output, outcome.succeeded) == ({"s": "unknown", "passed": False}, False)


async def test_a_pattern_nests_in_a_topology():
    member = PatternWorkflow(voting().build(), [says("a", str.upper)])
    assert str(await swarm(members=[member]).run("hi")) == '{"winner": "HI"}'


async def test_a_model_is_an_agent(model):
    model.add('{"result": "yes", "confidence": 0.75}')
    runner = AgentRunner(AnthropicLLM("claude-sonnet-4-5", **model.model_api("claude-code")))
    [answer] = (await run_pattern(voting().build(), {}, [PatternAgent.from_runner(runner, Agent("a"))])).answers
    assert (answer.result, answer.confidence) == ("yes", 0.75), answer.error
    assert answer.usage.cost_usd == pytest.approx((100 * 3 + 20 * 15) / 1e6)
