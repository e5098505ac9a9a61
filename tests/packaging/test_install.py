"""Pinfold as users get it: built from the working tree's files, and installed outside the checkout."""

import ast
import json
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import psutil
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
NOT_SHIPPED = {"benchmarks", "build", "docs", "examples", "scripts", "tests"}
PIP = ("-m", "pip", "--isolated", "--disable-pip-version-check")
NO_REGISTRY = ("--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """What `git add -A` would commit, whether or not the checkout is a repository."""
    folder = tmp_path_factory.mktemp("repository")
    run("git", "init", folder)
    git = ("git", f"--git-dir={folder}/.git", f"--work-tree={ROOT}", "-c", "user.name=t", "-c", "user.email=t@t")
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "commit", "--message=All", cwd=ROOT)
    run("git", "reset", "--hard", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    """By way of a source archive, as a release is made."""
    folder = tmp_path_factory.mktemp("dist")
    build = "import sys; from setuptools.build_meta import build_sdist; build_sdist(sys.argv[1])"
    run(sys.executable, "-P", "-c", build, folder, cwd=repository)
    run(sys.executable, *PIP, "wheel", *NO_REGISTRY, *folder.glob("*.tar.gz"), cwd=folder)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture
def git_url(repository):
    return f"git+{repository.as_uri()}"


@pytest.fixture
def home():
    folder = Path(tempfile.mkdtemp())  # short enough for a socket's path
    yield folder
    stop_daemon(folder / "state/daemon.sock")
    shutil.rmtree(folder)


def stop_daemon(path):
    with socket.socket(socket.AF_UNIX) as connection:
        if connection.connect_ex(str(path)):
            return
        connection.sendall(b'{"jsonrpc": "2.0", "id": 1, "method": "daemon.info"}\n')
        with connection.makefile() as answers:
            daemon = psutil.Process(json.loads(answers.readline())["result"]["pid"])
    daemon.terminate()
    # Not wait(): it is not our child, and a container's PID 1 may never reap it.
    while psutil.wait_procs([daemon], timeout=0.05)[1] and not is_zombie(daemon):
        pass


def is_zombie(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def install(source, venv):
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    # A folder named in a .pth file has its own .pth files ignored, so this lends the dependencies but not our Pinfold.
    (site_packages,) = venv.glob("lib/python*/site-packages")
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    run(venv / "bin/python", *PIP, "install", *NO_REGISTRY, "--ignore-installed", source, cwd=venv)


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_an_installed_pinfold_runs_an_agent(source, request, home):
    venv = home / "venv"
    install(request.getfixturevalue(source), venv)
    (home / "project").mkdir()
    (home / "project/note.txt").write_text("old\n")
    (home / "script.json").write_text(json.dumps([[{"run": "echo new >note.txt"}, {"say": "Rewritten."}]]))
    environment = {"HOME": str(home), "PATH": f"{os.defpath}:/usr/sbin", "PINFOLD_STATE_DIR": str(home / "state")}
    outside = {"cwd": home, "env": environment}

    assert run(venv / "bin/python", "-c", "import pinfold; print(pinfold.__file__)", **outside).startswith(str(venv))
    arguments = "run Rewrite --agent mock --backend bubblewrap -C project --script script.json --out out --json"
    result = json.loads(run(venv / "bin/pinfold", *arguments.split(), **outside))

    assert (result["reason"], result["response"]) == ("completed", "Rewritten.")
    assert "-old\n+new\n" in (home / "out/changes.patch").read_text()


def test_the_wheel_holds_every_source_file_and_no_other(wheel, repository):
    tracked = [Path(name) for name in run("git", "ls-files", "-z", cwd=repository).split("\0") if "/" in name]
    code_folders = {path.parts[0] for path in tracked if path.name == "__init__.py"} - NOT_SHIPPED
    expected = {f"pinfold/{str(path).removeprefix('api/')}" for path in tracked if path.parts[0] in code_folders}
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert shipped == expected
    assert {"pinfold/py.typed", "pinfold/sandbox/guest/__init__.py"} <= shipped


def test_every_import_is_a_declared_dependency(wheel):
    project = PYPROJECT["project"]
    extras = [line for extra in project["optional-dependencies"].values() for line in extra]
    declared = {canonicalize_name(Requirement(line).name) for line in project["dependencies"] + extras}
    declared.add("pydantic-core")  # pydantic pins it, and its public types come from it
    provided = {
        module for module, owners in packages_distributions().items() if declared & set(map(canonicalize_name, owners))
    }
    with zipfile.ZipFile(wheel) as archive:
        undeclared = {
            (name, module)
            for name in archive.namelist()
            if name.endswith(".py")
            for module in imports(archive.read(name)) - provided - sys.stdlib_module_names - {"pinfold"}
        }
    assert undeclared == set()


def imports(source):
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            names.add(node.module)
    return {name.partition(".")[0] for name in names}
