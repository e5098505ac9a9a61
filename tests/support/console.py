"""Runs the manual's `console` blocks, in which each command follows a `$ ` and is followed by what it prints."""

import re
import subprocess

from support.manual import note_as_run

_ID = r"\b[0-9a-f]{16}\b"
_AGE = r"\d+s ago"


class Console:
    """One reader's terminal. The ids that the page shows stand for those that the commands really print."""

    def __init__(self, folder, env, fill=None):
        self.folder, self.env, self._fill, self._ids = folder, env, fill or {}, {}

    def run(self, block):
        """A command must succeed, unless the next one shows its exit code. A line `...` stands for any lines."""
        steps = [step.partition("\n")[::2] for step in re.split(r"^\$ ", block, flags=re.M)[1:]]
        code = 0
        for (command, shown), (following, _) in zip(steps, [*steps[1:], ("", "")], strict=True):
            ran = subprocess.run(
                ["bash", "-o", "pipefail", "-c", f"(exit {code}); {self._real(command)}"],
                cwd=self.folder,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            code, printed = ran.returncode, ran.stdout.replace(self.env["HOME"], "/home/me")
            assert code == 0 or following == "echo $?", f"$ {command}\n{printed}"
            match = re.fullmatch("".join(map(_pattern, shown.splitlines())), re.sub(" +", " ", printed))
            assert match, f"$ {command}\n{printed}"
            for on_page, real in zip(re.findall(_ID, shown), match.groups(), strict=True):
                assert self._ids.setdefault(on_page, real) == real
        note_as_run(block)

    def _real(self, command):
        for on_page, real in [*self._fill.items(), *((each[:6], real) for each, real in self._ids.items())]:
            command = command.replace(on_page, real)
        return command


def _pattern(line):
    if line == "...":
        return r"(?:.*\n)*?"
    parts = re.split(f"({_ID}|{_AGE})", re.sub(" +", " ", line))
    varying = [f"({_ID})" if re.fullmatch(_ID, part) else r"\w+ ago" for part in parts[1::2]]
    return "".join(re.escape(fixed) + loose for fixed, loose in zip(parts[::2], [*varying, r"\n"], strict=True))
