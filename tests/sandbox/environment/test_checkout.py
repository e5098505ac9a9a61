"""The copy is the checkout that git would give: filters, line ends, sparse checkouts and stopped operations."""

import os
import subprocess

import pytest

from support.repos import fingerprint, git, write_files
from support.users import USERS, give

STATUS = "git status --porcelain=2"
IDENTITY = "git config user.name T; git config user.email t@example.invalid"
TOOLS = {
    "lfs": "git lfs install --local; git lfs track '*.dat'",
    "crypt": "git-crypt init; echo '*.dat filter=git-crypt diff=git-crypt' >.gitattributes",
    "script": "printf 'exec base64 $1' >code.sh; echo '*.dat filter=own' >.gitattributes; "
    "git config filter.own.clean 'sh code.sh'; git config filter.own.smudge 'sh code.sh -d'",
}


def sh(folder, script):
    """As the folder's owner would, outside."""
    owner = folder.stat().st_uid
    trust = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "safe.directory", "GIT_CONFIG_VALUE_0": "*"}
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder.parent), "GIT_EDITOR": "true", **trust}
    done = subprocess.run(["sh", "-ec", script], cwd=folder, env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr
    give(folder, owner)
    return done.stdout.decode()


def filtered(place, tool):
    source = place.project({"a": "1\n"})
    sh(
        source,
        f"""{IDENTITY}; {TOOLS[tool]}; mkdir d; echo same >d/same.dat
        for n in 1 2 3; do echo real $n >x.dat; git add -A; git commit -qm $n; done
        git checkout -qb side; echo real side >x.dat; git commit -qam Side; git checkout -q main""",
    )
    assert b"real" not in git(source, "-c", "safe.directory=*", "cat-file", "blob", "HEAD:x.dat")
    return source


@pytest.fixture(params=[f"{USERS[0]}-bubblewrap", f"{USERS[-1]}-docker"])
def each_place(request, place_of):
    return place_of(request.param)


@pytest.mark.parametrize("tool", TOOLS)
def test_git_gives_the_real_content_of_filtered_files(each_place, tool):
    source = filtered(each_place, tool)
    status = sh(source, f"echo real staged >x.dat; git add x.dat; echo real edited >x.dat; touch d/same.dat; {STATUS}")
    session = each_place.rpc.create(cwd=source)
    assert session.sh(f"touch d/same.dat; {STATUS}") == status
    assert session.sh("git stash -q; cat x.dat; git stash pop -q --index; cat x.dat") == "real 3\nreal edited\n"
    assert session.sh("rm -r d; git restore .; cat x.dat d/same.dat") == "real staged\nsame\n"
    assert session.sh("git commit -qam Staged; git checkout -q side; cat x.dat; git checkout -q -") == "real side\n"
    session.sh("echo new >x.dat; cp a y.dat; git add y.dat; git commit -qam New; rm *.dat; git restore .; git gc -q")
    assert session.sh("cat x.dat y.dat; git status --porcelain") == "new\n1\n"
    assert each_place.changed(session) == {"x.dat": "modified", "y.dat": "added"}
    assert each_place.rpc.create(fromSessionId=session.id).sh("rm *.dat; git restore .; cat *.dat") == "new\n1\n"
    old = session.run("git checkout main~4 -- x.dat")
    assert old["exitCode"] and "'x.dat' needs the filter" in old["stderr"]
    assert session.run("cat x.dat")["stdout"] in ("", "new\n")
    assert session.run("grep -rl GITCRYPTKEY .")["stdout"] == ""


@pytest.mark.parametrize("tool", TOOLS)
def test_a_ref_goes_through_the_filter(each_place, tool):
    source = filtered(each_place, tool)
    before = fingerprint(source)
    for _ in range(2):
        session = each_place.rpc.create(cwd=source, workspace={"ref": "main~2"})
        assert session.sh(f"cat x.dat; {STATUS}; rm x.dat; git restore .; cat x.dat") == "real 1\nreal 1\n"
        assert each_place.changed(session) == {}
    for settings in ({}, {"ref": "side"}):
        session = each_place.rpc.create(cwd=source / "d", workspace=settings)
        assert session.sh(f"touch same.dat; {STATUS}; rm same.dat; git restore .; cat same.dat") == "same\n"
    assert fingerprint(source) == before


def test_an_lfs_file_that_was_never_fetched_is_named_and_left_out(one_place):
    source = filtered(one_place, "lfs")
    sh(source, "rm -r .git/lfs/objects")
    session = one_place.rpc.create(cwd=source, workspace={"ref": "side"})
    assert session.sh(f"ls; cat d/same.dat; {STATUS}") == "a\nd\nsame\n"
    [warning] = [event for event in session.stored() if event["type"] == "agent.error"]
    assert "x.dat" in warning["message"] and "git lfs fetch" in warning["message"]


def test_an_encrypted_file_has_a_readable_diff(one_place):
    session = one_place.rpc.create(cwd=filtered(one_place, "crypt"))
    assert "-real 3\n+new\n" in session.sh("echo new >x.dat; git diff")


def test_a_filter_that_only_cleans_gives_the_same_status(one_place):
    source = one_place.project({".gitattributes": "*.nb filter=strip\n"})
    sh(source, f"{IDENTITY}; git config filter.strip.clean 'grep -v out'; printf 'in\\nout\\n' >n.nb; git add n.nb")
    status = sh(source, f"git commit -qm Add; echo out 2 >>n.nb; git add n.nb; {STATUS}")
    assert one_place.rpc.create(cwd=source).sh(f"touch n.nb; {STATUS}") == status == ""


@pytest.mark.parametrize("setting", ["core.autocrlf true", "core.eol crlf", "core.autocrlf input"])
def test_a_ref_has_the_bytes_of_a_checkout(one_place, setting):
    rules = "*.bat eol=crlf\n*.c ident\n*.u16 working-tree-encoding=UTF-16LE\n*.txt text\n*.raw -text\n"
    files = dict.fromkeys(("plain", "a.txt", "a.raw", "d/run.bat", "d/a.c", "d/a.mine"), "one $Id$\ntwo\n")
    source = one_place.project({".gitattributes": rules, "a.u16": "é\n".encode("utf-16-le"), **files})
    sums = "git ls-files | xargs sha1sum"
    sh(
        source,
        f"{IDENTITY}; git config {setting}; echo '*.mine eol=crlf' >.git/info/attributes; rm -r * .*tes; git restore .",
    )
    whole, inner = sh(source, sums), sh(source / "d", sums)
    sh(source, "git rm -q .gitattributes; git commit -qm 'The rules of the ref count'")
    for folder, expected in ((source, whole), (source / "d", inner)):
        session = one_place.rpc.create(cwd=folder, workspace={"ref": "HEAD~"})
        assert session.sh(f"{sums}; {STATUS}") == expected


@pytest.mark.parametrize("options", ["--cone --sparse-index in", "--no-cone /top /in/"])
@pytest.mark.parametrize("settings", [{}, {"ref": "HEAD"}])
def test_a_sparse_checkout_stays_sparse_and_can_be_widened(one_place, options, settings):
    source = one_place.project({"top": "1\n", "in/a": "1\n", "out/b": "1\n", "out/c": "1\n"})
    sh(source, f"git sparse-checkout set {options}")
    session = one_place.rpc.create(cwd=source, workspace=settings)
    assert session.sh(f"ls; {STATUS}") == "in\ntop\n"
    session.sh("git sparse-checkout disable; test -e out/b; echo 2 >out/c")
    assert list(one_place.changed(session)) == ["out/c"]


def test_a_subfolder_has_the_same_status(one_place):
    source = one_place.project({"d/a": "1\n", "d/b": "1\n", "d/gone": "1\n", ".gitignore": "/*/made\n"})
    sh(source / "d", "echo 2 | tee a b new soon >made; git add a new; git add -N soon; git rm -q gone")
    assert one_place.rpc.create(cwd=source / "d").sh("git status -s") == sh(source / "d", "git status -s")


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("merge", "git merge $side"),
        ("rebase", "git checkout -q $side; git rebase main"),
        ("rebase", "git checkout -q $side; git rebase --apply main"),
        ("rebase", "git checkout -qb work $side; git rebase --rebase-merges main"),
        ("cherry-pick", "git cherry-pick $side~ $side"),
        ("revert", "git revert HEAD~"),
        ("am", "git format-patch -2 --stdout $side | git am -3"),
    ],
)
def test_the_agent_can_finish_or_abort_a_stopped_operation(one_place, name, command):
    source = one_place.project({"a": "1\n"})
    sh(
        source,
        f"""{IDENTITY}; git checkout -q --detach; echo side >a; git commit -qam Side
        echo b >b; git add b; git commit -qm More; side=$(git rev-parse HEAD); git checkout -q main
        for n in 2 3; do echo $n >a; git commit -qam $n; done; {command} || true""",
    )
    finish = f"echo both >a; git add a; GIT_EDITOR=true git {name} --continue >/dev/null; git log --format='%s %T'"
    session, other = (one_place.rpc.create(cwd=source) for _ in range(2))
    assert session.sh("git status") == sh(source, "git status")
    assert session.call("workspace.diff")["start"]["inProgress"] == name
    assert other.sh(f"git {name} --abort; git status --porcelain; git fsck --no-dangling") == ""
    assert sorted(session.sh(finish).splitlines()) == sorted(sh(source, finish).splitlines())


def test_a_rebase_keeps_its_autostash_outside(one_place):
    source = one_place.project({"a": "1\n", "b": "1\n"})
    sh(source, f"{IDENTITY}; git commit -qm 2 --allow-empty; echo DECOY >b; git rebase --autostash -x false HEAD~ || :")
    session = one_place.rpc.create(cwd=source)
    assert "DECOY" not in session.sh(
        "git rebase --continue; cat b; git cat-file --batch-all-objects --batch | tr -cd A-Z"
    )


def test_in_direct_mode_credentials_are_named_and_their_changes_show(one_place):
    source = write_files(one_place.project({"a": "1\n"}), {".env": "A=1\n"})
    session = one_place.rpc.create(cwd=source, workspace={"mode": "direct"})
    session.sh("echo B=2 >>.env")
    assert one_place.changed(session) == {".env": "modified"}
    [warning] = [event for event in session.stored() if event["type"] == "agent.error"]
    assert "the agent can read" in warning["message"] and ".env" in warning["message"]
