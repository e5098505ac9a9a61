"""The user's git, looking at the files that a copy starts from: the working tree's, or a commit's. Calls block."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from pinfold.sandbox.workspace.checkout.drivers import Driver, drivers_of, switched_off
from pinfold.sandbox.workspace.checkout.git_dir import GitDir
from pinfold.sandbox.workspace.git import Git, GitFailed

Attributes = dict[bytes, bytes]

# A filter may name a script or a key by its place in the user's working tree.
_AT_HOME = 'cd "$PINFOLD_TOP" && export GIT_WORK_TREE="$PINFOLD_TOP" && unset GIT_INDEX_FILE || exit; '
_WHOLE = {"core.sparseCheckout": "false", "index.sparse": "false", "submodule.recurse": "false"}


class View:
    """Paths count from the repository's top."""

    def __init__(self, git_dir: GitDir) -> None:
        self._git_dir = git_dir
        self._repository = git_dir.repository
        self.drivers = drivers_of(self._repository)
        self.folder = git_dir.borrower.folder / "tree"  # where `check_out` puts a commit's files

    @cached_property
    def git(self) -> Git:
        """It runs no filter."""
        git = self._repository.git.using(switched_off(list(self.drivers.values())))
        if not self._git_dir.commit:
            return git
        index = str(self.folder.with_name("whole-index"))
        self._git_dir.borrower.git.using(GIT_INDEX_FILE=index).output("read-tree", self._git_dir.commit)
        self.folder.mkdir()
        git = git.using(_WHOLE, GIT_INDEX_FILE=index).working_in(self.folder)
        # The commit's attributes count, and git looks for them in the working tree.
        rules = git.output("ls-files", "-z", "--", ":(glob)**/.gitattributes").split(b"\0")[:-1]
        ours = [path for path in rules if self._bears_on_folder(path.removesuffix(b".gitattributes"))]
        with suppress(GitFailed):  # a partial clone lacks those outside its sparse checkout
            git.output("checkout-index", "-z", "--stdin", stdin=b"\0".join([*ours, b""]))
        return git

    def running(self, driver: Driver) -> Git:
        """It runs this filter, and fails where the filter does."""
        commands = {f"filter.{driver.name}.{key}": _AT_HOME + command for key, command in driver.commands.items()}
        others = switched_off([each for each in self.drivers.values() if each is not driver])
        settings = {**others, **commands, f"filter.{driver.name}.required": "true"}
        git = self._repository.git.using(settings, PINFOLD_TOP=str(self._repository.top), GIT_LFS_SKIP_SMUDGE="1")
        return git.working_in(self.folder) if self._git_dir.commit else git

    def attributes(self, paths: Iterable[bytes]) -> dict[bytes, Attributes]:
        """For the paths that have any."""
        asked = b"".join(path + b"\0" for path in paths)
        fields = self.git.records("check-attr", "--all", "-z", "--stdin", stdin=asked)
        found: dict[bytes, Attributes] = {}
        for path, name, value in zip(fields, fields, fields, strict=True):
            found.setdefault(path, {})[name] = value
        return found

    def check_out(self, paths: list[bytes]) -> Iterator[Path]:
        """A commit's files, with their line ends, encoding and `$Id$` as git gives them."""
        if paths:
            self.git.output("checkout-index", "--force", "-z", "--stdin", stdin=b"\0".join([*paths, b""]))
        return (self.folder / os.fsdecode(path) for path in paths)

    def _bears_on_folder(self, prefix: bytes) -> bool:
        return prefix.startswith(self._repository.lead) or self._repository.lead.startswith(prefix)
