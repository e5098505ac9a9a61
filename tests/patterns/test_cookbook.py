"""Longer examples, each built, saved, read back and run."""

import pytest

from pinfold.patterns import PatternBuilder, PatternFailedError, compile_to_yaml, parse_pattern, run_pattern
from support.manual import run_example, runs
from support.patterns import hangs, says


async def output_of(builder, given, agents, patterns=()):
    pattern = parse_pattern(compile_to_yaml(builder.build()))
    return (await run_pattern(pattern, given, agents, patterns=patterns)).output


def team(capability, *results):
    return [says(f"{capability}-{n}", result, 0.9, [capability]) for n, result in enumerate(results)]


def single(name, capability):
    return PatternBuilder(name).agents(capabilities=[capability]).race().output({"result": "$first.result"}).build()


@runs("docs/patterns.md python")
def test_the_manual_prints_what_it_says(blocks, tmp_path):
    assert run_example("\n".join(blocks), tmp_path) == "".join(block.rpartition("\n# ")[2] for block in blocks)


def test_metadata():
    builder = PatternBuilder("my-pattern").version("2.1.0").description("What it does").author("me")
    pattern = builder.tags(["analysis", "production"]).metadata({"costTier": "medium"}).build()
    read = parse_pattern(compile_to_yaml(pattern))
    assert (read.version, read.author, read.tags[1], read.metadata) == (
        "2.1.0",
        "me",
        "production",
        {"costTier": "medium"},
    )


async def test_input_with_defaults():
    switches = {"entities": {"type": "boolean", "default": True}, "summarize": {"type": "boolean", "default": False}}
    fields = {
        "title": "string",
        "content": {"type": "string", "required": True, "min_length": 10, "max_length": 50000},
        "language": {"type": "string", "required": False, "default": "en", "enum": ["en", "es", "fr", "de"]},
        "tags": {"type": "array", "items": "string", "required": False},
        "options": {"type": "object", "properties": switches},
    }
    builder = PatternBuilder("document-processor").input(fields).agents().race().output({"seen": "$first.result"})
    given = {"title": "T", "content": "Ten letters."}
    seen = (await output_of(builder, given, [says("echo", lambda given: given)]))["seen"]
    assert seen == {**given, "language": "en", "options": {"entities": True, "summarize": False}}


async def test_selection_and_weights():
    agents = [says(name, "no", 1, ["analysis", "english"]) for name in "abc"] + [says("x", "no", 1, ["analysis"])]
    agents.append(says("expert", "yes", 1, ["analysis", "english"]))
    builder = (
        PatternBuilder("weighted")
        .agents(capabilities=["analysis", "english"], min=3, max=3, prefer=["x", "expert"], task_timeout=10)
        .parallel(timeout=30, wait_for_all=True, min_results=2)
        .voting(method="weighted", min_votes=2, weights={"expert": 3.0, "default": 1.0})
        .output({"shares": "$vote.distribution", "first": "$results[0].agent", "count": "$results.length"})
    )
    assert await output_of(builder, {}, agents) == {"shares": {"yes": 0.6, "no": 0.4}, "first": "expert", "count": 3}


async def test_sequential_steps():
    steps = [
        {"capability": "research", "output": "research"},
        {"capability": "analysis", "input": "$research", "output": "analysis"},
        {"capability": "synthesis", "input": "$analysis", "output": "report"},
    ]
    agents = team("synthesis", "{}!".format) + team("analysis", str.upper) + team("research", "facts")
    builder = PatternBuilder("report").sequential(steps=steps, stop_on_error=True).output({"report": "$report"})
    assert await output_of(builder, {}, agents) == {"report": "FACTS!"}


async def test_race_and_first():
    agents = [hangs("slow"), says("unsure", "A", 0.2), says("sure", "B", 0.8)]
    builder = PatternBuilder("quick").agents().output({"first": "$first"})
    expected = {"first": {"result": "B", "confidence": 0.8}}
    assert await output_of(builder.race(timeout=10, min_confidence=0.7), {}, agents) == expected
    assert await output_of(builder.parallel().first(min_confidence=0.7), {}, agents) == expected


async def test_consensus_with_nested_output_and_a_template():
    builder = (
        PatternBuilder("mood")
        .agents()
        .parallel()
        .consensus(threshold=0.8, min_votes=3, conflict_resolution="weighted", fields=["sentiment", "category"])
        .validation(min_confidence=0.7, on_failure="retry", max_retries=3, retry_delay=1)
        .output(
            {
                "result": "$consensus.result",
                "confidence": "$consensus.confidence",
                "metadata": {"agents": "$execution.agentCount", "time": "$execution.duration"},
                "summary": {"$template": "Sentiment: {{sentiment}} ({{confidence}}% sure)"},
            }
        )
    )
    output = await output_of(builder, {}, team("x", *({"sentiment": "good", "category": "c", "why": n} for n in "abc")))
    assert (output["summary"], output["metadata"]["agents"]) == ("Sentiment: good (90% sure)", 3)
    assert isinstance(output["metadata"]["time"], int)


