"""`pinfold apply --branch`, from real sessions."""

import shutil
import subprocess
import sys

import pytest

from pinfold.client.apply import pack, screen
from pinfold.contract.errors import Conflict
from pinfold.sandbox.guest.snapshots.walk import CACHES
from support.repos import git, make_repo, write_files

TEXT = "".join(f"line {n}\n" for n in range(40))
EDITED = TEXT.replace("line 20", "agent")
EDIT = "sed -i 's/line 20/agent/' a"


def said(repo, *arguments):
    return git(repo, *arguments).decode().strip()


def files_of(repo, commit):
    names = said(repo, "ls-tree", "-r", "--name-only", commit).splitlines()
    return {name: git(repo, "cat-file", "blob", f"{commit}:{name}").decode() for name in names}


def all_objects(repo):
    return git(repo, "cat-file", "--batch-all-objects", "--batch")


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "w", {"a": TEXT, "b": "1\n"})


@pytest.fixture
def branch(pinfold):
    def run(session, *flags, name="fix", code=0):
        done = pinfold("apply", session.id, f"--branch={name}", "--json", *flags)
        assert done.returncode == code, done.stderr
        return done.json

    return run


def test_commits_and_merges_keep_their_ids_and_the_rest_comes_last(repo, worked, branch):
    session = worked(
        repo,
        f"git checkout -qb side; {EDIT}; git commit -qam Side; git checkout -q main; echo 2 >b; git commit -qam Main;"
        "git merge -q --no-edit side >/dev/null; echo STASHED >b; git stash -q; echo 1 >late; git rev-parse HEAD",
    )
    git(repo, "commit", "-q", "--allow-empty", "-m", "The user moves on")
    branch(session, "--message", "The rest")
    assert said(repo, "log", "-1", "--format=%P %an %s", "fix") == f"{session.said} Pinfold The rest"
    assert files_of(repo, "fix") == {"a": EDITED, "b": "2\n", "late": "1\n"}
    assert b"STASHED" not in all_objects(repo) and said(repo, "status", "--porcelain") == ""
    branch(session, "--squash", name="one")
    assert said(repo, "rev-parse", "one^", "one^{tree}") == said(repo, "rev-parse", "main^", "fix^{tree}")
    git(repo, "fsck", "--strict")


@pytest.mark.parametrize("folder", ["", "sub/"])
def test_no_commit_holds_the_users_uncommitted_work_or_caches(tmp_path, worked, branch, folder):
    start = {"top": "t", ".gitignore": "*.log\n", f"{folder}a": TEXT, f"{folder}gone": "g", f"{folder}b": "1\n"}
    repo = make_repo(tmp_path / "w", start)
    write_files(repo / folder, {"a": "DECOY\n" + TEXT, "b": "DECOY", "notes": "DECOY 1", "my.log": "DECOY 2"})
    (repo / folder / "gone").unlink()
    session = worked(
        repo / folder,
        f"{EDIT}; mkdir __pycache__; echo DECOY >__pycache__/x; cp notes copy; git add -Af; git commit -qm One;"
        "rm copy; sed -i 's/line 30/more/' a; git commit -qam Two",
        workspace={"include": ["my.log"]},
    )
    branch(session)
    assert said(repo, "log", "--format=%an %s", "main..fix") == "Agent Two\nAgent One"
    assert files_of(repo, "fix^") == start | {f"{folder}a": EDITED}
    assert files_of(repo, "fix") == start | {f"{folder}a": EDITED.replace("line 30", "more")}
    assert b"DECOY" not in all_objects(repo)


@pytest.mark.parametrize(("command", "path"), [("echo more >>notes", "notes"), ("mv notes moved", "moved")])
def test_an_untracked_file_is_committed_only_when_asked(repo, worked, branch, command, path):
    session = worked(write_files(repo, {"notes": "DECOY\n"}), command)
    refused = branch(session, code=3)
    assert [each["path"] for each in refused["conflicts"]] == [path] and "--commit-untracked" in refused["error"]
    assert b"DECOY" not in all_objects(repo)
    branch(session, "--commit-untracked")
    assert files_of(repo, "fix")[path].startswith("DECOY")


