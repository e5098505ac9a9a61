"""Time limits that a test moves on, so that a loaded machine cannot use them up."""

from support.rpc import eventually

_STANDS_STILL = """
import time, types
from pathlib import Path
from pinfold.daemon.store import journal

def now(began=time.time()):
    step = max(Path.home().glob("clock-*.asked"), key=lambda path: float(path.stem[6:]), default=None)
    if step is None:
        return began
    step.with_suffix(".seen").touch()
    return began + float(step.stem[6:])

journal.time = types.SimpleNamespace(time=now, monotonic=time.monotonic)
"""


class Clock:
    """Starts the daemon, with a clock for `budget.timeout` and `budget.stall` that stands still."""

    def __init__(self, daemon):
        self._home = daemon.start(patch=_STANDS_STILL).folder / "home"
        self._seconds = 0

    def advance(self, seconds):
        """Returns once the daemon has looked, which it does whenever a limit might be due."""
        self._seconds += seconds
        (self._home / f"clock-{self._seconds}.asked").touch()
        eventually((self._home / f"clock-{self._seconds}.seen").exists)
