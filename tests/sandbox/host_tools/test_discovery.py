"""What discovery lends for a shell and a project. test_sandboxes.py holds the same to real sandboxes."""

import base64
import hashlib
import os
from pathlib import Path

import pytest

from pinfold.sandbox.backends.base import DEFAULT_PATH
from pinfold.sandbox.host_tools.discovery import discover
from support.host_tools import (
    DECOY,
    compiled,
    conda,
    decoys,
    entry_point,
    furnish,
    jdk,
    link,
    node,
    program,
    python,
    venv_on,
)
from support.repos import make_repo, write_files


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


def borrow(home, *path, cwd=None, taken=(), **variables):
    shell = {"HOME": home, "PATH": ":".join(map(str, path)), **variables}
    return discover({name: str(value) for name, value in shell.items()}, cwd and str(cwd), lambda _: True, taken=taken)


def shown(loan):
    """The host's file behind each path of the sandbox."""
    files = {}
    for lent in filter(lambda lent: lent.source, loan.folders):
        hidden = [lent.source / path for path in lent.hidden]
        for path in [lent.source, *lent.source.rglob("*")]:
            if path.is_file() and not any(map(path.is_relative_to, hidden)):
                files[Path(lent.target) / path.relative_to(lent.source)] = path
    return files


def leaked(loan):
    return [path for path in shown(loan).values() if DECOY.encode() in path.read_bytes()]


def own_path(loan):
    return [Path(entry) for entry in loan.env["PATH"].split(":") if entry not in DEFAULT_PATH.split(":")]


def test_no_decoy_of_a_full_home_is_lent_and_no_folder_lies_in_a_full_one(home):
    variables, project, _ = furnish(home)
    loan = discover(variables, str(project), lambda _: True)
    assert leaked(loan) == []
    assert DECOY not in repr(loan)
    assert {home / "miniforge3/bin/python3", home / "miniforge3/envs/data/bin/solver"} <= shown(loan).keys()
    full = [Path(lent.target) for lent in loan.folders if lent.source]
    assert [lent.target for lent in loan.folders if any(each in Path(lent.target).parents for each in full)] == []
    assert "node (~/.nvm/versions/node/v22.1.0)" in loan.names


@pytest.mark.parametrize(
    ("manifest", "cache"),
    [
        ("pyproject.toml", {".cache/uv/archive-v0"}),
        ("web/package.json", {".npm/_cacache/content-v2", ".cache/node/corepack"}),
        ("crates/core/Cargo.toml", {".cargo/registry", ".cargo/git"}),
        ("go.mod", {"go/pkg/mod"}),
        ("pom.xml", {".m2/repository"}),
        ("build.gradle.kts", {".gradle/caches/modules-2"}),
        ("README", set()),
    ],
)
def test_only_the_caches_of_the_projects_own_ecosystems_are_lent(home, manifest, cache):
    variables, _, _ = furnish(home)
    loan = discover(variables, str(make_repo(home / "other", {manifest: ""})), lambda _: True)
    assert {str(lent.source.relative_to(home)) for lent in loan.folders if lent.source and lent.is_cache} == cache


def test_the_path_keeps_its_order_and_the_projects_entries_and_loses_what_is_not_lent(home):
    project, nvm = make_repo(home / "project", {"a": ""}), node(home / ".nvm/versions/node/v22.1.0")
    program(home / "bin/go")
    loan = borrow(home, project / ".venv/bin", home / "bin", "/usr/bin", nvm / "bin", "/gone", "./bin", cwd=project)
    assert loan.env["PATH"].startswith(f"{project}/.venv/bin:/usr/bin:{nvm}/bin:./bin:/usr/local/sbin:")
    assert loan.names == ["node (~/.nvm/versions/node/v22.1.0)", "not go (~/bin)"]


