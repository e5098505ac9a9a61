"""From a checkout, through a sandbox, and back with `pinfold apply`."""

import json
import sys

import pytest

from support import forking
from support.repos import content_of, git, make_repo, write_files
from support.surface_printed import assert_printed

SECRET = "made-up-secret"


@pytest.fixture
def apply(daemon):
    def run(session, *arguments):
        argv = [sys.executable, "-m", "pinfold", "apply", session.id[:10], "--json", *map(str, arguments)]
        done = forking.run(argv, daemon.env)
        assert_printed(argv[3:], done.returncode, done.stdout)
        return done.returncode, json.loads(done.stdout)

    return run


@pytest.fixture
def origin(tmp_path):
    library = make_repo(tmp_path / "library", {"lib.py": "1\n"})
    repo = make_repo(tmp_path / "origin", {"app/main.py": "1\n", ".gitignore": "*.env\n"})
    git(repo, "submodule", "add", "-q", library, "vendor")
    git(repo, "commit", "-qam", "Add the library")
    return repo


def changed(session):
    return [file["path"] for file in session.call("workspace.diff")["files"]]


def test_a_linked_worktree_with_a_submodule(each_rpc, apply, origin, tmp_path):
    tree = tmp_path / "tree"
    git(origin, "worktree", "add", "-q", tree)
    git(tree, "submodule", "update", "-q", "--init")
    session = each_rpc.create(cwd=tree)
    assert session.sh("git status --porcelain && git submodule -q foreach git log --format=%s") == "Start\n"
    session.sh("echo 2 | tee app/main.py vendor/lib.py && git -C vendor -c user.name=A -c user.email=a@b commit -am x")
    assert changed(session) == ["app/main.py", "vendor/lib.py"]
    code, result = apply(session, "--branch", "fix")
    assert (code, [conflict["path"] for conflict in result["conflicts"]]) == (3, ["vendor/lib.py"])
    assert "submodule 'vendor'" in result["error"]
    session.call("sessions.stop")
    for status in ("applied", "already_applied"):
        code, result = apply(session)
        assert (code, result["status"]) == (0, status)
    assert git(tree, "status", "--porcelain") == b" M app/main.py\n M vendor\n"
    assert (tree / "vendor/lib.py").read_text() == "2\n"
    assert git(origin, "status", "--porcelain") == b""


def test_a_shallow_detached_checkout_keeps_its_credentials(rpc, apply, origin, tmp_path):
    ci, url = tmp_path / "ci", f"https://bot:{SECRET}@example.invalid/x.git"
    git(tmp_path, "clone", "-q", "--depth=1", "--recurse-submodules", f"file://{origin}", ci)
    git(ci, "checkout", "-q", "--detach")
    included = write_files(tmp_path, {"more": f"[http]\nextraheader = {SECRET}\n"}) / "more"
    settings = {
        "http.https://example.invalid/.extraheader": f"AUTHORIZATION: basic {SECRET}",
        "credential.helper": f"!echo password={SECRET}",
        "include.path": included,
        f"url.{url}.insteadOf": "https://example.invalid/x.git",
        "remote.origin.url": url,
        "remote.origin.pushurl": url,
        "remote.query.url": f"https://example.invalid/x.git?token={SECRET}",
        "submodule.vendor.url": url,
        "branch.main.remote": url,
    }
    for folder, git_dir in ((ci, ci / ".git"), (ci / "vendor", ci / ".git/modules/vendor")):
        for key, value in settings.items():
            git(folder, "config", key, value)
        git(folder, "update-ref", "--create-reflog", "-m", f"clone: from {url}", "refs/heads/logged", "HEAD")
        write_files(git_dir, {"FETCH_HEAD": url, "credentials": url})
    session = rpc.create(cwd=ci)
    assert session.sh("git status --porcelain; git log --format=%s; git remote get-url origin").splitlines() == [
        "Add the library",
        "https://example.invalid/x.git",
    ]
    found = session.run(f'grep -rl {SECRET} . "$HOME"')
    assert (found["exitCode"], found["stdout"]) == (1, "")
    session.sh("echo 2 > app/main.py")
    assert apply(session, "--branch", "fix")[0] == 0
    assert git(ci, "show", "fix:app/main.py") == b"2\n"


@pytest.mark.parametrize("place", [".bare", "nested/store"])
def test_a_git_folder_of_another_name_keeps_its_credentials(rpc, tmp_path, place):
    repo = write_files(tmp_path / "w", {"a": "1\n", "nested/b": "2\n"})
    git(repo, "init", "-q", f"--separate-git-dir={repo / place}")
    git(repo, "config", "http.extraheader", SECRET)
    session = rpc.create(cwd=repo)
    assert session.run(f"grep -rl {SECRET} .")["stdout"] == ""
    assert session.sh("git status --porcelain -uall") == "?? a\n?? nested/b\n"


def test_a_subfolder(rpc, apply, origin):
    session = rpc.create(cwd=origin / "app")
    assert session.sh("echo 2 > main.py; touch x.env; git status --porcelain") == " M main.py\n"
    git(origin, "apply", "--check", "--directory=app", input=content_of(session.call("workspace.diff")))
    assert apply(session)[0] == 0
    assert git(origin, "status", "--porcelain") == b" M app/main.py\n"


def test_no_commits_yet_and_another_folder(rpc, apply, tmp_path):
    repo, plain = (write_files(tmp_path / name, {"a": "1\n"}) for name in ("repo", "plain"))
    git(repo, "init", "-q")
    session = rpc.create(cwd=repo)
    assert apply(session)[1]["status"] == "empty"
    assert session.sh("echo 2 > a; git status --porcelain") == "?? a\n"
    assert apply(session, "-C", plain)[0] == 0
    assert ((repo / "a").read_text(), (plain / "a").read_text()) == ("1\n", "2\n")


def test_a_ref_with_included_files(rpc, origin):
    write_files(origin, {"app/main.py": "dirty\n", "a.env": "a\n", "b.env": "b\n"})
    session = rpc.create(cwd=origin, workspace={"ref": "HEAD~1", "include": ["a.env"]})
    assert session.sh("ls; cat app/main.py; git log --format=%s").split() == ["a.env", "app", "1", "Start"]
    session.sh("echo 2 | tee a.env app/main.py; rm .gitignore")
    assert changed(session) == [".gitignore", "app/main.py"]


def test_what_setup_makes_stays_out_of_the_patch(rpc, origin):
    sandbox = {"setup": "mkdir deps && echo $$ > deps/x && echo built >> vendor/lib.py && rm .gitmodules"}
    first = rpc.create(cwd=origin, sandbox=sandbox)
    first.sh("test -f deps/x && echo 2 > app/main.py")
    assert changed(first) == ["app/main.py"]
    first.call("sessions.stop")
    second = rpc.create(fromSessionId=first.id, sandbox=sandbox)
    assert second.sh("test -f deps/x && touch new && cat app/main.py vendor/lib.py") == "2\n1\nbuilt\n"
    assert changed(second) == ["app/main.py", "new"]
