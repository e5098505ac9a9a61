"""Which files of a patch match a list of globs."""

import os
import re
from collections.abc import Iterable

from pathspec import PathSpec, Pattern

from pinfold.client.paths import AnyPath, host_path
from pinfold.contract.errors import InvalidParams
from pinfold.contract.files import ChangedFile
from pinfold.contract.layout import WORKSPACE


class Globs:
    """Patterns as in `.gitignore`; a leading `./`, or the path of `folder`, means the top."""

    def __init__(self, globs: Iterable[str], folder: AnyPath | None = None) -> None:
        tops = [".", WORKSPACE]
        if folder is not None:
            path = host_path("cwd", folder)
            tops = [os.path.abspath(path), os.path.realpath(path), *tops]
        self._each = [(glob, _compile(glob, tops)) for glob in globs]
        self._spec = PathSpec([pattern for _, spec in self._each for pattern in spec.patterns])

    def touched_by(self, files: Iterable[ChangedFile]) -> list[str]:
        """Both names of a renamed file count."""
        paths = {path for file in files for path in (file.path, file.old_path) if path}
        return sorted(filter(self.matches, paths))

    def unmatched_in(self, folder: AnyPath) -> list[str]:
        """The globs, exceptions aside, that nothing in a host folder matches."""
        left = {glob: spec for glob, spec in self._each if all(pattern.include for pattern in spec.patterns)}
        for parent, folders, files in os.walk(top := os.fsdecode(folder)):
            folders[:] = [name for name in folders if name != ".git"]
            prefix = os.path.relpath(parent, top) + "/"
            paths = [f"{prefix}{name}/".removeprefix("./") for name in folders + files]
            left = {glob: spec for glob, spec in left.items() if not any(map(spec.match_file, paths))}
            if not left:
                break
        return list(left)

    def matches(self, path: str) -> bool:
        # As a folder too: a link or a file may take the name of one.
        return self._spec.match_file(path) or self._spec.match_file(path + "/")


def _compile(glob: str, tops: list[str]) -> PathSpec[Pattern]:
    text = glob.strip().removeprefix("\ufeff")
    negation, text = ("!", text[1:]) if text.startswith("!") else ("", text)
    if top := next((top for top in tops if f"{text}/".startswith(f"{top}/")), None):
        text = text.removeprefix(top) or "/"
    text = re.sub("^#", r"\\#", text)  # or it would be a comment
    text = re.sub(r"/\*$", "/**", text)  # as in git, the folders that it matches are covered whole
    if re.search(r"\{.*,.*\}", text):
        raise InvalidParams(f"cannot protect {glob!r}: braces are not expanded; give each glob on its own")
    try:
        if not text or ".." in text.split("/") or "\n" in text:
            raise ValueError
        return PathSpec.from_lines("gitignore", [negation + ("**" if text == "/" else text)])
    except ValueError:
        raise InvalidParams(f"cannot protect {glob!r}; give one glob within the folder, such as 'tests/**'") from None


SENSITIVE = Globs(
    """
    test/ tests/ testing/ spec/ specs/ __tests__/ __snapshots__/ testdata/ e2e/
    test_*.* test.* tests.* *_test.* *_tests.* *_spec.* *.test.* *.spec.* *Test.* *Tests.* *.bats *.snap
    conftest.py pytest.ini tox.ini noxfile.py .coveragerc jest.config.* vitest.config.* .mocharc.* phpunit.xml*
    .github/ .gitlab/ .gitlab-ci.yml .circleci/ .buildkite/ .gitea/ .forgejo/ .woodpecker* .drone.yml .travis.yml
    Jenkinsfile* azure-pipelines.y*ml bitbucket-pipelines.yml action.y*ml .pre-commit-config.yaml CODEOWNERS
    """.split()  # noqa: SIM905
)
