"""A repository of ours that reads the user's objects. Commands that write run there, and so do those that must see
no reflog, replacement or other worktree. Calls block.
"""

import io
import shutil
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from pinfold.sandbox.workspace.git import Git
from pinfold.sandbox.workspace.repository import Repository


class Borrower:
    """It is made when it is first needed, with a copy of `index` if there is one."""

    def __init__(self, repository: Repository, folder: Path, index: BinaryIO | None) -> None:
        self.repository, self.folder = repository, folder
        self._index = index

    @cached_property
    def git(self) -> Git:
        repository, folder = self.repository, self.folder
        git = Git.scratch(folder, repository.object_format).using({"core.fsync": "none"})  # nothing here is kept
        (folder / "borrowed").symlink_to(repository.common_dir / "objects")
        (folder / "objects/info/alternates").write_text("../borrowed\n")
        if repository.shallow:
            (folder / "shallow").write_bytes(repository.shallow)
        if self._index:
            self._index.seek(0)
            with open(folder / "index", "wb") as copy:
                shutil.copyfileobj(self._index, copy)
            for shared in repository.git_dir.glob("sharedindex.*"):
                shutil.copyfile(shared, folder / shared.name)  # git touches the one that it reads
        return git

    def join_index(self) -> None:
        """Makes one file of a split index."""
        self.git.using(GIT_WORK_TREE=str(self.folder)).output("update-index", "--no-split-index")

    def skip_in_worktree(self, paths: list[bytes]) -> None:
        """Marks entries of its index as a sparse checkout does."""
        if paths:
            git = self.git.using(GIT_WORK_TREE=str(self.folder))
            git.output("update-index", "--skip-worktree", "-z", "--stdin", stdin=b"\0".join([*paths, b""]))

    def small_blobs(self, ids: list[bytes], max_bytes: int) -> dict[bytes, bytes]:
        """Of these, the ones that are on this machine and no larger than that."""
        sizes = self.git.output("cat-file", "--batch-check", stdin=b"\n".join([*ids, b""])).splitlines()
        small = [row[0] for row in map(bytes.split, sizes) if len(row) == 3 and int(row[2]) <= max_bytes]
        stream = io.BytesIO(self.git.output("cat-file", "--batch", stdin=b"\n".join([*small, b""])))
        return {each: stream.read(int(stream.readline().split()[2]) + 1)[:-1] for each in small}
