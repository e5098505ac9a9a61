import os
import random

import pytest

from pinfold.gitformat.ignore import Rules
from pinfold.sandbox.guest.snapshots.walk import Scope, Walk

NAMES = ["a", "b", "ab", "aab", "a.b", "A", "1", "a b", "a ", "#a", "!a", "[a]", "*", "-", "]", "\\", "é"]
PIECES = [
    *["a", "a", "b", "b", "*", "*", "*", "?", ".", " ", "\\ ", "\\*", "\\#", "\\!", "#", "\\", "\\\\", "é", "[", "]"],
    *["[ab]", "[!a]", "[^b]", "[a-c]", "[b-a]", "[]a]", "[a-]", "[[:upper:][:digit:]]", "[[:x:]]", "[[:a]", "[\\]]"],
]


def random_rules(rng):
    lines = []
    for _ in range(rng.randint(1, 6)):
        parts = ["".join(rng.choices(PIECES, k=rng.choice([1, 1, 2, 3]))) for _ in range(rng.choice([1, 1, 2, 3, 4]))]
        # Versions of git disagree on `a**/b`, so two stars stand only between slashes.
        parts = ["**" if "**" in part or rng.random() < 0.15 else part for part in parts]
        lines.append(
            rng.choice(["", "", "!"]) + rng.choice(["", "", "/"]) + "/".join(parts) + rng.choice(["", "", "/"])
        )
    return rng.choice(["", "\ufeff"]) + rng.choice(["\n", "\r\n"]).join(lines) + rng.choice(["", "\n"])


@pytest.mark.parametrize("seed", range(4))
def test_the_walk_ignores_what_git_ignores(bench, seed):
    rng = random.Random(seed)
    folders = ["", "a/", "a/b/", "a/b/a/", "b/", "a/a /", "b/ab/"]
    root = bench.folder()
    paths = [folder + name for folder in folders for name in NAMES if f"{folder}{name}/" not in folders]
    bench.write(root, dict.fromkeys(paths, ""))
    bench.git(root, "init")
    for _ in range(100):
        rules = {name: random_rules(rng) for name in (".git/info/exclude", ".gitignore", "a/.gitignore")}
        bench.write(root, rules)
        asked = "\0".join(f"./{path}" for path in paths).encode()
        by_git = {path[2:] for path in bench.git(root, "check-ignore", "-z", "--stdin", input=asked).split("\0")[:-1]}
        scope = Scope()
        scope.outer_rules[b""] = [(b"", rules[".git/info/exclude"].encode())]
        fd = os.open(root, os.O_RDONLY)
        seen = {(folder.prefix + name).decode() for folder in Walk(scope).folders(fd) for name in folder.files}
        os.close(fd)
        assert set(paths) - seen == by_git, rules


def test_no_pattern_takes_exponential_time():
    rules = Rules(b"*a" * 40 + b"*b\n" + b"**/a/" * 40 + b"b\n")
    assert rules.verdict(b"a" * 250, False) is None
    assert rules.verdict(b"a/" * 150 + b"c", False) is None
    assert rules.verdict(b"a/" * 150 + b"b", False) is True
