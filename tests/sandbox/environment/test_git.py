"""What counts as a change is what git would count, and the agent's use of git survives the session."""

import base64

import pytest

from support.repos import content_of, git, write_files
from support.rpc import eventually, refused
from support.users import USERS

FILES = {"a": "1\n", "b": "1\n", "dist/old.js": "kept\n", "src/main.py": ""}
STATE = "git log --all --format='%H %s%d'; git stash list; git status --porcelain=2 --branch; git fsck --no-dangling"


def project(place, files=FILES, rules="dist/\n*.log\nlib/\n.env\n"):
    source = place.project(files)
    write_files(source, {".gitignore": rules})
    git(source, "add", ".gitignore")
    git(source, "commit", "-qm", "Ignore")
    return source


def left_out(session):
    return [(each["kind"], each["name"]) for each in session.call("workspace.diff")["leftOut"]]


@pytest.fixture(params=["overlay", "copies"])
def place(request, place_of):
    return place_of("copies-bubblewrap") if request.param == "copies" else place_of(f"{USERS[0]}-bubblewrap")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("git mv dist/old.js dist/new.js", {"dist/new.js": "renamed"}),
        (
            "echo 1 >sample.log; git add -f sample.log; git commit -qm Fixture; echo 2 >other.log",
            {"sample.log": "added"},
        ),
        ("echo 1 >sample.log; git add -f sample.log; git rm -q --cached sample.log", {}),
        ("cd src; python3 -m compileall -q .; mkdir .pytest_cache; touch .pytest_cache/x; git add -A", {}),
        ("git worktree add -q .claude/worktrees/side; echo 2 | tee .claude/worktrees/side/b >a", {"a": "modified"}),
        ("git init -q vendored; echo 1 >vendored/file", {"vendored/file": "added"}),
        ("rm -rf .git; echo 2 >a", {"a": "modified"}),
    ],
)
def test_what_counts(place, command, expected):
    session = place.rpc.create(cwd=project(place))
    for step in command.split("; ") if "cd " not in command else [command]:
        session.sh(step)
        found = place.changed(session)
    assert found == expected
    assert place.changed(place.rpc.create(fromSessionId=session.id, withCommits=False)) == expected


def test_what_was_ignored_at_the_start_stays_out_whatever_the_rules_become(place):
    source = write_files(project(place), {".env": "secret\n"})
    settings = {"workspace": {"include": [".env"]}, "sandbox": {"setup": "mkdir lib; echo 1 >lib/made.py"}}
    for _ in ("run", "reused"):
        session = place.rpc.create(cwd=source, **settings)
        session.sh("echo more >>.env; git add -f .env; rm .gitignore")
        assert (place.changed(session), left_out(session)) == ({".gitignore": "deleted"}, [])


def test_a_forks_set_up_does_not_claim_the_agents_ignored_files(place):
    session = place.rpc.create(cwd=project(place), sandbox={"setup": "true"})
    session.sh("mkdir lib; echo 1 >lib/new.py")
    fork = place.rpc.create(fromSessionId=session.id)
    fork.sh(": >.gitignore; echo 2 >lib/more.py")
    assert place.changed(fork) == {".gitignore": "modified", "lib/more.py": "added", "lib/new.py": "added"}


def test_a_committed_file_that_cannot_count_is_named(place):
    session = place.rpc.create(cwd=project(place))
    session.sh("mkdir .turbo; echo {} >.turbo/config.json; git add -A; git commit -qm Settings")
    for _ in ("git has changed", "it has not"):
        assert (place.changed(session), left_out(session)) == ({}, [("ignored", ".turbo/config.json")])


@pytest.mark.parametrize(
    ("marking", "command", "expected"),
    [
        ("sparse-checkout set src", "git status; mkdir dist; echo fix >dist/old.js", {"dist/old.js": "added"}),
        ("sparse-checkout set src", "git sparse-checkout disable", {}),
        ("update-index --skip-worktree b", "rm b; git add a", {"b": "deleted"}),
        ("update-index --assume-unchanged b", "rm b; git add a", {"b": "deleted"}),
    ],
)
def test_a_change_counts_where_git_was_told_not_to_look(place, marking, command, expected):
    git(source := place.project(FILES), *marking.split())
    session = place.rpc.create(cwd=source)
    session.sh(command)
    assert place.changed(session) == expected


def test_committed_bytecode_that_python_writes_anew_is_no_change(place):
    session = place.rpc.create(cwd=place.project({"__pycache__/m.pyc": "old", "__pycache__/n.pyc": "old"}))
    session.sh("echo new >__pycache__/m.pyc; git rm -q __pycache__/n.pyc")
    assert place.changed(session) == {"__pycache__/n.pyc": "deleted"}


