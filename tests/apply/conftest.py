import shutil
import tempfile

import pytest

from support.repos import git, write_files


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