def test_no_hook_runs_and_no_filter_that_the_agent_chose(repo, worked, branch, trap, contents):
    session = worked(repo, "echo '* filter=x' >.gitattributes; echo 2 >b; git add -A; git commit -qm One; echo 3 >b")
    trap(repo)
    before = contents(repo)
    branch(session)
    assert before.items() <= contents(repo).items()
    assert files_of(repo, "fix") == {".gitattributes": "* filter=x\n", "a": TEXT, "b": "3\n"}


@pytest.mark.parametrize(
    ("command", "subjects"),
    [
        (f"{EDIT}; git commit -qa --amend -m Amended", {"Apply changes from Pinfold", "Amended", "Start"}),
        (f"echo 2 >b; git commit -qam Gone; echo 1 >b; {EDIT}", {"Apply changes from Pinfold", "Gone", "Start"}),
        (f"rm -rf .git; {EDIT}", {"Apply changes from Pinfold", "Start"}),
    ],
)
def test_the_tip_is_the_start_and_the_patch_whatever_head_says(repo, worked, branch, command, subjects):
    branch(worked(repo, command))
    assert files_of(repo, "fix") == {"a": EDITED, "b": "1\n"}
    assert set(said(repo, "log", "--format=%s", "fix").splitlines()) == subjects


@pytest.mark.parametrize("name", ["pinfold.toml", ".GIT"])
def test_a_forbidden_path_in_an_earlier_commit_is_refused(repo, worked, branch, contents, name):
    session = worked(
        repo,
        f"t=$(printf '100644 blob %s\\t{name}\\n' $(git rev-parse :b) | git mktree); c=$(git commit-tree -p @ -m x $t);"
        f"git reset -q $(git commit-tree -p $c -m y 'HEAD^{{tree}}'); {EDIT}",
    )
    before = contents(repo)
    assert "--squash" in branch(session, code=3)["error"]
    assert contents(repo) == before
    branch(session, "--squash")


def test_trees_that_stand_for_billions_of_paths_are_refused(repo, worked, branch):
    session = worked(
        repo,
        "t=$(git rev-parse 'HEAD^{tree}'); for level in $(seq 12); do"
        " t=$(for n in $(seq 10); do printf '040000 tree %s\\t%s\\n' $t $n; done | git mktree); done;"
        f"git reset -q $(git commit-tree -p $(git commit-tree -p @ -m x $t) -m y 'HEAD^{{tree}}'); {EDIT}",
    )
    assert "too large" in branch(session, code=3)["error"]


def test_a_pack_is_measured_by_what_its_deltas_give(tmp_path, monkeypatch):
    repo = make_repo(tmp_path / "w", {str(n): TEXT * 300 + str(n) for n in range(10)})
    data = git(repo, "pack-objects", "--revs", "--stdout", "--delta-base-offset", input=b"HEAD\n")
    pack.check_bounds(data, 20)
    with pytest.raises(Conflict, match="damaged"):
        pack.check_bounds(data[:-60], 20)
    for limit, value in (("MOST_BYTES", len(TEXT) * 2900), ("MOST_OBJECT_BYTES", 9000), ("MOST_OBJECTS", 11)):
        with monkeypatch.context() as patched, pytest.raises(Conflict, match="over"):
            patched.setattr(pack, limit, value)
            pack.check_bounds(data, 20)


def test_caches_are_those_that_the_guest_leaves_out():
    assert screen.CACHES == CACHES


