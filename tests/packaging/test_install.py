"""Pinfold as users get it: built from the working tree's files, and installed outside the checkout."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support.manual import ROOT, new_user, pages, run_shell, runs_each
from support.repos import git, write_files

pytestmark = pytest.mark.long  # all, so that the wheel is built once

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
    outside = ("git", f"--git-dir={folder}/.git", f"--work-tree={ROOT}", "-c", "user.name=t", "-c", "user.email=t@t")
    run(*outside, "add", "--all", cwd=ROOT)
    run(*outside, "commit", "--message=All", cwd=ROOT)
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


# With no registry, pip borrows setuptools from the suite's environment. What each install leaves is kept in ~/installs.
OFFLINE_PIP = """
pip() {
    rm -rf "$VIRTUAL_ENV"/lib/python*/site-packages/pinfold* "$VIRTUAL_ENV/bin/pinfold"
    PYTHONPATH=$LENT command pip "$@" --no-index --no-deps --no-build-isolation --no-compile --ignore-installed
    cp -r "$VIRTUAL_ENV"/lib/python*/site-packages/pinfold "$(mktemp -d ~/installs/XXX)"
    test -x "$VIRTUAL_ENV/bin/pinfold"
}
"""


@runs_each("README.md sh pip install")
def test_each_way_to_install_gives_the_same_pinfold_which_runs_an_agent(block, repository, wheel, model, tmp_path):
    git(tmp_path, "clone", repository, "checkout")
    shutil.copy(wheel, tmp_path / "checkout")
    script = json.dumps([[{"run": "echo new >note.txt"}, {"say": "Rewritten."}]])
    home = write_files(tmp_path / "home", {"project/note.txt": "old\n", "script.json": script})
    (home / "installs").mkdir()
    (tmp_path / "python3").symlink_to(Path(sys.executable).resolve())
    with new_user(home, model) as env:
        env = env | {"PATH": f"{tmp_path}:{os.defpath}:/usr/sbin", "LENT": sysconfig.get_path("purelib")}
        address = {"https://HOST/pinfold.git": f"file://localhost{repository}"}
        run_shell(OFFLINE_PIP + block, tmp_path / "checkout", env, fill=address)
        first, second, third = (home / "installs").iterdir()
        run("diff", "--recursive", f"--from-file={first}", second, third)

        # A folder named in a .pth file has its own .pth files ignored: this lends the dependencies, not our Pinfold.
        (site_packages,) = home.glob("pinfold-env/lib/python*/site-packages")
        (site_packages / "dependencies.pth").write_text(env["LENT"])
        arguments = "run Rewrite --agent mock -C project --script script.json --out out --json"
        result = json.loads(run(home / "pinfold-env/bin/pinfold", *arguments.split(), cwd=home, env=env))
    assert (result["reason"], result["response"]) == ("completed", "Rewritten.")
    assert "-old\n+new\n" in (home / "out/changes.patch").read_text()
    assert list(site_packages.glob("pinfold/daemon/__pycache__/*")), "the daemon was not the installed one"


def test_the_manual_names_each_extra_and_no_other():
    table = (ROOT / "docs/install.md").read_text("utf-8").partition("## Extras")[2]
    listed = re.findall(r"`(\w+)`", "".join(re.findall(r"^\|(.*?)\|", table, re.M)))
    assert sorted(listed) == sorted(PYPROJECT["project"]["optional-dependencies"])
    used = ",".join(re.findall(r"pip install '[^[']*\[(.*?)\]", "".join(page.read_text("utf-8") for page in pages())))
    assert set(used.split(",")) <= set(listed)


def test_nothing_tells_users_to_install_by_name(repository):
    """Pinfold is not on PyPI, so that would fetch someone else's package."""
    by_name = r"pinfold\[[^]]*\](?! @)|(pipx?|tool) install\W+pinfold(?![-\w[])|uvx pinfold"
    search = ["git", "grep", "--line-number", "--perl-regexp", by_name, ":!tests"]
    found = subprocess.run(search, cwd=repository, capture_output=True, text=True)
    assert (found.stdout, found.stderr) == ("", "")


def test_the_wheel_holds_every_source_file_and_no_other(wheel, repository):
    tracked = [Path(name) for name in run("git", "ls-files", "-z", cwd=repository).split("\0") if "/" in name]
    code_folders = {path.parts[0] for path in tracked if path.name == "__init__.py"} - NOT_SHIPPED
    expected = {f"pinfold/{str(path).removeprefix('api/')}" for path in tracked if path.parts[0] in code_folders}
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert shipped == expected
    assert {"pinfold/py.typed", "pinfold/sandbox/guest/__init__.py"} <= shipped


def test_the_source_archive_holds_what_the_tests_need(wheel, repository):
    (path,) = wheel.parent.glob("*.tar.gz")
    with tarfile.open(path) as archive:
        held = {name.partition("/")[2] for name in archive.getnames()}
    assert set(run("git", "ls-files", ":!.ci", cwd=repository).splitlines()) - held == set()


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
