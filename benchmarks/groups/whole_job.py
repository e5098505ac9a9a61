"""What a user waits for: a real claude fixes a failing test in a copy of a repository, and the patch is checked."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import peers
from harness import IMAGE, Row, at_most, expect, faster, figure, interleave

from groups.jobs import with_dependencies
from groups.workspace import FILES, repository
from pinfold.daemon.admission import binaries
from pinfold.providers.claude.provider import ClaudeProvider
from pinfold.testing import Reply, ScriptedModel

ROUNDS = 7
_PROMPT, _CHECK = "Fix the failing test.", "python3 -m unittest -q test_answer"
_TEST = """import os, unittest, answer
class Answer(unittest.TestCase):
    def test(self):
        self.assertEqual((answer.X, os.path.isdir("node_modules/package0")), (42, True))
"""
_SCRIPT = [
    Reply("Fixed.", when="edited-42", times=None),
    Reply(shell="echo 'X = 6 * 7' > answer.py; echo edited-$((6 * 7))", times=None),
]
Wrap = Callable[[list[str], Path, dict[str, str]], list[str]]


def whole_job(socket: Path) -> Iterator[Row]:
    """The peers do less: their last check runs where the agent worked, and not on a clean copy."""
    source = _project(socket.parent)
    program = str(binaries.locate("claude-code", ClaudeProvider.binary, None))
    with ScriptedModel(_SCRIPT) as model:
        keys = {"ANTHROPIC_BASE_URL": model.base_url("claude-code"), "ANTHROPIC_API_KEY": "sk-made-up-0123456789"}

        def ours() -> None:
            argv = [sys.executable, "-m", "pinfold", "run", _PROMPT, "--check", _CHECK, "--backend=bubblewrap"]
            env = {"PATH": os.defpath, "PINFOLD_STATE_DIR": f"{socket.parent}/state", "PINFOLD_SOCKET": str(socket)}
            env |= {**keys, "HOME": str(socket.parent)}
            ran = subprocess.run(argv, cwd=source, env=env, check=True, capture_output=True, text=True)
            expect("+X = 6 * 7" in ran.stdout, True)

        def by_hand(wrap: Wrap) -> Callable[[], object]:
            return lambda: _in_a_worktree(source, program, keys, wrap)

        wraps = (_bare, _sandbox_runtime, _docker(program))
        mine, bare, srt, docker = interleave(ROUNDS, ours, *map(by_hand, wraps))
    work = "A checked job of claude's on 50,000 files"
    yield at_most(work, mine, 1, "a worktree, no sandbox", bare)
    yield faster(work, mine, 2, "a worktree, sandbox-runtime", srt)
    yield figure(work, mine, "a worktree, docker run", docker)


def _project(parent: Path) -> Path:
    root = with_dependencies(repository(parent, FILES))
    (root / "answer.py").write_text("X = 41\n")
    (root / "test_answer.py").write_text(_TEST)
    git = ["git", "-C", str(root), "-c", "user.name=B", "-c", "user.email=b@example.invalid"]
    subprocess.run([*git, "add", "."], check=True)
    subprocess.run([*git, "commit", "-qm", "Add a test"], check=True)
    return root


def _in_a_worktree(source: Path, program: str, keys: dict[str, str], wrap: Wrap) -> Callable[[], None]:
    top = Path(tempfile.mkdtemp(dir=source.parent))
    (top / "home").mkdir()
    env = {**keys, "HOME": f"{top}/home", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}

    def run(argv: list[str]) -> subprocess.CompletedProcess[str]:
        path = {"PATH": peers.path(), "DOCKER_HOST": os.environ.get("DOCKER_HOST", "")}
        return subprocess.run(
            argv, cwd=top / "work", env=env | path, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )

    subprocess.run(["git", "-C", source, "worktree", "add", "-q", "--detach", top / "work"], check=True)
    subprocess.run(["cp", "-a", source / "node_modules", top / "work"], check=True)
    before = run(wrap(_CHECK.split(), top, env))
    agent = run(wrap([program, "-p", _PROMPT, "--allowedTools=Bash"], top, env))
    patch, after = run(["git", "diff"]), run(wrap(_CHECK.split(), top, env))
    expect((agent.stdout, agent.stderr), ("Fixed.\n", ""))
    expect((before.returncode, "+X = 6 * 7" in patch.stdout, after.returncode), (1, True, 0))

    def remove() -> None:
        shutil.rmtree(top)
        subprocess.run(["git", "-C", source, "worktree", "prune"], check=True)
        os.sync()

    return remove


def _bare(argv: list[str], top: Path, env: dict[str, str]) -> list[str]:
    return argv


def _sandbox_runtime(argv: list[str], top: Path, env: dict[str, str]) -> list[str]:
    network = {"allowedDomains": ["127.0.0.1"], "deniedDomains": []}
    files = {"denyRead": [], "allowWrite": [str(top), "/tmp"], "denyWrite": []}
    (top / "srt.json").write_text(json.dumps({"network": network, "filesystem": files}))
    # The scripted model is on loopback, which sandbox-runtime tells programs to reach without its proxy.
    inside = shlex.join(["env", "-u", "NO_PROXY", "-u", "no_proxy", *argv])
    return [peers.SRT, "--settings", str(top / "srt.json"), "-c", inside]


def _docker(program: str) -> Wrap:
    def wrap(argv: list[str], top: Path, env: dict[str, str]) -> list[str]:
        mounts = [f"--volume={top}:{top}", f"--volume={program}:{program}:ro", f"--workdir={top}/work"]
        variables = [f"--env={name}" for name in env]
        return ["docker", "run", "--rm", "--network=host", f"--user={os.getuid()}", *mounts, *variables, IMAGE, *argv]

    return wrap
