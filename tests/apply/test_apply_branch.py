import pytest

from pinfold.client.apply import PatchConflict, apply_patch
from pinfold.contract.errors import Conflict, InvalidParams
from support.repos import git, make_repo, write_files

TEXT = "".join(f"line {n}\n" for n in range(40))
EDITED = TEXT.replace("line 20", "agent")


def test_only_a_commit_and_a_ref_are_added(tmp_path, diff, contents, trap):
    repo = make_repo(tmp_path / "w", {"top": "t", "sub/a": TEXT, "sub/gone": "g"})
    start = {"a": "uncommitted\n" + TEXT, "gone": "g", "untracked": "u\n"}
    write_files(repo / "sub", start)
    new = {"a": "uncommitted\n" + EDITED, "untracked": "u\nv\r\n", ".gitattributes": "* filter=x text\n"}
    trap(repo)
    before = contents(repo)
    apply_patch(repo / "sub", diff(start, new), branch="fix", message="Fix it")
    after = contents(repo)
    assert before.items() <= after.items()
    added = {path for path in after.keys() - before.keys() if not path.startswith(".git/objects/")}
    assert added == {".git/refs/heads/fix", ".git/logs/refs/heads/fix"}
    names = git(repo, "ls-tree", "-r", "--name-only", "fix").decode().split()
    files = {name: git(repo, "cat-file", "blob", f"fix:{name}").decode() for name in names}
    assert files == {"top": "t", **{f"sub/{name}": text for name, text in (new | {"a": EDITED}).items()}}
    head = git(repo, "rev-parse", "HEAD").decode().strip()
    assert git(repo, "log", "-1", "--format=%P %an %s", "fix").decode() == f"{head} Pinfold Fix it\n"


def test_no_commits_yet(tmp_path, diff):
    repo = write_files(tmp_path / "w", {"a": TEXT, "other": "o"})
    git(repo, "init", "-q", "-b", "main")
    git(repo, "config", "user.name", "Ada")
    git(repo, "config", "user.email", "ada@example.invalid")
    patch = diff({"a": TEXT}, {"a": EDITED})
    with pytest.raises(Conflict, match="'main' already exists"):
        apply_patch(repo, patch, branch="main", message="m")
    apply_patch(repo, patch, branch="fix", message="m")
    assert git(repo, "log", "--format=%an", "--name-only", "fix").split() == [b"Ada", b"a"]
    assert git(repo, "show", "fix:a").decode() == EDITED


def test_a_crlf_checkout_keeps_the_line_ends_of_head(tmp_path, diff):
    repo = make_repo(tmp_path / "w", {"a": TEXT})
    old, new = ({"a": text.replace("\n", "\r\n")} for text in (TEXT, EDITED))
    apply_patch(write_files(repo, old), diff(old, new), branch="fix", message="m")
    assert git(repo, "show", "fix:a").decode() == EDITED


def test_refusals_change_nothing(tmp_path, diff, contents):
    repo = make_repo(tmp_path / "w", {"a": TEXT})
    git(repo, "branch", "old/one")
    before, patch = contents(repo), diff({"a": TEXT}, {"a": EDITED})
    for name in ("main", "old", "old/one", "old/one/two"):
        with pytest.raises(Conflict, match="already exists"):
            apply_patch(repo, patch, branch=name, message="m")
    for name in ("", "-x", "a b", "a..b", "HEAD", "@{-1}", "x.lock", "a\nb"):
        with pytest.raises(InvalidParams, match="not a valid branch name"):
            apply_patch(repo, patch, branch=name, message="m")
    with pytest.raises(PatchConflict, match="commit the work that the session started from"):
        apply_patch(repo, diff({"a": EDITED}, {"a": EDITED.replace("agent", "more")}), branch="fix", message="m")
    with pytest.raises(InvalidParams, match="needs a git repository"):
        apply_patch(write_files(tmp_path / "plain", {"a": TEXT}), patch, branch="fix", message="m")
    assert contents(repo) == before
