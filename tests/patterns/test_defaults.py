"""Under its defaults, a pattern reports no success that drops an answer or holds a value that nobody gave."""

import pytest

from pinfold.patterns import (
    PatternAgent,
    PatternBuilder,
    PatternError,
    PatternFailedError,
    PatternWorkflow,
    run_pattern,
)
from pinfold.runtime import ConfigError
from support.patterns import hangs, says


def panel(*results):
    """None stands for an agent that fails."""
    return [says(f"a{n}", (lambda _: 1 / 0) if each is None else each, 0.9) for n, each in enumerate(results)]


def everyone(**options):
    return PatternBuilder("p").agents().parallel(**options)


async def ending(builder, agents, given=None):
    """The output and the confidence, or else the reason for failing."""
    try:
        outcome = await run_pattern(builder.build(), given or {}, agents)
    except PatternFailedError as failure:
        return failure.reason
    return outcome.output, round(outcome.confidence, 2)


@pytest.mark.parametrize(
    ("builder", "results", "expected"),
    [
        (everyone().voting(), ["A", None, None], "too_few_answers"),
        (everyone().voting(), ["A", "A", None], ("A", 0.67)),
        (everyone().voting(), ["A", "A", "B", None, None], "no_winner"),
        (everyone().voting(method="plurality"), ["A", None], "too_few_answers"),
        (everyone().voting(method="weighted"), ["A", "A", "A", None], ("A", 0.75)),
        (everyone().voting(method="weighted", weights={"a2": 5.0}), ["A", "A", None], "too_few_answers"),
        (everyone().voting(method="majority", weights={"a2": 5.0}), ["A", "A", None], ("A", 0.67)),
        (everyone().voting(min_votes=2), ["A", "A", None, None, None], ("A", 1)),
        (everyone().consensus(threshold=0.3), ["A", None, None], "too_few_answers"),
        (everyone().consensus(), ["A", "A", None], "no_winner"),
        (everyone().consensus(), ["A", "A", "A", None], ("A", 0.68)),
        (everyone(min_results=2).consensus(), ["A", "A", None], ("A", 0.9)),
        (everyone().merge(), [{"l": [1]}, {"l": [2]}, None], "too_few_answers"),
        (everyone().merge(), [{"l": [1]}, {"l": [2]}, "three"], "too_few_answers"),
        (everyone(min_results=2).merge(), [{"l": [1]}, {"l": [2]}, None], ({"l": [1, 2]}, 0.9)),
        (everyone(wait_for_all=False, min_results=1).voting(min_votes=3), "AAAB", ("A", 1)),
    ],
)
async def test_agents_that_give_no_answer_are_counted(builder, results, expected):
    assert await ending(builder, panel(*results)) == expected


async def test_one_answer_before_the_timeout_is_no_majority():
    assert await ending(everyone(timeout=0.01).voting(), [says("a", "A"), hangs("b"), hangs("c")]) == "timeout"


async def test_a_merge_fails_only_over_fields_that_are_read():
    agents = panel({"found": [1], "note": "x"}, {"found": [2], "note": "y"})
    assert await ending(everyone().merge().output({"n": "$merged.found.length"}), agents) == ({"n": 2}, 0.9)
    for output in "$merged", "$merged.result", "$merged.note", {"$template": "{{note}}"}:
        assert await ending(everyone().merge().output({"out": output}), agents) == "no_winner"


async def test_a_step_with_agents_alone_asks_one():
    builder = PatternBuilder("p").steps([{"id": "s", "agents": {"prefer": ["a1"]}}])
    outcome = await run_pattern(builder.build(), {}, panel("A", "B"))
    assert (outcome.output, len(outcome.answers)) == ("B", 1)


async def test_a_sequence_that_goes_on_after_errors_passes_no_gap_off_as_a_result():
    steps = [{"capability": "draft", "output": "draft"}, {"capability": "final", "input": "$draft"}]
    builder = PatternBuilder("p").sequential(steps=steps, stop_on_error=False)
    for draft, final in [("notes", lambda _: 1 / 0), (lambda _: 1 / 0, "report")]:
        agents = [says("d", draft, 1, ["draft"]), says("f", final, 1, ["final"])]
        assert await ending(builder, agents) == "too_few_answers"


async def test_a_confidence_that_was_left_out_passes_no_gate():
    silent = [PatternAgent("a", [], lambda task: {"result": "A"})]
    for gated in (
        PatternBuilder("p").agents().race(min_confidence=0.9),
        everyone().consensus().validation(min_confidence=0.9),
        PatternBuilder("p").steps([{"id": "s", "agents": {}}]).validation(min_confidence=0.9),
    ):
        with pytest.raises(PatternFailedError, match="gave no 'confidence'"):
            await run_pattern(gated.build(), {}, silent)
    assert await ending(everyone().voting().validation(min_confidence=0.9), silent) == ("A", 1)


@pytest.mark.parametrize(
    "output", ["$vote.result.mod", "$results[1]", {"$template": "{{mod}}"}, {"$template": "{{vote.result.mod}}"}]
)
async def test_a_path_that_leads_nowhere_fails_and_can_be_retried(output):
    builder = everyone().agents(max=1).voting().output({"out": output})
    assert await ending(builder, panel({"mood": "good"})) == "missing_value"
    builder.output({"out": "$vote.result.mod"}).validation(on_failure="retry")
    assert await ending(builder, panel({"mood": "good"}, {"mod": 1})) == ({"out": 1}, 1)


async def test_only_shares_become_percentages():
    text = "{{sure}}% {{vote.distribution.A}} % {{results[0].confidence}}% {{sure}} {{input.rate}}%"
    output = {"sure": "$vote.confidence", "text": {"$template": text}}
    output, _ = await ending(everyone().voting().output(output), panel(*"AAAB"), {"rate": 0.5})
    assert output == {"sure": 0.75, "text": "75% 75 % 90% 0.75 0.5%"} and type(output["sure"]) is float


async def test_an_object_of_options_may_be_left_out_and_its_gaps_read_as_null():
    def having(depth):
        options = {"language": {"type": "string", "default": "auto"}, "depth": depth}
        builder = everyone().voting().input({"options": {"type": "object", "properties": options}})
        return builder.output({"input": "$input", "depth": "$input.options.depth"})

    filled = {"input": {"options": {"language": "auto"}}, "depth": None}
    for given in {}, {"options": {}}, {"options": {"depth": None}}:
        assert await ending(having({"type": "string"}), panel("A"), given) == (filled, 1)
    for required in "string", {"type": "string", "required": True}:
        with pytest.raises(PatternError, match="'options' is a required property"):
            await ending(having(required), panel("A"))


async def test_a_workflows_task_is_never_dropped_for_defaults():
    pattern = everyone().voting().input({"text": {"type": "string", "default": ""}}).build()
    workflow = PatternWorkflow(pattern, [says("a", lambda given: given["text"])])
    assert (await workflow.run("Lovely.")).exit_reason == "invalid_input"
    assert (await workflow.run('{"text": "Lovely."}')).output == "Lovely."


async def test_a_listener_that_would_never_run_is_refused():
    async def hear(answer):
        pass

    with pytest.raises(ConfigError, match="on_answer must not be async"):
        await run_pattern(everyone().voting().build(), {}, panel("A"), on_answer=hear)