@pytest.mark.parametrize("prefix", ["", ".local"])
def test_a_shared_folder_that_looks_like_a_toolchain_gives_only_its_runtimes(home, prefix):
    shared = home / prefix
    write_files(shared, {"lib/python3.12/os.py": "", "include/node/node.h": ""})
    link(shared / "bin/yarn", program(shared / "lib/node_modules/yarn/bin/yarn.js"))
    compiled(shared / "bin/node"), compiled(shared / "bin/python3.12"), link(shared / "bin/python3", "python3.12")
    decoys(shared, "bin/deploy", "share/keyrings/login", "lib/own/keys")
    write_files(shared, {"pyvenv.cfg": ""})
    loan = borrow(home, shared / "bin", VIRTUAL_ENV=shared, GOPATH=shared, CARGO_HOME=shared)
    assert leaked(loan) == []
    assert {shared / "bin/node", shared / "bin/python3", shared / "lib/python3.12/os.py"} <= shown(loan).keys()
    assert Path(loan.links[f"{shared}/bin/yarn"]) in shown(loan)
    assert "VIRTUAL_ENV" not in loan.env


def test_a_link_on_the_path_brings_the_toolchain_that_it_leads_into(home):
    managed = python(home / ".local/share/uv/python/cpython-3.12.1")
    link(home / ".local/bin/python3.12", managed / "bin/python3.12")
    decoys(home, "work/release.sh")
    link(home / ".local/bin/release", home / "work/release.sh").chmod(0o755)
    loan = borrow(home, home / ".local/bin")
    assert loan.links == {f"{home}/.local/bin/python3.12": f"{managed}/bin/python3.12"}
    assert managed / "lib/python3.12/os.py" in shown(loan)
    assert leaked(loan) == []


def test_a_toolchain_behind_a_link_is_at_both_paths(home, tmp_path):
    real = node(home / ".local/share/fnm/node-versions/v22.1.0/installation")
    shell = link(tmp_path / "run/fnm_multishells/1_2", real)
    assert {shell / "bin/node", real / "bin/node"} <= shown(borrow(home, shell / "bin")).keys()


def test_a_runners_tool_cache_lends_the_versions_on_the_path(home, tmp_path):
    cache = tmp_path / "hostedtoolcache"
    chosen, other = python(cache / "Python/3.12.1/x64"), python(cache / "Python/3.9.1/x64")
    zig = program(cache / "zig/0.13.0/x64/zig")
    variables = {"RUNNER_TOOL_CACHE": cache, "LD_LIBRARY_PATH": f"{chosen}/lib:{other}/lib"}
    loan = borrow(home, chosen, chosen / "bin", zig.parent, **variables)
    assert own_path(loan) == [chosen, chosen / "bin", zig.parent]
    assert {lent.source for lent in loan.folders} == {chosen, zig.parent}
    assert loan.env["LD_LIBRARY_PATH"] == f"{chosen}/lib"


@pytest.mark.parametrize(
    ("files", "variables", "chosen"),
    [
        ({}, {}, ["3.9.1"]),
        ({"project/.python-version": "3.12\n3.9.1\n"}, {}, ["3.12.10", "3.9.1"]),
        ({".python-version": "3.12.2\n"}, {}, ["3.12.2"]),
        ({"project/.python-version": "3.12\n"}, {"PYENV_VERSION": "3.12.2"}, ["3.12.2"]),
        ({"project/.python-version": "system\n"}, {}, []),
        ({"project/.python-version": "../../private\n..\n.\n"}, {}, []),
    ],
)
def test_pyenvs_shims_become_the_version_that_they_would_run(home, files, variables, chosen):
    for prefix in (".pyenv/versions/3.9.1", ".pyenv/versions/3.12.2", ".pyenv/versions/3.12.10", "private"):
        python(home / prefix)
    write_files(home, {".pyenv/shims/python": "", ".pyenv/version": "3.9.1\n", "project/a": "", **files})
    loan = borrow(home, home / ".pyenv/shims", cwd=home / "project", **variables)
    assert own_path(loan) == [home / ".pyenv/versions" / version / "bin" for version in chosen]
    assert len(loan.folders) == len(chosen)


