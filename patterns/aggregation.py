"""Pure functions from answers to one verdict.

They get the answers in the order of selection, never of arrival, so the same answers always give the same verdict.
"""

import json
import statistics
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from math import fsum
from typing import Any, NamedTuple

from pinfold.patterns.definitions import ConsensusConfig, MergeConfig, VotingConfig
from pinfold.patterns.findings import near_miss
from pinfold.patterns.outcome import Answer, PatternFailedError
from pinfold.patterns.references import Share

_LARGEST_TO_AVERAGE = 1e150  # the square of such a number still fits a float
_ABSENT: Any = object()  # what an answer has in a field that it lacks


@dataclass(frozen=True)
class Verdict:
    """The one result that an aggregation makes of many answers."""

    result: Any
    confidence: float
    details: dict[str, Any] = field(default_factory=dict)
    """What references can read of the verdict, besides its result and confidence."""


def json_key(value: Any) -> str:
    """A key that is equal for equal JSON values: `1` is `1.0`, but neither `true` nor `"1"`."""

    def normal(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: normal(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [normal(inner) for inner in value]
        return int(value) if isinstance(value, float) and value.is_integer() else value

    return json.dumps(normal(value), sort_keys=True, ensure_ascii=False)


def shape_fault(config: object, result: Any) -> str | None:
    """Why the aggregation cannot use this result, if it cannot."""
    if not isinstance(config, MergeConfig | ConsensusConfig) or isinstance(result, dict):
        return None
    if config.fields:
        return "its result must be an object, since the aggregation names fields"
    if isinstance(config, ConsensusConfig):
        return None
    if config.method in ("deep", "shallow"):
        return f"its result must be an object, for a {config.method} merge"
    return None if isinstance(result, list) else f"its result must be a list or an object, for a {config.method} merge"


def agrees(config: object, answer: Answer, verdict: Verdict) -> bool:
    """Whether this answer gave the result of a vote or a consensus."""
    own = answer.result
    if isinstance(config, ConsensusConfig) and config.fields:
        own = {name: value for name, value in own.items() if name in verdict.result}
    return json_key(own) == json_key(verdict.result)


def turnout_of(config: object, votes: Sequence[Answer], lost: Sequence[Answer]) -> float:
    """The share of the agents asked that answered; in a weighted vote, of their weight."""
    asked = [*votes, *lost]
    weights = [1.0] * len(asked)
    if isinstance(config, VotingConfig) and config.method == "weighted":
        weights = _weights(config, asked)
    return fsum(weights[: len(votes)]) / total if (total := fsum(weights)) else 1.0


def _weights(config: VotingConfig, answers: Sequence[Answer]) -> list[float]:
    heaviest = max([1.0, *config.weights.values()])  # scaled, so that no sum overflows
    return [config.weights.get(answer.agent, config.weights.get("default", 1.0)) / heaviest for answer in answers]


def vote(config: VotingConfig, votes: Sequence[Answer], missing: int = 0, turnout: float = 1.0) -> Verdict:
    """`missing` agents were asked and cast no vote. The shares of those that did add up to `turnout`."""

    def weight(group: Sequence[Answer]) -> float:
        if config.method != "weighted":
            return len(group)
        return fsum(own * answer.confidence for own, answer in zip(_weights(config, group), group, strict=True))

    def refuse(cause: str) -> PatternFailedError:
        tally = [f"{len(group)} for {key[:60]}" for key, group in groups.items()][:10]
        return PatternFailedError("no_winner", f"{cause}: {', '.join(tally + [f'{missing} missing'] * bool(missing))}")

    groups = _groups(votes, lambda answer: answer.result)
    if not (total := weight(votes)):
        raise PatternFailedError("no_winner", "every vote has a weight of zero")
    shares = {key: Share(_tidy(weight(group) / total * turnout)) for key, group in groups.items()}
    ranks = {key: (shares[key], _summed_confidence(group)) for key, group in groups.items()}
    winner = max(ranks, key=ranks.__getitem__)
    unanimous = len(groups) == 1 and not missing
    if config.method == "unanimous" and not unanimous:
        raise refuse("the vote is not unanimous")
    if config.method == "majority" and shares[winner] <= 0.5:
        raise refuse("no answer has a majority")
    if list(ranks.values()).count(ranks[winner]) > 1:
        raise refuse("the vote is tied")
    labels = [result if isinstance(result := group[0].result, str) else key for key, group in groups.items()]
    distribution = dict(zip(labels, shares.values(), strict=True)) if len(set(labels)) == len(labels) else shares
    return Verdict(groups[winner][0].result, shares[winner], {"distribution": distribution, "unanimous": unanimous})


class _Settled(NamedTuple):
    """What a consensus makes of one field, or of whole results."""

    value: Any
    agreement: float
    reached: bool


def consensus(config: ConsensusConfig, answers: Sequence[Answer], turnout: float = 1.0) -> Verdict:
    """Agreement is scaled by `turnout`, so that an agent with no answer counts as one that disagrees."""
    settled = _settle_fields(config, answers, turnout) or _settle(config, answers, turnout, None, None)
    confidence = _tidy(settled.agreement * _mean(answer.confidence for answer in answers))
    return Verdict(settled.value, confidence, {"agreement": Share(settled.agreement), "reached": settled.reached})


def _settle_fields(config: ConsensusConfig, answers: Sequence[Answer], turnout: float) -> _Settled | None:
    """None if the results have to be compared whole."""
    if not all(isinstance(answer.result, dict) for answer in answers):
        return None
    named = {str(each.name): each.threshold for each in config.fields or ()}
    if not (names := named or dict.fromkeys(name for answer in answers for name in answer.result)):
        return None
    fields = {name: _settle(config, answers, turnout, name, named.get(name)) for name in names}
    result = {name: each.value for name, each in fields.items() if each.value is not _ABSENT}
    if lacking := [name for name in named if name not in result]:
        raise PatternFailedError("no_winner", f"too few answers have the field {lacking[0]!r}")
    # One agent's verdict with another's reasons is an answer that nobody gave.
    if not (named or config.average) and json_key(result) not in _groups(answers, lambda answer: answer.result):
        return None
    settled = fields.values()
    return _Settled(result, _mean(each.agreement for each in settled), all(each.reached for each in settled))


def _settle(
    config: ConsensusConfig, answers: Sequence[Answer], turnout: float, name: str | None, threshold: float | None
) -> _Settled:
    """Settles the field with that name, or else the whole result."""

    def value_of(answer: Answer) -> Any:
        return answer.result if name is None else answer.result.get(name, _ABSENT)

    threshold = config.threshold if threshold is None else threshold
    values, groups = [value_of(answer) for answer in answers], list(_groups(answers, value_of).values())
    are_numbers = all(type(value) in (int, float) and abs(value) < _LARGEST_TO_AVERAGE for value in values)
    if config.average and are_numbers and len(groups) > 1:
        agreed, is_tied = statistics.mean(values), False
        share = max(0.0, 1 - statistics.pstdev(values) / abs(agreed)) if agreed else 0.0
    else:
        ranks = [(len(group), _summed_confidence(group)) for group in groups]
        largest = groups[ranks.index(max(ranks))]
        agreed, share, is_tied = value_of(largest[0]), len(largest) / len(answers), ranks.count(max(ranks)) > 1
    if (agreement := _tidy(share * turnout)) >= threshold and not is_tied:
        return _Settled(agreed, agreement, True)
    match config.conflict_resolution:
        case "weighted":
            chosen = max(groups, key=_summed_confidence)[0]
        case "highest-confidence":
            chosen = max(answers, key=lambda answer: answer.confidence)
        case "first":
            chosen = answers[0]
        case "fail":
            subject = "agreement" if name is None else f"agreement on {name[:60]!r}"
            cause = f"below the threshold {threshold:g}" if agreement < threshold else "but the answers are tied"
            absent = ", counting the agents that gave no answer" * (turnout < 1)
            raise PatternFailedError("no_winner", f"{subject} is {agreement:g}, {cause}{absent}")
    return _Settled(value_of(chosen), agreement, False)


def merge(config: MergeConfig, answers: Sequence[Answer], used: Collection[str] | None = None) -> Verdict:
    """With `used`, only those fields will be read, so a conflict in any other is no failure."""
    if len({type(answer.result) for answer in answers}) > 1:
        raise PatternFailedError("no_winner", "some answers are lists and some are objects, which cannot be merged")
    confidence = _mean(answer.confidence for answer in answers)
    if isinstance(answers[0].result, list):
        return Verdict(_joined(config, [answer.result for answer in answers]), confidence)
    merged = {}
    for name in _fields_to_merge(config, answers):
        with nullcontext() if used is None or name in used else suppress(PatternFailedError):
            merged[name] = _combine(config, [(answer, answer.result.get(name)) for answer in answers], (name,))
    return Verdict(merged, confidence)


def _fields_to_merge(config: MergeConfig, answers: Sequence[Answer]) -> list[str]:
    present = list(dict.fromkeys(name for answer in answers for name in answer.result))
    if not config.fields:
        return present
    kept = [name for name in config.fields if name in present]
    others = [name for name in present if name not in kept]
    for name in config.fields:
        if name not in kept and (not kept or near_miss(name, others)):
            message = f"no answer has the field {name!r}; they have: {', '.join(present) or 'none':.300}"
            raise PatternFailedError("no_winner", message)
    return kept


def _combine(config: MergeConfig, given: Sequence[tuple[Answer, Any]], path: tuple[str, ...]) -> Any:
    """Makes one value of those that the answers have at this path."""
    # One agent's null must not wipe out what the others found.
    if not (given := [(answer, value) for answer, value in given if value is not None]):
        return None
    values = [value for _, value in given]
    if all(isinstance(value, dict) for value in values) and config.method != "shallow":
        by_name: dict[str, list[tuple[Answer, Any]]] = {}
        for answer, value in given:
            for name, inner in value.items():
                by_name.setdefault(name, []).append((answer, inner))
        return {name: _combine(config, inner, (*path, name)) for name, inner in by_name.items()}
    if all(isinstance(value, list) for value in values):
        return _joined(config, values)
    if config.conflict_resolution == "fail" and len(set(map(json_key, values))) > 1:
        sides = "; ".join(f"{answer.agent} has {json_key(value)[:60]}" for answer, value in given[:5])
        message = f"the answers differ in {'.'.join(path)!r:.100}: {sides}; conflictResolution can choose one"
        raise PatternFailedError("no_winner", message)
    if config.conflict_resolution == "highest-confidence":
        return max(given, key=lambda pair: pair[0].confidence)[1]
    return values[-1 if config.conflict_resolution == "last" else 0]


def _joined(config: MergeConfig, lists: Sequence[list[Any]]) -> list[Any]:
    strategy = config.method if config.method in ("concat", "union") else config.array_strategy
    if strategy is None:
        items = _each_adding(lists)
    else:
        items = lists[-1] if strategy == "replace" else [item for each in lists for item in each]
    return _unique(items) if config.deduplication or strategy == "union" else items


def _each_adding(lists: Sequence[list[Any]]) -> list[Any]:
    """Each list adds what those before it lack. Equal lists give that list, with its own repeats."""
    items: list[Any] = []
    taken: Counter[str] = Counter()
    for each in lists:
        own: Counter[str] = Counter()
        for item in each:
            own[key := json_key(item)] += 1
            if own[key] > taken[key]:
                taken[key] += 1
                items.append(item)
    return items


def _unique(items: list[Any]) -> list[Any]:
    first_seen: dict[str, Any] = {}
    for item in items:
        first_seen.setdefault(json_key(item), item)
    return list(first_seen.values())


def _groups(answers: Sequence[Answer], value_of: Callable[[Answer], Any]) -> dict[str, list[Answer]]:
    groups: dict[str, list[Answer]] = {}
    for answer in answers:
        value = value_of(answer)
        groups.setdefault("" if value is _ABSENT else json_key(value), []).append(answer)
    return groups


def _summed_confidence(answers: Sequence[Answer]) -> float:
    return _tidy(fsum(answer.confidence for answer in answers))


def _mean(numbers: Iterable[float]) -> float:
    return _tidy(statistics.fmean(numbers))


def _tidy(number: float) -> float:
    """Rounds, so that 0.1 + 0.2 ties with 0.3, and three times 0.7 meets a threshold of 0.7."""
    return round(number, 12)
