"""What an apply saves, how it is taken back, and where it is refused."""

import json
from pathlib import Path

import pytest

from support.repos import git, make_repo, write_files

FILES = {"clean": "1\n", "d/gone": "2\n", "dirty": "3\n"}
WORK = "echo agent | tee clean dirty >new; rm -r notes d link; echo now a file >d"


def own(found):
    return {path: entry for path, entry in found.items() if not path.startswith(".git")}


@pytest.mark.parametrize("is_repository", [True, False])
def test_what_git_cannot_bring_back_is_saved_and_undo_restores_all(tmp_path, worked, pinfold, contents, is_repository):
    folder = (make_repo if is_repository else write_files)(tmp_path / "w", FILES)
    write_files(folder, {"dirty": "mine\n", "notes": "the only copy\n"})
    (folder / "notes").chmod(0o600)
    (folder / "link").symlink_to("notes")
    before = own(contents(folder))
    done = pinfold("apply", worked(folder, WORK).id, "--json").json
    assert done["saved"] == ([] if is_repository else ["clean", "d/gone"]) + ["dirty", "link", "notes"]
    saved = Path(done["savedIn"])
    assert saved.is_relative_to(folder / ".git") == is_repository
    assert (saved / "notes").read_text() == "the only copy\n"
    assert worked(folder, "grep -rl 'only copy' . || true").said == ""

    edited = own(contents(write_files(folder, {"new": "later\n"})))
    refused = pinfold("apply", "--undo", "--json", cwd=folder)
    assert (refused.returncode, [each["path"] for each in refused.json["conflicts"]]) == (3, ["new"])
    assert own(contents(folder)) == edited
    (folder / "new").unlink()
    undone = pinfold("apply", "--undo", "--json", "-C", folder).json
    assert own(contents(folder)) == before
    assert Path(undone["savedIn"], "clean").read_text() == "agent\n"
    assert pinfold("apply", "--undo", cwd=folder).returncode == 2


def test_a_checkout_must_have_the_start_in_its_history(tmp_path, worked, pinfold):
    repo = make_repo(tmp_path / "w", FILES)
    git(repo, "commit", "-q", "--allow-empty", "-m", "Feature")
    git(repo, "branch", "feature")
    session = worked(repo, "echo 2 >clean")
    git(repo, "reset", "-q", "--hard", "HEAD^")
    refused = pinfold("apply", session.id)
    assert refused.returncode == 3 and "--branch NAME" in refused.stderr and (repo / "clean").read_text() == "1\n"
    git(repo, "checkout", "-q", "feature")
    git(repo, "commit", "-q", "--allow-empty", "-m", "Later")
    done = pinfold("apply", session.id)
    assert done.returncode == 0 and "saw the older commit" in done.stderr and (repo / "clean").read_text() == "2\n"


@pytest.fixture
def run(pinfold, tmp_path):
    def mock(folder, command, *flags):
        (script := tmp_path / "script.json").write_text(json.dumps([[{"run": command}]]))
        return pinfold("run", "Do it", "--agent=mock", "--backend=bubblewrap", "--script", script, "-C", folder, *flags)

    return mock


def test_run_applies_and_commits_in_the_same_way(tmp_path, run, pinfold):
    repo = write_files(make_repo(tmp_path / "w", FILES), {"notes": "mine\n"})
    commit = "git -c user.name=A -c user.email=a@b commit -qam"
    result = run(
        repo, f"echo 2 >clean; {commit} One; echo 3 >dirty2; git stash -qu -- dirty2", "--branch=fix", "--json"
    )
    assert (result.json["branch"], result.json["applied"]) == ("fix", False)
    assert result.json["leftOut"] == [{"kind": "stash", "name": "stash@{0}"}]
    assert git(repo, "log", "--format=%s", "fix") == b"One\nStart\n"
    early = run(repo, "true", "--branch=fix", "--json").json
    assert early["sessionId"] is None and "already exists" in early["error"]
    assert "saved your earlier notes" in run(repo, "rm notes", "--apply").stderr
    assert pinfold("apply", "--undo", cwd=repo).returncode == 0 and (repo / "notes").read_text() == "mine\n"


def test_a_patch_from_a_subfolder_comes_with_its_command(tmp_path, run, pinfold):
    repo, out, command = make_repo(tmp_path / "w", FILES), tmp_path / "out", "git apply --directory=d"
    ran = run(repo / "d", "echo 1 >new", "--out", out, "--json")
    assert command in ran.stderr and command in pinfold("diff", ran.json["sessionId"]).stderr
    assert all(command in (out / name).read_text() for name in ("summary.md", "report.html"))
    assert pinfold("apply", ran.json["sessionId"], "-C", repo).returncode == 3
    git(repo, *command.split()[1:], out / "changes.patch")
    assert git(repo, "status", "--porcelain") == b"?? d/new\n"
