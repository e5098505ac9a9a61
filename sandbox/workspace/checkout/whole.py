"""Joins the parts of one repository's copy. Git prepares them while the capture walks the files. Calls block."""

from concurrent.futures import Future

from pinfold.sandbox.workspace.base import BaseWriter
from pinfold.sandbox.workspace.checkout.commit_files import CommitFiles
from pinfold.sandbox.workspace.checkout.filtering import Filtering
from pinfold.sandbox.workspace.checkout.git_dir import GitDir
from pinfold.sandbox.workspace.git import Background


class Checkout:
    """One repository's. `is_users` is false for one that merely lies in the folder, which anyone may have made."""

    def __init__(self, git_dir: GitDir, writer: BaseWriter, background: Background, *, is_users: bool) -> None:
        self.git_dir, self._writer, self._background = git_dir, writer, background
        self._filtering = Filtering(git_dir, writer, is_trusted=is_users and git_dir.repository.is_ours())
        self._key = f"objects {git_dir.prefix.hex()}"
        known = None if writer.known is None else writer.known.get(self._key, {})
        self._prepared: Future[None] = background.start(git_dir.prepare, known)

    def write_commit(self) -> CommitFiles:
        self._background.wait(self._prepared)
        files = CommitFiles(self.git_dir, self._filtering, self._writer)
        files.write()
        return files

    def write_git_dir(self, *, mentions_filter: bool) -> bytes:
        """`mentions_filter` is of the `.gitattributes` files in the folder. Returns its `Scope.refs`."""
        self._background.wait(self._prepared)
        self._writer.learned[self._key] = self.git_dir.write(self._writer)
        outer = self.git_dir.outer_attributes
        self._filtering.write(is_in_use=mentions_filter or any(b"filter=" in text for text in outer))
        return self.git_dir.scope_refs()
