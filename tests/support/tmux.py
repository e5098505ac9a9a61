"""A real terminal, whose screen a test can read."""

import shlex
import subprocess
import time

from support.rpc import PATIENCE


class Tmux:
    """A server of its own with one window, in which a shell of the user's waits. Use it as a context manager."""

    def __init__(self, folder, environ, cwd, *, rows=30, cols=120):
        self._command = ["tmux", "-u", "-f", "/dev/null", "-S", str(folder / "tmux.sock")]
        self._environ = environ
        shell = shlex.join(["env", "PS1=host> ", "bash", "--norc"])
        self("new-session", "-d", "-x", cols, "-y", rows, "-c", cwd, shell)
        self("set-option", "-g", "set-clipboard", "on")
        self.wait_for("host>")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self("kill-server")

    def __call__(self, *words):
        command = [*self._command, *map(str, words)]
        return subprocess.run(command, env=self._environ, check=True, capture_output=True, text=True).stdout

    def enter(self, line):
        self("send-keys", "-l", "--", line)
        self.press("Enter")

    def paste(self, text):
        self("set-buffer", "--", text)
        self("paste-buffer", "-p", "-d")

    def press(self, *keys):
        self("send-keys", *keys)

    def screen(self):
        """With what has scrolled off it, and wrapped lines joined."""
        return self("capture-pane", "-p", "-J", "-S", "-")

    def state(self, *names):
        return self("display-message", "-p", " ".join(f"#{{{name}}}" for name in names)).split()

    def wait_for(self, text, count=1):
        deadline = time.monotonic() + PATIENCE
        while (screen := self.screen()).count(text) < count:
            assert time.monotonic() < deadline, f"no {text!r} in:\n{screen.rstrip()}"
            time.sleep(0.05)
        return screen