def test_a_file_that_git_only_checks_out_again_is_no_change(place):
    files = {".gitattributes": "*.bat text eol=crlf\n*.c ident\n", "run.bat": "one\n", "id.c": "$Id$\n", "plain": "1\n"}
    session = place.rpc.create(cwd=write_files(place.project({**files, "mine": "1\n"}), {"mine": "edited\n"}))
    assert session.sh("rm run.bat id.c; git checkout -q .; printf '1\\r\\n' >plain; od -c run.bat").count("\\r") == 1
    assert place.changed(session) == {"plain": "modified", "mine": "modified"}
    session.sh("printf 'two\\r\\n' >run.bat")
    assert "run.bat" in place.changed(session)


def test_narrowing_a_sparse_checkout_deletes_nothing(place):
    session = place.rpc.create(cwd=project(place))
    assert session.sh("git status -s; git sparse-checkout set src; git rm -q b; ls") == "a\nsrc\n"
    assert place.changed(session) == {"b": "deleted"}


def test_other_work_is_named_and_reaches_forks(place):
    session = place.rpc.mock([{"run": "echo 2 >a; git commit -qam First"}], cwd=project(place))
    turn = session.turn()["turnId"]
    at_turn = session.sh(STATE)
    session.sh("""git checkout -qb my-fix; echo 3 >a; git commit -qam Second; git checkout -q -; git branch merged
        echo 2 >b; git stash -q; git gc -q --prune=now; echo staged >b; git add b
        mkdir -p src/lib node_modules/x; echo code >src/lib/util.py
        touch run.log dist/bundle.js; mv src/main.py dist""")
    named = [("branch", "my-fix"), ("stash", "stash@{0}"), ("ignored", "dist/main.py"), ("ignored", "src/lib/util.py")]
    assert left_out(session) == named
    state = session.sh(STATE)
    session.call("sessions.stop")
    fork = place.rpc.create(fromSessionId=session.id)
    assert (fork.sh(STATE), fork.read("src/lib/util.py"), left_out(fork)) == (state, "code\n", named)
    assert place.rpc.create(fromSessionId=fork.id).sh(STATE) == state
    assert place.rpc.create(fromSessionId=session.id, atTurnId=turn).sh(STATE) == at_turn
    assert "First" not in place.rpc.create(fromSessionId=session.id, withCommits=False).sh("git log")


def test_the_commits_come_as_a_pack_of_only_what_is_new(place):
    source = project(place, {f"file{n}": f"{n}\n" for n in range(50)})
    session = place.rpc.create(cwd=source)
    start = git(source, "rev-parse", "HEAD").decode().strip()
    assert session.call("workspace.diff")["start"] == {
        "commit": start,
        "branch": "main",
        "subfolder": "",
        "inProgress": None,
    }
    session.sh("touch file1; git status")
    assert (found := session.call("workspace.commits"))["size"] == 0 and found["base"] == found["head"] == start
    head = session.sh("echo new >file0; git commit -qam Fix; git rev-parse HEAD").strip()
    found = session.call("workspace.commits")
    assert (found["head"], found["refs"]) == (head, {"refs/heads/main": head})
    assert int.from_bytes(content_of(found)[8:12]) == 3  # a commit, a tree and a blob
    git(source, "index-pack", "--strict", "--stdin", input=content_of(found))
    assert git(source, "show", f"{head}:file0") == b"new\n"


def test_saving_gits_state_runs_nothing_that_the_agent_has_configured(place):
    session = place.rpc.create(cwd=project(place))
    config = '[core]\nfsmonitor = "touch /tmp/ran"\n[filter "x"]\nclean = "touch /tmp/ran; cat"\n'
    session.sh("echo 2 >a; git add a; echo 3 >a")
    session.call("fs.write", path=".git/config", content=config, append=True)
    session.call("fs.write", path=".gitattributes", content="* filter=x\n")
    assert "a" in place.changed(session)
    assert session.sh("ls /tmp | grep -c '^ran' || true") == "0\n"


def test_a_damaged_repository_costs_its_commits_and_not_the_patch(place):
    session = place.rpc.mock([{"run": "echo 2 >a; echo junk >.git/index"}], cwd=project(place), prompt="go")
    assert "git's state was left out" in session.wait_for("error", errorType="file_skipped")["message"]
    eventually(lambda: place.changed(session) == {"a": "modified"})


def test_the_starting_files_can_be_read_back(place):
    source = write_files(project(place), {"a": "edited\n", "notes": "mine\n", "x.log": "brought\n"})
    session = place.rpc.create(cwd=source, workspace={"include": ["x.log"]})
    session.sh("rm a notes x.log")
    names = ["a", "notes", "x.log", "absent", ".git/config"]
    found = session.call(
        "workspace.originals", pathsBase64=[base64.b64encode(name.encode()).decode() for name in names]
    )
    ids = git(source, "hash-object", *names[:3]).decode().split()
    assert [each and (each["objectId"], each["tracked"]) for each in found["files"]] == [
        *zip(ids, (True, False, False), strict=True),
        None,
        None,
    ]
    assert session.call("fs.read", path="a", original=True, offset=1)["content"] == "dited\n"
    with refused("not_found", "started with no file 'absent'"):
        session.call("fs.read", path="absent", original=True)
