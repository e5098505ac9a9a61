"""Runs the Python examples of the manual."""

import re
import subprocess
import sys
from pathlib import Path


def examples(page):
    return re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs" / page).read_text(), re.S)


def run_example(code, folder, env=None):
    """Its stdout. It must succeed, with nothing on stderr."""
    ran = subprocess.run([sys.executable, "-c", code], cwd=folder, env=env, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    return ran.stdout
