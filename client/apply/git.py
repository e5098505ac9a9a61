"""Runs git's plumbing in the user's repository, with no hook, monitor or fetch. Calls block."""

import os
import subprocess
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from pinfold.contract.errors import Conflict, Unsupported

_KEPT_VARIABLES = ("GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_CONFIG_", "GIT_CEILING_", "GIT_EXEC_PATH")
_VARIABLES = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "", "GIT_NO_REPLACE_OBJECTS": "1"}
_SETTINGS = (f"core.hooksPath={os.devnull}", "core.fsmonitor=")


@dataclass(frozen=True)
class Git:
    folder: Path
    variables: Mapping[str, str] = field(default_factory=dict)
    settings: tuple[str, ...] = ()

    def __call__(self, *arguments: str | bytes, stdin: bytes = b"") -> bytes:
        with self.start(*arguments) as process:
            output, errors = process.communicate(stdin)
        if process.returncode:
            raise Conflict(f"git failed: {errors.decode(errors='replace').strip()}")
        return output

    def ask(self, *arguments: str | bytes) -> str | None:
        """Its line of output, or None if it fails."""
        try:
            return os.fsdecode(self(*arguments).removesuffix(b"\n"))
        except Conflict:
            return None

    def start(self, *arguments: str | bytes) -> subprocess.Popen[bytes]:
        kept = {k: v for k, v in os.environ.items() if not k.startswith("GIT_") or k.startswith(_KEPT_VARIABLES)}
        options = [word for setting in (*_SETTINGS, *self.settings) for word in ("-c", setting)]
        pipe, environ = subprocess.PIPE, {**kept, **_VARIABLES, **self.variables}
        try:
            argv = ["git", *options, *map(os.fsdecode, arguments)]
            return subprocess.Popen(argv, cwd=self.folder, env=environ, stdin=pipe, stdout=pipe, stderr=pipe)
        except FileNotFoundError:
            raise Unsupported("git is not on PATH; install it") from None

    def having(self, *settings: str, **variables: str) -> Self:
        return replace(self, variables={**self.variables, **variables}, settings=(*self.settings, *settings))


@dataclass(frozen=True)
class Checkout:
    """The working tree that a folder lies in."""

    git: Git
    """Runs at its top."""
    git_dir: Path
    lead: bytes
    """From the top to the folder, with a final slash."""

    @classmethod
    def around(cls, folder: Path) -> Self | None:
        here = Git(folder)
        try:
            top = here.ask("rev-parse", "--show-toplevel")
        except Unsupported:  # a folder can be patched without git
            return None
        if not top or not (git_dir := here.ask("rev-parse", "--absolute-git-dir")):
            return None
        return cls(Git(Path(top)), Path(git_dir), os.fsencode(here.ask("rev-parse", "--show-prefix") or ""))

    def commit_of(self, name: str) -> str | None:
        return self.git.ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")

    def identity(self, role: str) -> bytes:
        configured = self.git.having("user.useConfigOnly=true").ask("var", f"GIT_{role.upper()}_IDENT")
        return os.fsencode(configured or f"Pinfold <pinfold@localhost> {time.time():.0f} +0000")
