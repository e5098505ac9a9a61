"""`pinfold init`. Files only choose among the texts here: nothing of the project is run, or copied into the result."""

import argparse
import json
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pinfold.cli import exits
from pinfold.cli.inputs.reading import read_text, reading
from pinfold.cli.project.inputs import read_folder
from pinfold.cli.render import output
from pinfold.common.project_file import PROJECT_FILE
from pinfold.contract.errors import Conflict

_PYPI = ("pypi.org", "files.pythonhosted.org")
_NPM = ("registry.npmjs.org",)
_PYTHON_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "tox.ini", "pytest.ini")
_TEST_FOLDERS = ("tests", "test", "__tests__", "spec", "src/test")


@dataclass(frozen=True)
class _Recipe:
    """How to set up and check one kind of project."""

    check: str
    setup: str = ""
    hosts: tuple[str, ...] = ()
    needs_setup: bool = False
    """The folder has no installed dependencies to lend."""


def run(args: argparse.Namespace) -> int:
    folder = Path(read_folder(args))
    if os.path.lexists(path := folder / PROJECT_FILE):
        raise Conflict(f"{path} exists; edit it, or delete it first")
    recipes = [recipe for find in (_node, _python, _compiled, _make) for recipe in find(folder)]
    text = "\n".join(_lines(folder, recipes)) + "\n"
    with reading(f"cannot write {path}"), path.open("x", encoding="utf-8") as file:
        file.write(text)
    output.print_text(text.rstrip())
    where = "" if folder == Path() else f" -C {shlex.quote(os.path.abspath(folder))}"
    if not recipes:
        step = f"No tests were found; set 'check' in it, then try it with `pinfold check{where}`."
    elif recipes[0].needs_setup:
        step = f"Approve its set-up with `pinfold trust{where}`, then try it with `pinfold check{where}`."
    else:
        step = f"Try it with `pinfold check{where}`."
    output.say(output.one_line(f"Wrote {path}. {step}"))
    return exits.DONE


def _lines(folder: Path, recipes: list[_Recipe]) -> Iterator[str]:
    yield "# The settings of `pinfold run` and `pinfold check` in this folder. Flags override them."
    yield "\n# A patch must pass this command, on a clean copy."
    yield from (f"{'# ' if number else ''}check = {json.dumps(each.check)}" for number, each in enumerate(recipes))
    if not recipes:
        yield '# check = "make test"'
    if tests := [f"/{name}/" for name in _TEST_FOLDERS if (folder / name).is_dir()]:
        yield f"\n# Files that no patch may touch, or add to.\n# protect = {json.dumps(tests)}"
    yield "\n# The keys below need `pinfold trust`."
    if recipes and (recipe := recipes[0]).setup:
        off = "" if recipe.needs_setup else "# "
        if off:
            yield "# The sandbox borrows the dependencies that you have installed. To install its own:"
        yield f"{off}setup = {json.dumps(recipe.setup)}\n{off}setup_allow_hosts = {json.dumps(recipe.hosts)}"
    yield '# budget_usd = 5\n# timeout = "20m"'


def _node(folder: Path) -> Iterator[_Recipe]:
    try:
        package = json.loads(_text(folder / "package.json"))
        if "no test specified" in package["scripts"]["test"]:
            return
    except (ValueError, LookupError, TypeError, RecursionError):
        return
    has_dependencies = any(package.get(key) for key in ("dependencies", "devDependencies", "workspaces"))
    lacking = has_dependencies and not (folder / "node_modules").is_dir()
    if _has(folder, "pnpm-lock.yaml"):
        yield _Recipe("pnpm test", "pnpm install --frozen-lockfile", _NPM, lacking)
    elif _has(folder, "yarn.lock"):
        yield _Recipe("yarn test", "yarn install --frozen-lockfile", ("registry.yarnpkg.com", *_NPM), lacking)
    else:
        install = "npm ci" if _has(folder, "package-lock.json", "npm-shrinkwrap.json") else "npm install"
        yield _Recipe("npm test", install, _NPM, lacking)


def _python(folder: Path) -> Iterator[_Recipe]:
    tests = [*folder.glob("test*.py"), *folder.glob("test*/test*.py")]
    if not tests and not _has(folder, *_PYTHON_FILES):
        return
    declared = "".join(_text(path) for path in (*(folder / name for name in _PYTHON_FILES), *tests[:20]))
    # Plain `unittest` finds only classes, and only in packages.
    is_unittest = "TestCase" in declared and "pytest" not in declared and not _has(folder, "conftest.py")
    runner = "unittest" if is_unittest else "pytest"
    if is_unittest and (start := tests[0].parent if tests else folder) != folder and not _has(start, "__init__.py"):
        runner += next((f" discover -s {name}" for name in ("tests", "test") if start.name == name), "")
    if venv := next((name for name in (".venv", "venv") if _has(folder, f"{name}/pyvenv.cfg")), None):
        yield _Recipe(f"PATH=$PWD/{venv}/bin:$PATH python -m {runner}")  # tests also run the venv's programs
    elif _has(folder, "uv.lock"):
        yield _Recipe(f"uv run --offline python -m {runner}", "uv sync --frozen", _PYPI, needs_setup=True)
    else:
        wanted = [] if is_unittest else ["pytest"]
        wanted += ["-e ."] if _has(folder, "setup.py") or _is_package(_text(folder / "pyproject.toml")) else []
        wanted += [f"-r {name}" for name in ("requirements.txt", "requirements-dev.txt") if _has(folder, name)]
        setup = f"python3 -m venv ~/venv && . ~/venv/bin/activate && pip install {' '.join(wanted)}" if wanted else ""
        is_activated = bool(os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX"))
        yield _Recipe(f"python3 -m {runner}", setup, _PYPI, needs_setup=bool(setup) and not is_activated)


def _is_package(pyproject: str) -> bool:
    return bool(re.search(r"^\[(project|build-system)\]", pyproject, re.M))


def _compiled(folder: Path) -> Iterator[_Recipe]:
    if _has(folder, "Cargo.toml"):
        yield _Recipe("cargo test", "cargo fetch", ("index.crates.io", "static.crates.io"))
    if _has(folder, "go.mod"):
        yield _Recipe("go test ./...", "go mod download", ("proxy.golang.org", "sum.golang.org"))
    if _has(folder, "pom.xml"):
        yield _Recipe("./mvnw -B test" if _has(folder, "mvnw") else "mvn -B test")
    if _has(folder, "build.gradle", "build.gradle.kts"):
        yield _Recipe("./gradlew test" if _has(folder, "gradlew") else "gradle test")


def _make(folder: Path) -> Iterator[_Recipe]:
    targets = re.findall(r"^(test|check)\s*:(?!=)", _text(folder / "Makefile"), re.M)
    if targets:
        yield _Recipe("make test" if "test" in targets else "make check")


def _has(folder: Path, *names: str) -> bool:
    return any(os.path.exists(folder / name) for name in names)


def _text(path: Path) -> str:
    """Empty unless it is a plain file of text."""
    with suppress(OSError, ValueError):
        return read_text(os.path.abspath(path)) if path.is_file() else ""
    return ""
