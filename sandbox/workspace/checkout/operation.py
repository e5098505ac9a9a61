"""Reads a merge, rebase, cherry-pick, revert or `am` that has stopped, so that the agent can finish it. Calls block."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from pinfold.sandbox.workspace.repository import Repository

# What marks each operation, and what else of `.git` belongs to it. A rebase can stop in a merge, so it comes first.
_OPERATIONS = (
    ("am", "rebase-apply/applying", ("rebase-apply", "ORIG_HEAD")),
    ("rebase", "rebase-apply", ("rebase-apply", "REBASE_HEAD")),
    ("rebase", "rebase-merge", ("rebase-merge", "REBASE_HEAD")),
    ("merge", "MERGE_HEAD", ("MERGE_HEAD", "MERGE_MODE")),
    ("cherry-pick", "CHERRY_PICK_HEAD", ("CHERRY_PICK_HEAD",)),
    ("revert", "REVERT_HEAD", ("REVERT_HEAD",)),
    ("cherry-pick", "sequencer/todo", ("sequencer",)),
)
# The stash is the user's to get back, and the sandbox has no key to sign with.
_WITHHELD = ("autostash", "gpg_sign_opt", "git-rebase-todo.backup")
_SIGNING = re.compile(rb"^\s*gpg-sign\b.*\n", re.M)
_NAMES_COMMITS = re.compile(r"\w+_HEAD|.+/(onto|orig-head|squash-onto|stopped-sha|original-commit|head)")
_IS_TODO = re.compile(r".+/(git-rebase-)?todo")
_COMMIT = re.compile(rb"^[0-9a-f]{4,64}$", re.M)
_STEP = re.compile(rb"^[ \t]*(?!(?:d|drop|x|exec|l|label)\s)[a-z]+[ \t]+(?:-[cC][ \t]+)?([0-9a-f]{4,64})\b", re.M)


@dataclass
class Operation:
    name: str | None = None
    files: dict[bytes, bytes] = field(default_factory=dict)  # by their paths in `.git`
    commits: list[bytes] = field(default_factory=list)  # that finishing or aborting it needs


def read_operation(repository: Repository) -> Operation:
    git_dir = repository.git_dir
    found = [(name, parts) for name, mark, parts in _OPERATIONS if (git_dir / mark).exists()]
    if not found:
        return Operation()
    operation, named = Operation(found[0][0]), []
    for part in dict.fromkeys(["MERGE_MSG", *(part for _, parts in found for part in parts)]):
        for file in _files_at(git_dir / part):
            path, content = str(file.relative_to(git_dir)), file.read_bytes()
            if _NAMES_COMMITS.fullmatch(path):
                named += _COMMIT.findall(content)
            elif _IS_TODO.fullmatch(path):
                named += _STEP.findall(content)
            operation.files[bytes(Path(path))] = _SIGNING.sub(b"", content) if path == "sequencer/opts" else content
    if operation.name == "cherry-pick" and operation.files.get(b"sequencer/todo", b"").startswith(b"revert"):
        operation.name = "revert"
    asked = b"".join(b"%s^{commit}\n" % each for each in named)
    answers = repository.git.output("cat-file", "--batch-check=%(objectname)", stdin=asked)
    operation.commits = list(dict.fromkeys(_COMMIT.findall(answers)))
    return operation


def _files_at(path: Path) -> list[Path]:
    if path.is_symlink():
        return []
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return [file for file in files if file.is_file() and not file.is_symlink() and file.name not in _WITHHELD]
