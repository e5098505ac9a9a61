import json
import shutil
import sys
import tempfile

import pytest

from support import forking
from support.repos import git, write_files
from support.surface_printed import assert_printed


@pytest.fixture(autouse=True)
def no_personal_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)


@pytest.fixture
def diff(tmp_path):
    """The patch between two sets of files."""

    def make(old, new):
        top = tmp_path / tempfile.mkdtemp(dir=tmp_path)
        git(top, "init", "-q", "--bare", "repo")
        (top / "repo/info/attributes").write_text("* -text -filter\n")
        trees = []
        for name, files in (("old", old), ("new", new)):
            folder = write_files(top / name, files)
            git(folder, "--git-dir=../repo", "--work-tree=.", "add", "-Af")
            trees.append(git(top / "repo", "write-tree").strip().decode())
        patch = git(top / "repo", "diff-tree", "-r", "-M", "--binary", *trees)
        shutil.rmtree(top)
        return patch

    return make


@pytest.fixture
def contents():
    """Every entry of a folder, `.git` included."""

    def read(folder):
        return {
            str(path.relative_to(folder)): path.readlink()
            if path.is_symlink()
            else (path.is_file() and path.read_bytes(), path.stat().st_mode)
            for path in folder.rglob("*")
        }

    return read


@pytest.fixture
def trap(tmp_path):
    """Sets a repository up to leave a mark if any hook, filter or monitor runs, and to convert what it can."""
    marker = tmp_path / "marker"

    def lay(repo):
        script = write_files(tmp_path, {"trap": f"#!/bin/sh\ntouch {marker}\n"}) / "trap"
        script.chmod(0o755)
        for hook in ("reference-transaction", "post-index-change", "pre-commit", "post-commit", "pre-applypatch"):
            (repo / ".git/hooks" / hook).symlink_to(script)
        for key in ("core.fsmonitor", "filter.x.clean", "filter.x.smudge", "gpg.program"):
            git(repo, "config", key, script)
        for key, value in (("core.autocrlf", "true"), ("apply.whitespace", "fix"), ("commit.gpgsign", "true")):
            git(repo, "config", key, value)

    yield lay
    assert not marker.exists()


@pytest.fixture
def pinfold(daemon):
    """Runs the command against the tests' daemon. With `--json`, what it printed is in `.json`."""

    def run(*arguments, cwd="/"):
        argv = [sys.executable, "-m", "pinfold", *map(str, arguments)]
        done = forking.run(argv, daemon.env, cwd)
        assert_printed(argv[3:], done.returncode, done.stdout)
        done.stderr = done.stderr.decode()
        done.json = json.loads(done.stdout) if "--json" in argv else None
        return done

    return run


@pytest.fixture
def worked(rpc):
    """A session on a folder, in which an agent has run a command."""

    def make(folder, command, **settings):
        session = rpc.create(cwd=folder, **settings)
        people = "export GIT_AUTHOR_NAME=Agent GIT_AUTHOR_EMAIL=a@b GIT_COMMITTER_NAME=Agent GIT_COMMITTER_EMAIL=a@b"
        session.said = session.sh(f"set -e; {people} GIT_EDITOR=true; {command}").strip()
        return session

    return make
