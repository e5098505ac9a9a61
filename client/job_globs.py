"""Which files of a patch match a list of globs."""

from collections.abc import Iterable

from pathspec import PathSpec

from pinfold.contract.errors import InvalidParams
from pinfold.contract.files import ChangedFile
from pinfold.contract.layout import WORKSPACE


class Globs:
    """Patterns as in `.gitignore`; a leading `./` means the top folder."""

    def __init__(self, globs: Iterable[str]) -> None:
        self._spec = PathSpec([pattern for glob in globs for pattern in _compile(glob).patterns])

    def touched_by(self, files: Iterable[ChangedFile]) -> list[str]:
        """Both names of a renamed file count."""
        paths = {path for file in files for path in (file.path, file.old_path) if path}
        return sorted(filter(self.matches, paths))

    def matches(self, path: str) -> bool:
        # As a folder too: a link or a file may take the name of one.
        return self._spec.match_file(path) or self._spec.match_file(path + "/")


def _compile(glob: str) -> PathSpec:
    text = glob.strip().removeprefix("\ufeff")
    negation, text = ("!", text[1:]) if text.startswith("!") else ("", text)
    if text.startswith(("./", f"{WORKSPACE}/")):
        text = text[text.index("/", 1) :]
    try:
        if not text or ".." in text.split("/") or "\n" in text:
            raise ValueError
        return PathSpec.from_lines("gitignore", [negation + ("**" if text in (".", "/") else text)])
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