def test_line_ends_follow_the_users_rules(tmp_path, worked, branch):
    repo = make_repo(tmp_path / "w", {".gitattributes": "a text eol=crlf\n*.bat text\n", "a": TEXT})
    write_files(repo, {"a": ("mine\n" + TEXT).replace("\n", "\r\n")})
    branch(worked(repo, f"{EDIT}; git commit -qam One; printf '1\\r\\n' | tee new.bat >raw; rm .gitattributes"))
    assert files_of(repo, "fix") == {"a": EDITED, "new.bat": "1\n", "raw": "1\r\n"}
    assert files_of(repo, "fix^")["a"] == EDITED


@pytest.fixture(params=["git-crypt", "git-lfs"])
def filtered(request, tmp_path):
    assert shutil.which(request.param), "run the tests with `make test`, which installs it"
    repo = make_repo(tmp_path / "w", {".gitattributes": f"secret/* filter={request.param.replace('git-l', 'l')}\n"})
    git(repo, *(["crypt", "init"] if request.param == "git-crypt" else ["lfs", "install", "--local"]))
    git(write_files(repo, {"secret/old": "DECOY old\n"}), "add", "-A")
    git(repo, "commit", "-qm", "Secret")
    return repo


def test_every_commit_goes_through_the_users_filter(filtered, worked, branch, pinfold):
    session = worked(
        filtered,
        "rm .gitattributes; echo DECOY 1 >>secret/old; echo DECOY 2 >secret/new; git add -A; git commit -qm One;"
        "echo DECOY 3 >secret/new",
    )
    assert pinfold("apply", session.id).returncode == 0  # so the folder has the agent's attributes
    branch(session)
    assert b"DECOY" not in all_objects(filtered)
    git(filtered, "restore", ".gitattributes")
    names = ("fix:secret/old", "fix^:secret/new", "fix:secret/new")
    assert [said(filtered, "cat-file", "--filters", name) for name in names] == [
        "DECOY old\nDECOY 1",
        "DECOY 2",
        "DECOY 3",
    ]


@pytest.mark.parametrize(
    "command", ["mv secret vault", "sed -i s/secret/vault/ .gitattributes; mkdir vault; seq 9 >vault/old"]
)
def test_content_that_would_miss_its_filter_is_refused(filtered, worked, branch, command):
    assert [each["path"] for each in branch(worked(filtered, command), code=3)["conflicts"]] == ["vault/old"]


@pytest.mark.parametrize(
    ("operation", "finish", "parents", "is_aborted"),
    [
        ("merge", "git commit -qa --no-edit", 2, False),
        ("merge", "git commit -qa --no-edit", 2, True),
        ("merge", "true", 2, False),
        ("cherry-pick", "git cherry-pick --continue", 1, False),
        ("rebase", "git rebase --continue", 1, False),
    ],
)
def test_finishing_what_was_in_progress(repo, worked, branch, operation, finish, parents, is_aborted):
    for arguments, name in ((["-b", "side"], "side"), (["main"], "main")):
        git(repo, "checkout", "-q", *arguments)
        git(write_files(repo, {"b": name, name: name}), "add", "-A")
        git(repo, "commit", "-qm", name)
    with pytest.raises(AssertionError):
        git(repo, operation, "side")
    start = said(repo, "rev-parse", "HEAD")
    session = worked(write_files(repo, {"notes": "DECOY"}), f"echo both >b; git add b; {finish}")
    if is_aborted:
        git(repo, operation, "--abort")
    branch(session)
    assert files_of(repo, "fix") == {"a": TEXT, "b": "both\n", "side": "side", "main": "main"}
    assert said(repo, "log", "-1", "--format=%P", "fix").split() == [start, said(repo, "rev-parse", "side")][:parents]


