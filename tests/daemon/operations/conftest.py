import os
import subprocess
import sys

import pytest


@pytest.fixture
def command(tmp_path):
    """Runs `pinfold` in an empty project, in a daemon's environment or else with an empty home."""
    (project := tmp_path / "project").mkdir()
    plain = {"HOME": str(tmp_path / "home"), "PATH": os.environ["PATH"], "LANG": "C.UTF-8"}

    def run(*args, env=plain, exit=0, python=sys.executable):
        done = subprocess.run(
            [python, "-m", "pinfold", *map(str, args)],
            env=env,
            cwd=project,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=150,
        )
        assert done.returncode == exit, done.stdout + done.stderr
        return done

    return run
