"""runners.py HOME: adds test runners to a home folder that `projects.prepare` has filled with toolchains."""

import sys
import tempfile
from pathlib import Path

from projects.catalogue import AS_OF, GO, NVM, PYENV, RUST, UV
from projects.sources import SYSTEM_PATH, run
from support.repos import write_files
from verdicts import go_cases

_VENV, _NPM = "venvs/runners", ".npm-global"


def shell(home):
    """The variables of a user who has every runner on PATH."""
    path = ":".join([*(f"{home}/{folder}/bin" for folder in (_VENV, _NPM, NVM, GO, RUST)), SYSTEM_PATH])
    return {"HOME": str(home), "PATH": path, "LANG": "C.UTF-8"}


def go_cache(home):
    """Go's own build cache is never lent, so each check would compile the standard library. This one goes with Go."""
    return home / GO / "pkg/build-cache"


def install(home):
    run(f"~/{PYENV}/bin/python -m venv --without-pip {_VENV}; {UV} pip install -q -p {_VENV} pytest", home, shell(home))
    options = f"--global --prefix ~/{_NPM} --silent --ignore-scripts --no-audit --before {AS_OF}"
    run(f"npm install {options} jest@29 mocha@11 vitest@3", home, shell(home))
    with tempfile.TemporaryDirectory() as scratch:
        project = write_files(Path(scratch), go_cases.GO.but(go_cases.FIX).files)
        run(go_cases.GO.check, project, shell(home) | {"GOCACHE": str(go_cache(home))})


if __name__ == "__main__":
    install(Path(sys.argv[1]))
    print("prepared the test runners", flush=True)
