import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pinfold.patterns import (
    Answer,
    ConsensusConfig,
    MergeConfig,
    PatternAgent,
    PatternBuilder,
    PatternFailedError,
    VotingConfig,
    run_pattern,
)
from pinfold.patterns.aggregation import consensus, merge, vote

WEIGHTED = {"conflict_resolution": "weighted"}


def answers(*results, sure=None):
    pairs = zip(results, sure or [1.0] * len(results), strict=True)
    return [Answer(f"a{n}", result=result, confidence=confidence) for n, (result, confidence) in enumerate(pairs)]


@pytest.mark.parametrize(
    ("options", "results", "sure", "winner", "confidence"),
    [
        ({}, "ABB", None, "B", 2 / 3),
        ({"method": "plurality"}, "ABCDD", None, "D", 0.4),
        ({"method": "plurality"}, "AB", [0.5, 0.6], "B", 0.5),
        ({"method": "unanimous"}, "AAA", None, "A", 1),
        ({"method": "weighted"}, "ABA", [0.9, 0.6, 0.8], "A", 1.7 / 2.3),
        ({"method": "weighted", "weights": {"a0": 3.0, "default": 0.5}}, "ABB", None, "A", 0.75),
        ({"method": "weighted", "weights": {"default": 1e308}}, "ABB", None, "B", 2 / 3),
        ({}, [{"x": 1, "y": [2]}, {"y": [2.0], "x": 1}, {}], None, {"x": 1, "y": [2]}, 2 / 3),
    ],
)
def test_votes(options, results, sure, winner, confidence):
    verdict = vote(VotingConfig(**options), answers(*results, sure=sure))
    assert (verdict.result, verdict.confidence) == (winner, pytest.approx(confidence))


def test_results_are_grouped_as_json():
    verdict = vote(VotingConfig(method="plurality"), answers(True, "1", 1, 1.0))
    assert verdict.details["distribution"] == {"true": 0.25, '"1"': 0.25, "1": 0.5}
    assert verdict.result == 1 and verdict.result is not True


@pytest.mark.parametrize(
    ("method", "results", "sure", "missing"),
    [
        ("majority", "AABB", None, 0),
        ("unanimous", "AAB", None, 0),
        ("unanimous", "AA", None, 1),
        ("weighted", "A", [0], 0),
        ("plurality", "BA", None, 0),
        ("weighted", "ABB", [0.3, 0.1, 0.2], 0),
    ],
)
def test_votes_with_no_winner(method, results, sure, missing):
    with pytest.raises(PatternFailedError) as failure:
        vote(VotingConfig(method=method), answers(*results, sure=sure), missing)
    assert failure.value.reason == "no_winner"


@pytest.mark.parametrize(
    ("options", "results", "sure", "expected"),
    [
        ({}, "AAA", [0.7] * 3, ("A", 0.7, True)),
        ({"average": True}, [9, 11], None, (10, 0.9, True)),
        ({}, [2019, 2024, 2024, 2024], None, (2024, 0.75, True)),
        ({"average": True, **WEIGHTED}, [-1, 1], None, (-1, 0, False)),
        ({"average": True}, [10**400, 1, 1, 1], None, (1, 0.75, True)),
        (WEIGHTED, "ABBC", [0.1, 0.5, 0.5, 0.9], ("B", 0.25, False)),
        ({"conflict_resolution": "first"}, "ABBC", [0.1, 0.5, 0.5, 0.9], ("A", 0.25, False)),
        ({"conflict_resolution": "highest-confidence"}, "ABBC", [0.1, 0.5, 0.5, 0.9], ("C", 0.25, False)),
        ({}, [{"x": 1, "odd": 1}, *[{"x": 1}] * 3], None, ({"x": 1}, 0.875, True)),
        (WEIGHTED, [{"x": "a", "y": "b"}, {"x": "a", "y": "c"}], None, ({"x": "a", "y": "b"}, 0.75, False)),
        ({"fields": ["x"]}, [{"x": "a", "y": "b"}, {"x": "a", "y": "c"}], None, ({"x": "a"}, 1, True)),
        ({"fields": [{"name": "y", "threshold": 0.5}]}, [{"y": y} for y in "bbcd"], None, ({"y": "b"}, 0.5, True)),
    ],
)
def test_consensus(options, results, sure, expected):
    verdict = consensus(ConsensusConfig(**options), answers(*results, sure=sure))
    assert (verdict.result, verdict.confidence, verdict.details["reached"]) == expected