def test_a_branch_that_is_still_at_the_start_advances(repo, worked, branch, pinfold):
    git(repo, "branch", "fix")
    session = worked(repo, f"{EDIT}; echo 2 >b; git commit -qam One")
    branch(session)
    assert files_of(repo, "fix")["a"] == EDITED
    assert "already exists" in branch(session, code=3)["error"]
    write_files(repo, {"a": "mine\n" + TEXT})
    assert branch(session, name="main")["saved"] == ["a"]
    assert (said(repo, "log", "-1", "--format=%s"), git(repo, "status", "--porcelain")) == ("One", b" M a\n")
    assert (repo / "a").read_text() == "mine\n" + EDITED
    for _ in range(2):
        assert pinfold("apply", "--undo", cwd=repo).returncode == 0
    assert said(repo, "log", "--format=%s", "main", "fix") == "Start"
    assert (git(repo, "status", "--porcelain"), (repo / "a").read_text()) == (b" M a\n", "mine\n" + TEXT)


def test_no_commits_yet(tmp_path, worked, branch):
    repo = write_files(tmp_path / "w", {"a": TEXT, "other": "o"})
    git(repo, "init", "-q", "-b", "main")
    git(repo, "config", "user.name", "Ada")
    git(repo, "config", "user.email", "ada@example.invalid")
    branch(worked(repo, EDIT), "--commit-untracked")
    assert (said(repo, "log", "--format=%an", "fix"), files_of(repo, "fix")) == ("Ada", {"a": EDITED})


def test_refusals_change_nothing(repo, tmp_path, worked, branch, contents):
    git(repo, "branch", "old/one")
    git(repo, "worktree", "add", "-q", tmp_path / "elsewhere")
    session = worked(repo, EDIT)
    on_mine = worked(write_files(repo, {"a": TEXT.replace("line 20", "line 20 mine")}), EDIT)
    before = contents(repo / ".git/refs"), said(repo, "status", "--porcelain"), (repo / "a").read_text()
    for name, word in (("old", "exists"), ("old/one/two", "exists"), ("elsewhere", "worktree"), ("main", "changed")):
        assert word in branch(session, name=name, code=3)["error"]
    for name in ("", "-x", "a b", "a..b", "HEAD", "@{-1}", "x.lock", "a\nb"):
        assert "not a valid branch name" in branch(session, name=name, code=2)["error"]
    assert "uncommitted work" in branch(on_mine, code=3)["error"]
    plain = write_files(tmp_path / "plain", {"a": TEXT})
    assert "needs a git repository" in branch(session, "-C", plain, code=2)["error"]
    assert (contents(repo / ".git/refs"), said(repo, "status", "--porcelain"), (repo / "a").read_text()) == before


def test_the_commands_that_are_shown_fetch_what_was_left_out(tmp_path, worked, pinfold, daemon):
    repo = make_repo(tmp_path / "w", {"a": TEXT, ".gitignore": "lib/\n"})
    session = worked(
        repo,
        f"git checkout -qb 'x$(false);y'; {EDIT}; git commit -qam Fix; git checkout -q main; echo 1 >a; echo 2 >new;"
        "git stash -qu; mkdir lib; echo 3 >lib/x.py",
    )
    session.call("sessions.stop")
    lines = pinfold("diff", session.id).stderr.splitlines()
    assert len(lines) == 3 and set(lines) <= set(pinfold("show", session.id).stdout.decode().splitlines())
    for form in ("html", "markdown"):
        assert b"--branch left-out/stash-0" in pinfold("report", session.id, "--format", form, "-o", "-").stdout
    printed = ""
    for line in lines:
        script = f'pinfold() {{ {sys.executable} -m pinfold "$@"; }}; {line.partition("fetch it with: ")[2]}'
        done = subprocess.run(["sh", "-c", script], env=daemon.env, capture_output=True, text=True, check=True)
        printed += done.stdout + done.stderr
    assert printed.count("no check has seen it") == 2 and "3" in printed.splitlines()
    assert files_of(repo, "left-out/x-false-y")["a"] == EDITED
    assert files_of(repo, "left-out/stash-0") == {".gitignore": "lib/\n", "a": "1\n", "new": "2\n"}
    assert said(repo, "rev-list", "--count", "main..left-out/stash-0") == "1"
