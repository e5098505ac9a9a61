"""The real `claude`, in a real sandbox, fixes a failing test. Only the model is scripted, so no key is needed."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pinfold.testing import Reply, ScriptedModel

FILES = {
    ".gitignore": "__pycache__/\n",
    "stats.py": "def median(values):\n    ordered = sorted(values)\n    return ordered[len(ordered) // 2]\n",
    "test_stats.py": """\
import unittest

from stats import median


class Median(unittest.TestCase):
    def test_even_count(self):
        self.assertEqual(median([4, 1, 3, 2]), 2.5)
""",
}
CHECK = "python3 -m unittest"
FIX = "sed -i 's|return .*|middle = len(ordered) // 2\\n    return (ordered[middle] + ordered[~middle]) / 2|' stats.py"
SCRIPT = [
    Reply("I will run the tests first.", shell=f"{CHECK}; cat stats.py", input_tokens=14_200, output_tokens=90),
    Reply("An even count needs the mean of the two middle values.", shell=FIX, input_tokens=14_700, output_tokens=160),
    Reply(shell=CHECK, input_tokens=14_900, cached_input_tokens=14_000, output_tokens=40),
    Reply("Fixed `median` for an even count; the test passes.", input_tokens=15_100, cached_input_tokens=14_000),
]


def make_repository(folder: Path) -> Path:
    folder.mkdir()
    for name, content in FILES.items():
        (folder / name).write_text(content)
    for command in ("init -q", "add -A", "-c user.name=Demo -c user.email=demo@example.invalid commit -qm Start"):
        subprocess.run(["git", *command.split()], cwd=folder, check=True)
    return folder


def main() -> int:
    print("The model is SCRIPTED: its words and token counts are made up. The agent and the sandbox are real.\n")
    with tempfile.TemporaryDirectory() as scratch, ScriptedModel(SCRIPT) as model:
        repository, socket = make_repository(Path(scratch, "repository")), Path(scratch, "daemon.sock")
        api = model.model_api("claude-code")
        env = {**os.environ, "PINFOLD_STATE_DIR": f"{scratch}/state", "PINFOLD_SOCKET": str(socket)}
        pinfold = [sys.executable, "-m", "pinfold"]
        with subprocess.Popen([*pinfold, "daemon"], env=env, stderr=subprocess.DEVNULL) as daemon:
            while not socket.exists() and daemon.poll() is None:
                time.sleep(0.01)
            try:
                print('$ pinfold run "Fix the failing test" --backend bubblewrap', flush=True)
                run = subprocess.run(
                    [*pinfold, "run", "Fix the failing test", "--backend", "bubblewrap", "-C", repository],
                    env={**env, "ANTHROPIC_BASE_URL": api["base_url"], "ANTHROPIC_API_KEY": api["api_key"]},
                    stdout=subprocess.PIPE,
                )
            finally:
                daemon.terminate()
        if run.returncode:
            return run.returncode
        print(f"\n{run.stdout.decode()}\n$ git apply && {CHECK}", flush=True)
        subprocess.run(["git", "apply"], cwd=repository, input=run.stdout, check=True)
        checked = subprocess.run(CHECK, shell=True, cwd=repository)
    print("\nThe cost above is what the scripted token counts would cost at list prices. Nothing was spent.")
    return checked.returncode


if __name__ == "__main__":
    sys.exit(main())