@pytest.mark.parametrize(
    ("shims", "installs", "files"),
    [
        (
            ".asdf/shims",
            ".asdf/installs/nodejs",
            {".tool-versions": "nodejs 20.1.0", "p/.tool-versions": "nodejs 22.1.0"},
        ),
        (".asdf/shims", ".asdf/installs/nodejs", {".tool-versions": "nodejs 22.1.0 # the default"}),
        (
            ".local/share/mise/shims",
            ".local/share/mise/installs/node",
            {".config/mise/config.toml": f"tools.node = '20'\nenv.KEY = '{DECOY}'", "p/mise.toml": "tools.node = '22'"},
        ),
        (".local/share/mise/shims", ".local/share/mise/installs/node", {"p/.tool-versions": "nodejs 22"}),
        (".volta/bin", ".volta/tools/image/node", {".volta/tools/user/platform.json": '{"node":{"runtime":"22.1.0"}}'}),
        (".volta/bin", ".volta/tools/image/node", {"p/package.json": '{"volta": {"node": "22.1.0"}}'}),
    ],
)
def test_other_shims_become_the_version_that_they_would_run(home, shims, installs, files):
    chosen, _ = node(home / installs / "22.1.0"), node(home / installs / "20.1.0")
    write_files(home, {f"{shims}/node": "", "p/a": "", **files})
    loan = borrow(home, home / shims, cwd=home / "p")
    assert (own_path(loan), [lent.source for lent in loan.folders]) == ([chosen / "bin"], [chosen])


@pytest.mark.parametrize(
    ("install", "where"),
    [(python, ".local/share/uv/python/cpython-3.12"), (python, ".pyenv/versions/3.12.1"), (conda, "miniconda3/envs/a")],
)
def test_a_projects_venv_gets_its_interpreter_and_nothing_that_was_installed_beside_it(home, install, where):
    prefix = install(home / where)
    decoys(prefix, "lib/python3.12/site-packages/private.py", "bin/private")
    venv_on(home / "project/backend/any-name", prefix)
    loan = borrow(home, cwd=home / "project")
    assert {prefix / "bin/python3", prefix / "lib/python3.12/os.py"} <= shown(loan).keys()
    assert leaked(loan) == []


def test_an_activated_venv_gets_its_interpreter_from_anywhere(home):
    active = venv_on(home / "envs/work", python(home / "built/python"))
    loan = borrow(home, VIRTUAL_ENV=active)
    assert home / "built/python/lib/python3.12/os.py" in shown(loan)
    assert loan.env["VIRTUAL_ENV"] == str(active)


def test_poetrys_venv_is_found_by_the_projects_path(home):
    project = make_repo(home / "project", {"pyproject.toml": ""})
    digest = base64.urlsafe_b64encode(hashlib.sha256(bytes(project)).digest()).decode()[:8]
    venvs = home / ".cache/pypoetry/virtualenvs"
    own, _ = (venv_on(venvs / f"app-{name}-py3.12", Path("/usr")) for name in (digest, "another1"))
    loan = borrow(home, cwd=project)
    assert [lent.source for lent in loan.folders if lent.source] == [own]
    assert loan.env["POETRY_VIRTUALENVS_PATH"] == str(venvs)


def test_a_strangers_repository_gets_nothing_lent(home):
    private, java = python(home / "private/python"), jdk(home / "private/jdk")
    active = venv_on(home / "private/venv", private)
    (home / ".pyenv/versions").mkdir(parents=True)
    write_files(home, {".pyenv/shims/python": "", ".asdf/shims/a": "", ".asdf/installs/python/1/a": ""})
    project = home / "project"
    venv_on(project / "by-link", private)
    for name, start in {"by-home": private, "by-dots": home / ".pyenv/versions/../../private/python"}.items():
        write_files(project, {f"{name}/pyvenv.cfg": f"home = {start}/bin\n"})
    venv_on(project / "by-own-link", link(project / "inner", private))
    (
        link(project / ".venv", active),
        link(project / "bin", java / "bin"),
        link(project / "node_modules", home / "private"),
    )
    link(project / "jdk", java), link(project / "sub/.tool-versions", "/dev/zero")
    os.mkfifo(project / "sub/.python-version")
    files = {".tool-versions": f"python path:{private} ../../../private/python", ".python-version": str(private)}
    make_repo(project, files | {"rust-toolchain.toml": f"[toolchain]\npath = '{private}'"})
    path = [project / ".venv/bin", project / "bin", home / ".pyenv/shims", home / ".asdf/shims"]
    for cwd in (project, project / "sub"):
        loan = borrow(home, *path, cwd=cwd, VIRTUAL_ENV=project / ".venv", JAVA_HOME=project / "jdk")
        assert (loan.folders, loan.links) == ([], {})


