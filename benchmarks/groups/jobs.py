"""A whole checked job must cost no more than the worktree that users would make instead."""

import itertools
import json
import os
import random
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import Row, Wire, at_most, command, expect, interleave, under

from groups.workspace import FILES, repository
from pinfold.daemon.ops.disk_use import measure_folder

DEPENDENCY_FILES = 30_000
ROUNDS = 5
_CHECK = "test -e node_modules/package0/index0.js && grep -q fixed part0/module0/file0.py"


def checked_job(socket: Path) -> Iterator[Row]:
    """As `pinfold run`, with its start-up. A folder that has been moved is new to the daemon."""
    wire, top, numbers = Wire(socket), socket.parent, itertools.count()
    source = with_dependencies(repository(top, FILES))
    (top / "script.json").write_text(json.dumps([[{"run": "echo '# fixed' >>part0/module0/file0.py"}]]))
    kept: list[int] = []

    def run() -> None:
        agent = ["--agent", "mock", "--script", str(top / "script.json"), "--attempts", "3", "--backend", "bubblewrap"]
        argv = [sys.executable, "-m", "pinfold", "run", "Fix it.", "-C", str(source), "--check", _CHECK, *agent]
        env = {**os.environ, "PINFOLD_STATE_DIR": str(top / "state"), "PINFOLD_SOCKET": str(socket)}
        result = json.loads(subprocess.run([*argv, "--json"], env=env, check=True, capture_output=True).stdout)
        expect([attempt["verdict"] for attempt in result["attempts"]], ["fixed"] * 3)

    def first() -> Callable[[], None]:
        run()

        def edit() -> None:
            (source / "part1/module0/file0.py").write_text(f"edit = {next(numbers)}\n")
            os.sync()
            kept.append(-measure_folder(top / "state")[0])

        return edit

    def later() -> Callable[[], None]:
        run()

        def forget() -> None:
            nonlocal source
            kept[-1] += measure_folder(top / "state")[0]
            wire.call("daemon.gc", olderThanMs=0)
            source = source.rename(top / f"moved-{next(numbers)}")
            os.sync()

        return forget

    def worktree() -> Callable[[], None]:
        command("git", "-C", str(source), "worktree", "add", "-q", "--detach", str(top / "worktree"))()
        command("cp", "-a", str(source / "node_modules"), str(top / "worktree"))()

        def remove() -> None:
            shutil.rmtree(top / "worktree")
            command("git", "-C", str(source), "worktree", "prune")()
            os.sync()

        return remove

    floor, first_times, later_times = interleave(ROUNDS, worktree, first, later)
    name = "git worktree add, cp -a"
    yield at_most("A checked job of three attempts, the first on a repository", first_times, 1.5, name, floor)
    yield at_most("A later one, after a small edit", later_times, 0.5, name, floor)
    tree = measure_folder(source)[0]
    beside = f"{max(kept) / 1e6:.1f} MB of {tree / 1e6:.0f} MB"
    yield under("The disk that a later one keeps", 100 * max(kept) / tree, 5, "% of the tree", beside)


def with_dependencies(root: Path) -> Path:
    """A package has 10 files, of 0.2 to 4 KB."""
    rng = random.Random(0)
    for package in range(DEPENDENCY_FILES // 10):
        (place := root / f"node_modules/package{package}").mkdir(parents=True)
        for number in range(10):
            (place / f"index{number}.js").write_text(f"exports.n = {number};\n" * rng.randint(12, 250))
    (root / ".git/info/exclude").write_text("node_modules\n")
    (root / "package.json").write_text("{}\n")
    return root
