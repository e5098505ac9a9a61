import pytest

from pinfold.patterns import PatternBuilder, PatternError, PatternTemplate, validate_pattern

ONE = {"agents": {"capabilities": ["a"]}}


def voting(name="vote"):
    builder = PatternBuilder(name).input({"text": "string"}).agents(capabilities=["a"], min=3)
    return builder.parallel().voting().output({"answer": "$vote.result"})


def stepped(*steps, name="steps"):
    return PatternBuilder(name).steps(steps).output({"all": "$results"})


def found(findings):
    return [(finding.path, finding.code) for finding in findings]


@pytest.mark.parametrize(
    ("builder", "path", "code"),
    [
        (voting("no spaces"), "name", "INVALID_NAME"),
        (voting().version("1.0"), "version", "INVALID_VERSION"),
        (voting().agents(min="three"), "agents.min", "INVALID_TYPE"),
        (voting().agents(min=True), "agents.min", "INVALID_TYPE"),
        (voting().agents(min=0), "agents.min", "INVALID_AGENT_RANGE"),
        (voting().agents(min=5, max=3), "agents.min", "INVALID_AGENT_RANGE"),
        (voting().agents(max=3).voting(min_votes=4), "aggregation.minVotes", "INVALID_AGENT_RANGE"),
        (voting().agents(capabilities=["ok", "not ok"]), "agents.capabilities.1", "INVALID_CAPABILITY"),
        (voting().input({"text": "str"}), "input.text", "INVALID_TYPE"),
        (voting().input({"n": {"type": "integer", "default": "1"}}), "input.n.default", "INVALID_TYPE"),
        (voting().input({"s": {"type": "string", "pattern": "(", "default": ""}}), "input.s.pattern", "INVALID_VALUE"),
        (
            voting().input({"s": {"type": "string", "enum": ["a"], "default": "prototype"}}),
            "input.s.default",
            "INVALID_VALUE",
        ),
        (voting().voting(method="must be a number"), "aggregation.method", "INVALID_VALUE"),
        (voting().parallel(strategy="fast"), "execution.strategy", "UNKNOWN_STRATEGY"),
        (voting().parallel(timeout=-1), "execution.timeout", "INVALID_VALUE"),
        (voting().parallel(wait_for_all=False), "execution.minResults", "REQUIRED_FIELD"),
        (voting().voting(strategy="guess"), "aggregation.strategy", "UNKNOWN_STRATEGY"),
        (voting().voting(method="loudest"), "aggregation.method", "INVALID_VALUE"),
        (voting().voting(min_vote=2), "aggregation.min_vote", "UNKNOWN_KEY"),
        (voting().race(), "aggregation.strategy", "INCOMPATIBLE_AGGREGATION"),
        (voting().validation(minConfidence=70), "validation.minConfidence", "INVALID_VALUE"),
        (voting().validation(on_failure="fallback"), "validation.fallback", "REQUIRED_FIELD"),
        (voting().consensus(), "output.answer", "UNKNOWN_REFERENCE"),
        (voting().output({"a": ["$vote.winner"]}), "output.a.0", "UNKNOWN_REFERENCE"),
        (voting().output({"a": "$input.txt"}), "output.a", "UNKNOWN_REFERENCE"),
        (voting().output({"a": "$vote.result.upper()"}), "output.a", "UNKNOWN_REFERENCE"),
        (stepped({"id": "a", **ONE}, {"id": "a", **ONE}), "steps.1.id", "DUPLICATE_STEP_ID"),
        (stepped({"id": "input", **ONE}), "steps.0.id", "INVALID_NAME"),
        (stepped({"id": "a", "input": "$b", **ONE}, {"id": "b", **ONE}), "steps.0.input", "UNKNOWN_REFERENCE"),
        (stepped({"id": "a", "input": {"x": "$a.result"}, **ONE}), "steps.0.input", "CIRCULAR_DEPENDENCY"),
        (stepped({"id": "a", "pattern": "steps"}), "steps.0.pattern", "CIRCULAR_DEPENDENCY"),
        (stepped({"id": "a", "execution": {"strategy": "parallel"}, **ONE}), "steps.0.aggregation", "REQUIRED_FIELD"),
        (stepped({"id": "a", "agents": {"min": 3}}), "steps.0.execution", "REQUIRED_FIELD"),
        (stepped({"id": "a", "input": {"$template": "{{nobody}}"}, **ONE}), "steps.0.input", "UNKNOWN_REFERENCE"),
        (voting().output({"a": {"$template": "{{vote.winner}}"}}), "output.a", "UNKNOWN_REFERENCE"),
        (voting().agents(min=3, colour="red"), "agents.colour", "UNKNOWN_KEY"),
        (voting().parallel(stop_on_error=True), "execution.stopOnError", "INVALID_VALUE"),
        (voting().input({"text": {"type": "string", "format": "emial"}}), "input.text.format", "INVALID_VALUE"),
        (stepped({"id": "a"}), "steps.0.agents", "REQUIRED_FIELD"),
    ],
)
def test_one_fault_gives_one_error(builder, path, code):
    validation = validate_pattern(builder.build())
    assert found(validation.errors) == [(path, code)] and not validation.valid


