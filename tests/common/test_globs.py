import subprocess

import pytest

from pinfold.common.globs import Globs
from pinfold.contract.errors import InvalidParams

PATHS = ["test1.py", "testx.py", "a/test2.py", "a/b/c", "b/a/c", "#x", "!y", "a b", "é.py"]


@pytest.mark.parametrize("glob", ["test[[:digit:]].py", "/a", "a/", "a/*", "**/a/c", "a/**", "[!t]*", "a\\ b", "é.*"])
def test_a_glob_protects_what_git_would_ignore(tmp_path, glob):
    (tmp_path / ".gitignore").write_text(glob + "\n")
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    asked = subprocess.run(
        ["git", "check-ignore", "-z", "--stdin"], cwd=tmp_path, input="\0".join(PATHS), capture_output=True, text=True
    )
    assert list(filter(Globs([glob]).matches, PATHS)) == asked.stdout.split("\0")[:-1] != []


def test_a_glob_that_git_cannot_read_is_refused():
    with pytest.raises(InvalidParams, match="cannot protect"):
        Globs(["test[.py"])
