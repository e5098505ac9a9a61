"""Random git and file commands, in a sandbox and in a plain clone, end in the same tracked tree."""

import os
import random
import subprocess

import pytest

from support.repos import git, make_repo

SEEDS = range(int(os.environ.get("PINFOLD_TEST_SEEDS", "4")))
PATHS = ("a", "b", "d", "d/c", "d/e/f", "with space", "x.log", "dist/kept", "dist/new", "ü")
BRANCHES = ("main", "one", "two")
# Fixed dates, so that both sides make the same commits.
PRELUDE = "".join(
    f"export GIT_{role}_NAME=A GIT_{role}_EMAIL=a@b GIT_{role}_DATE='1700000000 +0000'\n"
    for role in ("AUTHOR", "COMMITTER")
)
STEPS = {
    'mkdir -p "$(dirname {p})"; test -L {p} || echo {n} >>{p}': 8,
    "rm -rf {p}": 1,
    "rm -rf {p}; echo {n} >{p}": 1,
    "mv -T {p} {q}": 1,
    "git mv {p} {q}": 2,
    "git rm -rq --cached {p}": 1,
    "git add -f {p}": 3,
    "test -f {p} && ! test -L {p} && chmod +x {p}": 2,
    "rm -f {p}; ln -sT target{n} {p}": 1,
    "git add -A; git commit -m {n}": 5,
    "git commit -am {n}": 2,
    "git commit --amend -m {n}": 1,
    "git checkout {b} || git checkout -b {b}": 4,
    "git merge --no-ff --no-edit {b} || git merge --abort": 3,
    "git cherry-pick {b} || git cherry-pick --abort": 1,
    "git rebase {b} || git rebase --abort": 1,
    "git stash": 1,
    "git stash -u": 1,
    "git stash pop || git reset --hard": 1,
    "git reset --hard HEAD^": 1,
    "git reset --soft HEAD^": 1,
    "git checkout HEAD^ -- {p}": 1,
}


def script_of(seed):
    rng, lines = random.Random(seed), []
    for number, step in enumerate(rng.choices(list(STEPS), list(STEPS.values()), k=60)):
        first, second = (f"'{path}'" for path in rng.sample(PATHS, 2))
        lines.append(step.format(p=first, q=second, b=rng.choice(BRANCHES), n=number))
    return PRELUDE + "exec >/dev/null 2>&1\n" + "\n".join(lines) + "\ntrue"


def listing(repo, tree):
    return git(repo, "ls-tree", "-r", tree).decode().splitlines()


@pytest.mark.parametrize("seed", SEEDS)
def test_the_same_tree_after_apply_and_on_the_branch(each_rpc, backend, pinfold, tmp_path, seed):
    start = {"a": "a\n", "b": "b\n", "d/c": "c\n", "dist/kept": "k\n"}
    repo, clone = make_repo(tmp_path / "repo", start), tmp_path / "clone"
    (repo / ".gitignore").write_text("*.log\ndist/\n")
    for arguments in (["add", ".gitignore"], ["commit", "-qm", "Ignore"], ["clone", "-q", ".", clone]):
        git(repo, *arguments)
    git(clone, "remote", "remove", "origin")
    session, script = each_rpc.create(cwd=repo), script_of(f"{backend} {seed}")
    session.sh(script)
    subprocess.run(["sh", "-c", script], cwd=clone, env={"PATH": os.environ["PATH"]}, check=True)
    subjects = set(git(clone, "log", "--format=%s").splitlines())
    # A file that was tracked at the start counts for as long as it is there.
    if (kept := clone / "dist/kept").is_symlink() or kept.is_file():
        git(clone, "add", "-f", "dist/kept")
    git(clone, "add", "-A")
    wanted = listing(clone, git(clone, "write-tree").strip())

    done = pinfold("apply", session.id, "--branch", "fix", "--json")
    assert done.returncode == 0, done.stderr
    tip = "fix" if done.json["branch"] else "main"
    assert listing(repo, tip) == wanted
    assert subjects <= set(git(repo, "log", "--format=%s", tip).splitlines())
    git(repo, "merge-base", "--is-ancestor", "main", tip)
    git(repo, "fsck", "--strict")

    done = pinfold("apply", session.id)
    assert done.returncode == 0, done.stderr
    git(repo, "add", "-Af")
    assert listing(repo, git(repo, "write-tree").strip()) == wanted


def test_git_sees_a_file_moved_over_one_of_the_same_size_and_age(rpc, tmp_path):
    repo = make_repo(tmp_path / "repo", {"a": "1\n", "b": "2\n"})
    for name in "ab":
        os.utime(repo / name, (1700000000, 1700000000))
    git(repo, "status")
    assert rpc.create(cwd=repo).sh("mv a b; git status --porcelain") == " D a\n M b\n"
