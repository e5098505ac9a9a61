"""Which files of a patch match a list of globs."""

import os
import re
from collections.abc import Iterable
from itertools import groupby

from pinfold.contract.errors import InvalidParams
from pinfold.contract.files import ChangedFile
from pinfold.contract.layout import WORKSPACE
from pinfold.gitformat.ignore import Rules


class Globs:
    """Patterns as in `.gitignore`; a leading `./`, or the path of `folder`, means the top."""

    def __init__(self, globs: Iterable[str], folder: str | None = None) -> None:
        tops = [".", WORKSPACE]
        if folder is not None:
            tops = [os.path.abspath(folder), os.path.realpath(folder), *tops]
        self._each = [(glob, *_read(glob, tops)) for glob in globs]
        # Unlike in git, an exception also holds inside a folder that an earlier glob has matched.
        runs = groupby(self._each, key=lambda each: each[1])
        self._runs = [(is_exception, Rules(b"\n".join(each[2] for each in run))) for is_exception, run in runs]

    def touched_by(self, files: Iterable[ChangedFile]) -> list[str]:
        """Both names of a renamed file count."""
        paths = {path for file in files for path in (file.path, file.old_path) if path}
        return sorted(filter(self.matches, paths))

    def unmatched_in(self, folder: str) -> list[str]:
        """The globs, exceptions aside, that nothing in a host folder matches."""
        left = {glob: Rules(rule) for glob, is_exception, rule in self._each if not is_exception}
        for parent, folders, files in os.walk(top := os.fsencode(folder)):
            folders[:] = [name for name in folders if name != b".git"]
            paths = [os.path.relpath(os.path.join(parent, name), top) for name in folders + files]
            left = {glob: rules for glob, rules in left.items() if not any(rules.verdict(path, True) for path in paths)}
            if not left:
                break
        return list(left)

    def matches(self, path: str) -> bool:
        """By itself or by a folder above it. It counts as a folder too: a link or a file may take the name of one."""
        parts = path.encode(errors="replace").split(b"/")
        paths = [b"/".join(parts[: depth + 1]) for depth in range(len(parts))]
        for is_exception, rules in reversed(self._runs):
            if any(rules.verdict(each, True) for each in paths):
                return not is_exception
        return False


def _read(glob: str, tops: list[str]) -> tuple[bool, bytes]:
    """Whether it is an exception, and its rule."""
    text = glob.strip().removeprefix("\ufeff")
    is_exception, text = text.startswith("!"), text.removeprefix("!")
    if top := next((top for top in tops if f"{text}/".startswith(f"{top}/")), None):
        text = text.removeprefix(top) or "/"
    if re.search(r"\{.*,.*\}", text):
        raise InvalidParams(f"cannot protect {glob!r}: braces are not expanded; give each glob on its own")
    text = re.sub(r"^/?(.+)/\*\*?$", r"/\1", text)  # a link in place of the folder would change all that is in it
    rule = re.sub("^[#!]", r"\\\g<0>", "**" if text == "/" else text).encode(errors="replace")
    if ".." in text.split("/") or "\n" in text or Rules(rule).count() != 1:
        raise InvalidParams(f"cannot protect {glob!r}; give one glob within the folder, such as 'tests/**'")
    return is_exception, rule


SENSITIVE = Globs(
    """
    test/ tests/ testing/ spec/ specs/ __tests__/ __snapshots__/ testdata/ e2e/
    test_*.* test.* tests.* *_test.* *_tests.* *_spec.* *.test.* *.spec.* *Test.* *Tests.* *.bats *.snap
    conftest.py pytest.ini tox.ini noxfile.py .coveragerc jest.config.* vitest.config.* .mocharc.* phpunit.xml*
    .github/ .gitlab/ .gitlab-ci.yml .circleci/ .buildkite/ .gitea/ .forgejo/ .woodpecker* .drone.yml .travis.yml
    Jenkinsfile* azure-pipelines.y*ml bitbucket-pipelines.yml action.y*ml .pre-commit-config.yaml CODEOWNERS
    """.split()  # noqa: SIM905
)
