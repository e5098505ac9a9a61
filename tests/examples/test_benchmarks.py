"""The benchmarks take too long for any suite, so this shows only that they load."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.mark.parametrize("program", ["run", "sweep", "endurance", "cluster_cost"])
def test_each_program_shows_its_options(program):
    environment = {**os.environ, "PYTHONPATH": str(BENCHMARKS)}
    done = subprocess.run([sys.executable, "-m", program, "--help"], env=environment, capture_output=True, text=True)
    assert done.stdout.startswith("usage:"), done.stderr