def test_a_subfolder_borrows_the_dependencies_at_the_top_of_its_repository(home):
    top = make_repo(home / "project", {"app/a": "", "other/a": ""})
    venv_on(top / ".venv", python(home / ".pyenv/versions/3.12.1"))
    program(top / "node_modules/.bin/jest")
    decoys(top, ".env", ".venv/pip.conf", ".venv/bin/activate", "node_modules/.cache/a", "node_modules/dep/.npmrc")
    loan = borrow(home, top / ".venv/bin", top / "other", cwd=top / "app")
    assert {top / ".venv/bin/python", top / "node_modules/.bin/jest"} <= shown(loan).keys()
    assert home / ".pyenv/versions/3.12.1/bin/python3" in shown(loan)
    assert (leaked(loan), own_path(loan)) == ([], [top / ".venv/bin"])


def test_the_sandboxs_own_mounts_and_its_workspace_are_not_covered(home):
    mounted, around = node(home / "tools/node"), node(home / "node")
    project = make_repo(around / "lib/project", {"a": ""})
    loan = borrow(home, mounted / "bin", around / "bin", cwd=project, taken=[str(home / "tools")])
    assert [lent.source for lent in loan.folders] == [around / "lib/node_modules"]
    assert own_path(loan)[0] == mounted / "bin"


@pytest.mark.parametrize(
    ("text", "is_lent"),
    [
        ("[source.mirror]\nregistry = 'sparse+https://mirror.example.invalid/index/'", True),
        ("[source.mirror]\nregistry = 'sparse+https://mirror.example.invalid/a8Kq02LmZx71PpQe/index/'", False),
        ("[http]\nproxy = 'http://me:word@proxy.example.invalid'", False),
        ("[env]\nDATABASE = 'word'", False),
        ("# token = 'word'", False),
    ],
)
def test_cargos_settings_are_lent_only_without_a_secret(home, text, is_lent):
    write_files(home, {".cargo/config.toml": text, "project/Cargo.toml": ""})
    assert (home / ".cargo/config.toml" in shown(borrow(home, cwd=home / "project"))) == is_lent


def test_caches_are_found_where_the_tools_settings_put_them(home):
    files = {".m2/settings.xml": "<localRepository>${user.home}/jars</localRepository>", "jars/a.jar": ""}
    files |= {".config/go/env": f"GOMODCACHE={home}/modules\nGOFLAGS=-mod=mod", "modules/cache/download/a": ""}
    loan = borrow(write_files(home, files | {"p/pom.xml": "", "p/go.mod": ""}), cwd=home / "p")
    assert shown(loan)[Path("/home/agent/.m2/repository/a.jar")] == home / "jars/a.jar"
    assert (loan.env["GOMODCACHE"], loan.env["GOFLAGS"]) == (f"{home}/modules", "-mod=mod")


@pytest.mark.parametrize(
    ("settings", "cache", "name"),
    [
        (".m2/settings.xml", ".m2/repository", "Maven's repository"),
        (".gradle/init.d/mirror.gradle", ".gradle/caches/modules-2", "Gradle's cache"),
        (".npmrc", ".cache/yarn/v6", "yarn's cache"),
    ],
)
def test_a_cache_that_may_have_recorded_a_login_stays_and_is_named(home, settings, cache, name):
    address = f"https://me:{DECOY}@mirror.example.invalid/"
    project = write_files(home / "p", dict.fromkeys(("pom.xml", "build.gradle", "package.json", "yarn.lock"), ""))
    loan = borrow(write_files(home, {settings: address, f"{cache}/a/record": address}), cwd=project)
    assert (loan.folders, loan.names) == ([], [f"not {name} (~/{settings} has a login in an address)"])


def test_a_toolchain_is_named_though_a_program_earlier_on_the_path_brought_it(home):
    prefix = python(home / ".pyenv/versions/3.12.1")
    entry_point(home / ".local/bin/tester", prefix / "bin/python3", prefix / "lib/python3.12/site-packages")
    loan = borrow(home, home / ".local/bin", prefix / "bin")
    assert loan.names == ["tester (~/.local/bin)", "python (~/.pyenv/versions/3.12.1)"]


def test_a_project_that_the_shell_reached_by_a_link_is_at_its_real_path(home):
    venv = venv_on(home / "disk/project/.venv", Path("/usr"))
    alias = link(home / "project", venv.parent)
    loan = borrow(home, alias / ".venv/bin", cwd=alias, VIRTUAL_ENV=alias / ".venv")
    assert (own_path(loan), loan.env["VIRTUAL_ENV"]) == ([venv / "bin"], str(venv))
