import os
import sys

import pytest

from support import forking


@pytest.fixture
def command(tmp_path):
    """Runs `pinfold` in an empty project, in a daemon's environment or else with an empty home."""
    (project := tmp_path / "project").mkdir()
    plain = {"HOME": str(tmp_path / "home"), "PATH": os.environ["PATH"], "LANG": "C.UTF-8"}

    def run(*args, env=plain, exit=0, python=sys.executable):
        done = forking.run([python, "-m", "pinfold", *map(str, args)], env, project, text=True)
        assert done.returncode == exit, done.stdout + done.stderr
        return done

    return run
