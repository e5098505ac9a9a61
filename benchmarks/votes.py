"""A vote's cost must grow no faster than its number of agents."""

from collections.abc import Callable, Iterator
from pathlib import Path

import anyio
from harness import Row, at_most, interleave

from pinfold.patterns import PatternAgent, PatternBuilder, PatternTask, run_pattern


def votes(socket: Path) -> Iterator[Row]:
    pattern = PatternBuilder("vote").agents().parallel().voting().output({"winner": "$vote.result"}).build()

    async def judge(task: PatternTask) -> object:
        return {"result": "yes" if int(task.agent) % 3 else "no", "confidence": 0.9}

    def vote_of(count: int) -> Callable[[], None]:
        agents = [PatternAgent(str(number), [], judge) for number in range(count)]

        def vote() -> None:
            outcome = anyio.run(run_pattern, pattern, {"text": "Lovely."}, agents)
            if (outcome.output, len(outcome.answers)) != ({"winner": "yes"}, count):
                raise RuntimeError("the vote went wrong")

        return vote

    large, small = interleave(25, vote_of(1000), vote_of(100))
    yield at_most("A vote of 1,000 instant agents", large, 12, "of 100", small)
