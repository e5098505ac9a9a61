"""A vote's cost must grow no faster than its number of agents."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import anyio
from harness import Row, Samples, at_most, expect, interleave

from pinfold.patterns import PatternAgent, PatternBuilder, PatternTask, run_pattern


def votes(socket: Path) -> Iterator[Row]:
    """In a process of its own: here, each full garbage collection would also walk all that the peers have imported."""
    printed = subprocess.check_output([sys.executable, "-m", __name__], cwd=Path(__file__).parents[1])
    large, small = map(Samples, json.loads(printed))
    yield at_most("A vote of 1,000 instant agents", large, 12, "of 100", small)


def _time_votes() -> list[Samples]:
    pattern = PatternBuilder("vote").agents().parallel().voting().output({"winner": "$vote.result"}).build()

    async def judge(task: PatternTask) -> object:
        return {"result": "yes" if int(task.agent) % 3 else "no", "confidence": 0.9}

    def vote_of(count: int) -> Callable[[], None]:
        agents = [PatternAgent(str(number), [], judge) for number in range(count)]

        async def vote() -> None:  # it returns nothing, or asyncio would spend time on the result's repr
            outcome = await run_pattern(pattern, {"text": "Lovely."}, agents)
            expect((outcome.output, len(outcome.answers)), ({"winner": "yes"}, count))

        return lambda: anyio.run(vote)

    return interleave(25, vote_of(1000), vote_of(100))


if __name__ == "__main__":
    print(json.dumps([samples.seconds for samples in _time_votes()]))