@pytest.mark.parametrize(
    ("options", "results", "cause"),
    [
        ({}, "AB", r"agreement is 0\.5, below the threshold 0\.7"),
        ({}, [2019, 2020, 2024], r"agreement is 0\.33"),
        ({"threshold": 0.5}, "AB", "tied"),
        ({}, [{name: name == odd for name in "wxyz"} for odd in "wxyz"], r"agreement is 0\.25"),
        ({"fields": ["y"]}, [{"y": 1}, *[{"x": 1}] * 3], "too few answers have the field 'y'"),
    ],
)
def test_no_consensus_is_a_failure(options, results, cause):
    with pytest.raises(PatternFailedError, match=cause):
        consensus(ConsensusConfig(**options), answers(*results))


NESTED = [{"o": {"a": 1, "l": [1, 3]}, "s": 1}, {"o": {"b": 2, "l": [1, 2]}, "s": 2}]


@pytest.mark.parametrize(
    ("options", "results", "expected"),
    [
        ({"method": "shallow", "conflict_resolution": "last"}, NESTED, NESTED[1]),
        ({"conflict_resolution": "first"}, NESTED, {"o": {"a": 1, "b": 2, "l": [1, 3, 2]}, "s": 1}),
        ({"array_strategy": "concat", "fields": ["o"]}, NESTED, {"o": {"a": 1, "b": 2, "l": [1, 3, 1, 2]}}),
        ({"array_strategy": "replace", "fields": ["o", "extra"]}, NESTED, {"o": {"a": 1, "b": 2, "l": [1, 2]}}),
        ({}, [{"l": [5, 5]}, {"l": [5, 5]}, {"l": []}], {"l": [5, 5]}),
        ({"method": "shallow"}, [{"l": [1], "s": 1}, {"l": [2], "s": None}], {"l": [1, 2], "s": 1}),
        ({"method": "concat"}, [[1, 2], [2]], [1, 2, 2]),
        ({"method": "concat", "deduplication": True}, [[1, 2], [2]], [1, 2]),
        ({"method": "union"}, [[1, "1"], [True, 1.0]], [1, "1", True]),
        ({"method": "union"}, [{"found": ["a"]}, {"found": None}], {"found": ["a"]}),
    ],
)
def test_merges(options, results, expected):
    assert merge(MergeConfig(**options), answers(*results)).result == expected


@pytest.mark.parametrize(
    ("options", "results", "cause"),
    [
        ({}, [{"o": {"safe": False}}, {"o": {"safe": True}}], "differ in 'o.safe': a0 has false; a1 has true"),
        ({"method": "union"}, [{"found": ["Ann"]}, {"found": "Bob"}], "differ in 'found'"),
        ({"method": "shallow", "fields": ["o"]}, NESTED, "differ in 'o'"),
        ({"fields": ["people"]}, NESTED, "no answer has the field 'people'; they have: o, s"),
        ({"fields": ["a", "entites"]}, [{"a": 1, "entities": [1]}], "no answer has the field 'entites'"),
    ],
)
def test_a_merge_that_would_drop_a_value_fails(options, results, cause):
    with pytest.raises(PatternFailedError, match=cause):
        merge(MergeConfig(**options), answers(*results))


def test_a_merge_can_take_the_surest_value():
    config = MergeConfig(conflict_resolution="highest-confidence")
    assert merge(config, answers(*({"n": n} for n in range(3)), sure=[0.5, 0.9, 0.6])).result == {"n": 1}


BALLOTS = st.lists(st.tuples(st.sampled_from([1, 1.0, True, "1", 0.1]), st.floats(0, 1)), min_size=1, max_size=7)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(BALLOTS, st.sampled_from(["majority", "plurality", "weighted", "unanimous"]), st.data())
def test_a_vote_does_not_depend_on_the_order_of_finishing(ballots, method, data):
    pattern = PatternBuilder("vote").agents().parallel().voting(method=method).output({"vote": "$vote"}).build()

    async def finishing_in(order):
        turns, heard = [anyio.Event() for _ in range(len(order) + 1)], []
        turns[0].set()

        async def answer(task):
            await turns[order.index(int(task.agent))].wait()
            return dict(zip(("result", "confidence"), ballots[int(task.agent)], strict=True))

        def hear(answer):
            heard.append(int(answer.agent))
            turns[len(heard)].set()

        agents = [PatternAgent(str(number), [], answer) for number in range(len(ballots))]
        try:
            ending = repr((await run_pattern(pattern, {}, agents, on_answer=hear)).output)
        except PatternFailedError as error:
            ending = str(error)
        assert heard == order
        return ending

    order = list(range(len(ballots)))
    assert anyio.run(finishing_in, order) == anyio.run(finishing_in, data.draw(st.permutations(order)))