async def test_a_deep_merge_with_a_fallback():
    value = {"result": "Not sure enough", "confidence": 0}
    builder = (
        PatternBuilder("facts")
        .agents()
        .parallel()
        .merge(method="deep", fields=["data", "entities"], deduplication=True)
        .validation(min_confidence=0.7, on_failure="fallback", fallback={"type": "default", "value": value})
        .output({"facts": "$merged"})
    )
    agents = team("x", {"data": {"a": 1}, "other": 0}, {"data": {"b": 2}, "entities": ["e", "e"]})
    assert await output_of(builder, {}, agents) == {"facts": {"data": {"a": 1, "b": 2}, "entities": ["e"]}}
    assert await output_of(builder, {}, [says("unsure", {}, 0.1)]) == value


async def test_composition():
    both = {"document": "$input.document", "entities": "$entities.result", "sentiment": "$sentiment.result"}
    steps = [
        {"id": "extract", "pattern": "entities", "input": {"document": "$input.document"}, "output": "entities"},
        {"id": "analyze", "pattern": "sentiment@1.x", "input": {"text": "$input.document"}, "output": "sentiment"},
        {"id": "summarize", "pattern": "summarization", "input": both, "output": "summary"},
    ]
    builder = PatternBuilder("comprehensive-analysis").steps(steps).output({"summary": "$summary"})
    patterns = [single("entities", "e"), single("sentiment", "s"), single("summarization", "z")]
    agents = team("e", ["Ada"]) + team("s", "warm") + team("z", "{document} {entities} {sentiment}".format_map)
    output = await output_of(builder, {"document": "Hi"}, agents, patterns)
    assert output == {"summary": {"result": "Hi ['Ada'] warm"}}


async def test_a_switch():
    cases = {
        "document": {"pattern": "reader", "input": {"content": "$input.content"}},
        "image": {"pattern": "viewer", "input": {"image": "$input.content"}},
    }
    builder = PatternBuilder("smart-processor").input({"content": "string", "type": "string"})
    builder.switch(value="$input.type", cases={**cases, "default": {"pattern": "reader", "input": "$input"}})
    patterns, agents = [single("reader", "r"), single("viewer", "v")], team("r", list) + team("v", list)
    for kind, keys in {"document": ["content"], "image": ["image"], "song": ["content", "type"]}.items():
        assert await output_of(builder, {"content": "c", "type": kind}, agents, patterns) == {"result": keys}
    with pytest.raises(PatternFailedError, match="'song' is none of document, image"):
        builder.switch(value="$input.type", cases=cases)
        await output_of(builder, {"content": "c", "type": "song"}, agents, patterns)


async def test_steps_with_quality_gates():
    options = {
        "language": {"type": "string", "default": "auto"},
        "depth": {"type": "string", "enum": ["quick", "deep"]},
    }
    builder = (
        PatternBuilder("document-analysis")
        .input(
            {"document": {"type": "string", "max_length": 100000}, "options": {"type": "object", "properties": options}}
        )
        .steps(
            [
                {
                    "id": "preprocess",
                    "agents": {"capabilities": ["preprocessing"], "min": 1},
                    "execution": {"strategy": "first"},
                    "output": "preprocessed",
                },
                {
                    "id": "analyze",
                    "agents": {"capabilities": ["analysis"], "min": 5},
                    "execution": {"strategy": "parallel", "timeout": 60},
                    "aggregation": {"strategy": "consensus", "threshold": 0.8},
                    "input": "$preprocessed",
                    "output": "analysis",
                },
                {
                    "id": "validate",
                    "agents": {"capabilities": ["validation"], "min": 2},
                    "execution": {"strategy": "parallel"},
                    "aggregation": {"strategy": "voting", "method": "unanimous"},
                    "input": {"original": "$input.document", "analysis": "$analysis"},
                    "output": "validated",
                },
            ]
        )
        .validation(min_confidence=0.75, on_failure="retry", max_retries=2)
        .output({"analysis": "$analysis", "validated": "$validated", "confidence": "$analysis.confidence"})
    )
    given = {"document": " text "}
    agents = team("preprocessing", lambda given: given["document"].strip()) + team("analysis", *[str.upper] * 4)
    agents += team("validation", *[lambda given: given == {"original": " text ", "analysis": "TEXT"}] * 2)
    output = await output_of(builder, given, [*agents, says("fifth", "TEXT", 0.9, ["analysis"])])
    assert output == {"analysis": "TEXT", "validated": True, "confidence": 0.9}
    with pytest.raises(PatternFailedError, match=r"0\.72, below 0\.75") as failure:
        await output_of(builder, given, [*agents, says("fifth", "other", 0.9, ["analysis"])])
    assert [answer.step for answer in failure.value.outcome.answers].count("preprocess") == 3


async def test_a_generated_pattern():
    kinds = ["person", "organization"]
    builder = (
        PatternBuilder(f"extract-{'-'.join(kinds)}")
        .input({"text": {"type": "string", "required": True}})
        .agents(capabilities=["entity-extraction", *kinds], min=3)
        .parallel(timeout=30)
        .merge(method="union", fields=kinds, deduplication=True)
        .output({kind: f"$merged.{kind}" for kind in kinds})
    )
    found = [{"person": ["Ada"]}, {"person": ["Bo", "Ada"], "organization": ["UN"]}, {"date": ["May"]}]
    agents = [says(str(n), result, 1, ["entity-extraction", *kinds]) for n, result in enumerate(found)]
    assert await output_of(builder, {"text": "t"}, agents) == {"person": ["Ada", "Bo"], "organization": ["UN"]}