def test_a_partial_pattern_builds_and_is_told_what_it_lacks():
    errors = validate_pattern(PatternBuilder("a").build()).errors
    assert sorted(found(errors)) == [(path, "REQUIRED_FIELD") for path in ("agents", "execution")]


def test_warnings_leave_it_valid():
    output = {"price": "$$5", "line": {"$template": "{{price}} {{vote.result}} {{nobody}}"}}
    even = validate_pattern(voting().agents(min=4).output(output).build())
    assert even.valid
    assert [warning.code for warning in even.warnings] == ["TIE_POSSIBLE", "UNKNOWN_REFERENCE"]
    unused = stepped({"id": "a", "input": "$input.used", **ONE}).input({"used": "string", "spare": "string"})
    assert found(validate_pattern(unused.build()).warnings) == [("input.spare", "UNUSED_INPUT")]


def test_sub_patterns_are_found_by_version_and_checked_in_turn():
    def calling(reference, name="outer"):
        return stepped({"id": "a", "pattern": reference}, name=name).build()

    library = [voting().version("1.2.0").build(), voting().version("2.0.0").race().build()]
    assert validate_pattern(calling("vote@1.x"), patterns=library).valid
    assert found(validate_pattern(calling("vote@3.x"), patterns=library).errors) == [
        ("steps.0.pattern", "UNKNOWN_PATTERN")
    ]
    assert validate_pattern(calling("vote"), patterns=library).errors[0].path == "vote: aggregation.strategy"
    twins = [library[0], voting().version("1.2.0").voting(method="plurality").build()]
    assert "two different patterns" in validate_pattern(calling("vote"), patterns=twins).errors[0].message
    ring = [calling("c", "b"), calling("b", "c")]
    assert "b -> c -> b" in validate_pattern(calling("b"), patterns=ring).errors[0].message


def test_a_template_checks_its_parameters_and_fills_in_defaults():
    template = PatternTemplate(
        "voters",
        {"capability": "string", "count": {"type": "integer", "default": 3}},
        lambda given: voting().agents(capabilities=[given["capability"]], min=given["count"]).build(),
    )
    assert (template.create(capability="a").agents.min, template.create({"capability": "a"}, count=5).agents.min) == (
        3,
        5,
    )
    for wrong, phrase in (({}, "required"), ({"capability": 1}, "string"), ({"capability": "a", "cont": 1}, "'count'")):
        with pytest.raises(PatternError, match=phrase):
            template.create(wrong)
    with pytest.raises(PatternError, match="'integer'"):
        PatternTemplate("bad", {"count": "int"}, voting)
