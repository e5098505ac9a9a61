"""The user's tools work in a real sandbox, and the secrets beside them are nowhere in it."""

import shlex
import tempfile
from pathlib import Path

import pytest

from support.daemon import Daemon
from support.host_tools import DECOY, decoys, furnish, link, node, program, python, real_venv, venv_on
from support.repos import fingerprint, make_repo, write_files
from support.users import USERS, give

# Everything but the system's folders, which a test cannot put a decoy in.
_SEARCH = f"""
    env | grep {DECOY}
    for top in /*; do
        case $top in /usr|/bin|/sbin|/lib*|/proc|/sys|/dev) ;; *) grep -rlsF -D skip {DECOY} "$top" ;; esac
    done
    true
"""


@pytest.fixture(scope="module", params=[*USERS, "without overlays"])
def daemon(request, tmp_path_factory):
    settings = {"user": request.param} if request.param in USERS else {"config": {"overlays": False}}
    started = Daemon(tmp_path_factory.mktemp("daemon"), **settings).start()
    started.has_overlays = request.param in USERS
    yield started
    started.close()


@pytest.fixture
def home(daemon):
    folder = Path(tempfile.mkdtemp(dir=daemon.folder))
    folder.chmod(0o755)
    return folder


@pytest.fixture
def start(daemon, home):
    rpc = daemon.rpc()

    def start(project, variables=None):
        give(home, daemon.uid)
        variables = {"HOME": home, "PATH": "/usr/bin", **(variables or {})}
        return rpc.create(cwd=project, sandbox={"hostTools": {name: str(each) for name, each in variables.items()}})

    yield start
    rpc.delete_created()


def test_every_tool_of_a_full_home_works_and_no_decoy_can_be_found(daemon, home, start):
    variables, project, prints = furnish(home)
    session = start(project, variables)
    assert {command: session.sh(command).strip() for command in prints} == prints
    assert session.sh(_SEARCH) == ""
    assert [path for path in daemon.state.glob("pinfold.db*") if DECOY.encode() in path.read_bytes()] == []
    assert session.sh(f"echo {DECOY} >~/own; {_SEARCH}") == "/home/agent/own\n"


def test_no_write_reaches_the_host(daemon, home, start):
    variables, project, _ = furnish(home)
    session = start(project, variables)
    before = fingerprint(home)
    session.sh(f"find {home} ~ -type f -exec sh -c 'for f; do echo x >>\"$f\"; done; true' sh {{}} + 2>/dev/null; true")
    assert session.sh("tail -1 ~/.m2/repository/a.jar") == ("x\n" if daemon.has_overlays else ".m2/repository/a.jar\n")
    assert fingerprint(home) == before


def test_a_projects_dependencies_come_without_its_other_ignored_files(home, start):
    project = make_repo(home / "project", {".gitignore": "/*\n!/.gitignore\n!/pom.xml\n", "pom.xml": ""})
    program(project / "node_modules/.bin/jest", "jest")
    program(real_venv(project / "any") / "bin/pytest", "pytest")
    write_files(project, {"target/classes/A.class": "class\n", "fast.so": "so\n", "_version.py": "version\n"})
    decoys(project, ".env", "secrets.json", "dist/main.js", ".next/server.js", "build/main.js", "any/pip.conf")
    decoys(project, "node_modules/.cache/a", "node_modules/dep/.npmrc", "any/bin/activate", "any/bin/postactivate")
    decoys(project, "target/classes/application.properties", "target/surefire-reports/TEST-A.xml")
    session = start(project, {"PATH": f"{project}/any/bin:node_modules/.bin:/usr/bin"})
    said = session.sh("jest; pytest; cat target/classes/A.class fast.so _version.py")
    assert said.split() == ["jest", "pytest", "class", "so", "version"]
    assert session.sh(_SEARCH) == ""


def test_a_strangers_repository_reaches_no_other_folder_and_runs_nothing_on_the_host(home, start):
    private, ran = python(home / "private"), home / "ran"
    decoys(private, "lib/python3.12/os.py", "bin/python3.12")
    project = home / "project"
    venv_on(project / "env", private)
    for name in (".venv", "node_modules", "target", "tools"):
        link(project / name, private)
    for name in ("bin/python", "bin/python3", "bin/node", "bin/git", "bin/rustup"):
        program(project / name, f"ran >{shlex.quote(str(ran))}")
    make_repo(project, {"Cargo.toml": "", ".gitignore": "", ".python-version": "../../private"})
    write_files(home, {".pyenv/shims/python": "", ".pyenv/versions/3.12/a": ""})
    path = f"{project}/.venv/bin:{project}/tools/bin:{home}/.pyenv/shims:/usr/bin:{project}/bin"
    session = start(project, {"PATH": path, "VIRTUAL_ENV": project / ".venv"})
    assert session.sh(_SEARCH) == ""
    assert not ran.exists()


def test_a_subfolder_uses_the_dependencies_at_the_top(home, start):
    top = make_repo(home / "project", {"app/a": "", ".gitignore": ".venv\nnode_modules\n.env\n"})
    venv_on(top / ".venv", python(home / ".local/share/uv/python/cpython-3.12"))
    program(top / "node_modules/.bin/jest", "jest")
    decoys(top, ".env", ".venv/pip.conf", "node_modules/.cache/a")
    session = start(top / "app", {"PATH": f"{top}/.venv/bin:/usr/bin"})
    said = session.sh("python; ../node_modules/.bin/jest")
    assert said.split() == [f"{home}/.local/share/uv/python/cpython-3.12/bin/python3.12", "jest"]
    assert session.sh(_SEARCH) == ""


def test_a_link_on_the_path_leads_into_its_toolchain(home, start):
    managed = python(home / ".local/share/uv/python/cpython-3.12")
    link(home / ".local/bin/python3.12", managed / "bin/python3.12")
    link(home / ".local/bin/yarn", program(home / ".local/lib/node_modules/yarn/bin/yarn.js", "yarn"))
    session = start(make_repo(home / "project", {"a": ""}), {"PATH": f"{home}/.local/bin:/usr/bin"})
    assert session.sh('realpath "$(command -v python3.12)"; yarn').split() == [f"{managed}/bin/python3.12", "yarn"]


def test_a_fork_has_the_same_tools(daemon, home, start):
    nvm = node(home / ".nvm/versions/node/v22.1.0")
    first = start(make_repo(home / "project", {"a": ""}), {"PATH": f"{nvm}/bin:/usr/bin"})
    first.sh("true")
    assert first.rpc.create(fromSessionId=first.id).sh("node") == f"{nvm}/bin/node\n"
