"""Pure functions from answers to one verdict.

They get the answers in the order of selection, never of arrival, so the same answers always give the same verdict.
"""

import json
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from math import fsum
from typing import Any

from pinfold.patterns.definitions import ConsensusConfig, MergeConfig, VotingConfig
from pinfold.patterns.outcome import Answer, PatternFailedError

_LARGEST_TO_AVERAGE = 1e150  # the square of such a number still fits a float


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


def vote(config: VotingConfig, votes: Sequence[Answer], missing: int = 0) -> Verdict:
    """`missing` agents were asked and cast no vote."""

    def weight(answer: Answer) -> float:
        if config.method != "weighted":
            return 1.0
        return config.weights.get(answer.agent, config.weights.get("default", 1.0)) / heaviest * answer.confidence

    heaviest = max([1.0, *config.weights.values()])  # scaled, so that no sum overflows
    groups = _groups(votes, lambda answer: answer.result)
    if not (total := fsum(map(weight, votes))):
        raise PatternFailedError("no_winner", "every vote has a weight of zero")
    shares = {key: _tidy(fsum(map(weight, group)) / total) for key, group in groups.items()}
    winner = max(groups, key=lambda key: (shares[key], _summed_confidence(groups[key])))
    unanimous = len(groups) == 1 and not missing
    if (config.method == "unanimous" and not unanimous) or (config.method == "majority" and shares[winner] <= 0.5):
        tally = [f"{len(group)} for {key[:60]}" for key, group in groups.items()][:10]
        lacking = "the vote is not unanimous" if config.method == "unanimous" else "no answer has a majority"
        raise PatternFailedError("no_winner", f"{lacking}: {', '.join(tally + [f'{missing} missing'] * bool(missing))}")
    labels = [result if isinstance(result := group[0].result, str) else key for key, group in groups.items()]
    distribution = dict(zip(labels, shares.values(), strict=True)) if len(set(labels)) == len(labels) else shares
    return Verdict(groups[winner][0].result, shares[winner], {"distribution": distribution, "unanimous": unanimous})


def consensus(config: ConsensusConfig, answers: Sequence[Answer]) -> Verdict:
    if all(isinstance(answer.result, dict) for answer in answers) and (config.fields or any(a.result for a in answers)):
        own = {str(each.name): each.threshold for each in config.fields or ()}
        names = own or dict.fromkeys(name for answer in answers for name in answer.result)
        settled = {name: _settle(config, answers, name, own.get(name)) for name in names}
        result = {name: value for name, (value, _, _) in settled.items()}
        agreement = _mean(share for _, share, _ in settled.values())
        reached = all(met for _, _, met in settled.values())
    else:
        result, agreement, reached = _settle(config, answers, None, None)
    confidence = _tidy(agreement * _mean(answer.confidence for answer in answers))
    return Verdict(result, confidence, {"agreement": agreement, "reached": reached})


def _settle(
    config: ConsensusConfig, answers: Sequence[Answer], name: str | None, threshold: float | None
) -> tuple[Any, float, bool]:
    """One field, or else the whole result: its value, the agreement, and whether that is enough."""

    def value_of(answer: Answer) -> Any:
        return answer.result if name is None else answer.result.get(name)

    threshold = config.threshold if threshold is None else threshold
    values, groups = [value_of(answer) for answer in answers], list(_groups(answers, value_of).values())
    if name is not None and not any(name in answer.result for answer in answers):
        raise PatternFailedError("no_winner", f"no answer has the field {name!r}")
    if len(groups) > 1 and all(type(value) in (int, float) and abs(value) < _LARGEST_TO_AVERAGE for value in values):
        agreed = statistics.mean(values)
        agreement = _tidy(max(0.0, 1 - statistics.pstdev(values) / abs(agreed))) if agreed else 0.0
    else:
        largest = max(groups, key=lambda group: (len(group), _summed_confidence(group)))
        agreed, agreement = value_of(largest[0]), _tidy(len(largest) / len(answers))
    if agreement >= threshold:
        return agreed, agreement, True
    match config.conflict_resolution:
        case "weighted":
            chosen = max(groups, key=_summed_confidence)[0]
        case "highest-confidence":
            chosen = max(answers, key=lambda answer: answer.confidence)
        case "first":
            chosen = answers[0]
        case "fail":
            subject = "agreement" if name is None else f"agreement on {name[:60]!r}"
            raise PatternFailedError("no_winner", f"{subject} is {agreement:g}, below the threshold {threshold:g}")
    return value_of(chosen), agreement, False


def merge(config: MergeConfig, answers: Sequence[Answer]) -> Verdict:
    results = [answer.result for answer in answers]
    if len({type(result) for result in results}) > 1:
        raise PatternFailedError("no_winner", "some answers are lists and some are objects, which cannot be merged")
    if config.fields:
        results = [{name: result[name] for name in config.fields if name in result} for result in results]
    lists = config.method if config.method in ("concat", "union") else config.array_strategy or "replace"

    def combine(values: list[Any], depth: int) -> Any:
        if isinstance(values[-1], dict) and (depth == 0 or config.method != "shallow"):
            by_name: dict[str, list[Any]] = {}
            for value in values:
                for name, inner in value.items() if isinstance(value, dict) else ():
                    by_name.setdefault(name, []).append(inner)
            return {name: combine(inner, depth + 1) for name, inner in by_name.items()}
        # One agent's null or word for "none" must not wipe out what the others found.
        if lists != "replace" and (found := [value for value in values if isinstance(value, list)]):
            items = [item for value in found for item in value]
        elif isinstance(values[-1], list):
            items = values[-1]
        else:
            return values[-1]
        return _unique(items) if config.deduplication or lists == "union" else items

    return Verdict(combine(results, 0), _mean(answer.confidence for answer in answers))


def _unique(items: list[Any]) -> list[Any]:
    first_seen: dict[str, Any] = {}
    for item in items:
        first_seen.setdefault(json_key(item), item)
    return list(first_seen.values())


def _groups(answers: Sequence[Answer], value_of: Callable[[Answer], Any]) -> dict[str, list[Answer]]:
    groups: dict[str, list[Answer]] = {}
    for answer in answers:
        groups.setdefault(json_key(value_of(answer)), []).append(answer)
    return groups


def _summed_confidence(answers: Sequence[Answer]) -> float:
    return _tidy(fsum(answer.confidence for answer in answers))


def _mean(numbers: Iterable[float]) -> float:
    return _tidy(statistics.fmean(numbers))


def _tidy(number: float) -> float:
    """Rounds, so that 0.1 + 0.2 ties with 0.3, and three times 0.7 meets a threshold of 0.7."""
    return round(number, 12)
