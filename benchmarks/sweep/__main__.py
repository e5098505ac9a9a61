"""Times commands and calls on each input at two sizes, and ranks them by the seconds that they add to their floor."""

import argparse
import os
from contextlib import nullcontext
from pathlib import Path

from harness import daemon, on_cluster

from sweep.inputs import INPUTS, own_folder
from sweep.timing import Timer, Timing

NOTICED_SECONDS, MOST_OF_FLOOR, MOST_GROWTH = 0.1, 3, 12


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="*", metavar="INPUT", help=f"all by default: {', '.join(INPUTS)}")
    parser.add_argument("--backend", default="bubblewrap")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument("--repository", type=Path, help="time a clone of this repository instead")
    arguments = parser.parse_args()
    if unknown := set(arguments.inputs) - set(INPUTS):
        parser.error(f"there is no input {unknown.pop()}; choose from {', '.join(INPUTS)}")

    if arguments.backend == "kubernetes" and "PINFOLD_TEST_CLUSTER" not in os.environ:
        parser.error("there is no cluster; run this under scripts/with-cluster")

    def timings(name: str, size: object) -> dict[str, Timing]:
        with (
            on_cluster() if arguments.backend == "kubernetes" else nullcontext(),
            daemon() as socket,
            Timer(socket, arguments.backend) as timer,
        ):
            (INPUTS[name][0] if name in INPUTS else own_folder)(timer, size)
        return timer.timings

    rows: list[tuple[str, str, Timing, float | None]] = []
    if arguments.repository:
        rows += [(arguments.repository.name, *each, None) for each in timings("", arguments.repository).items()]
    for name in [] if arguments.repository else arguments.inputs or INPUTS:
        size = round(INPUTS[name][1] * arguments.scale)
        small, large = timings(name, size // 10), timings(name, size)
        rows += [(f"{size:,} {name}", work, each, each.seconds / small[work].seconds) for work, each in large.items()]

    print("| Input | Work | Takes | Floor | Ratio | Beside a tenth of the input |\n|---|---|---|---|---|---|")
    for given, work, timing, growth in sorted(rows, key=lambda row: row[2].floor_seconds - row[2].seconds):
        is_noticed = timing.seconds > NOTICED_SECONDS
        ratio = timing.seconds / timing.floor_seconds
        cells = [given, work, f"{timing.seconds:.3f} s", f"{timing.floor}: {timing.floor_seconds:.3f} s"]
        cells += [_marked(ratio, is_noticed and ratio > MOST_OF_FLOOR)]
        cells += ["" if growth is None else _marked(growth, is_noticed and growth > MOST_GROWTH)]
        print(f"| {' | '.join(cells)} |")


def _marked(ratio: float, misses: bool) -> str:
    return f"**{ratio:.1f}x**" if misses else f"{ratio:.1f}x"


main()
