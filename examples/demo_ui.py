"""The console at work: the real `claude` and `codex` in real sandboxes, on a few jobs that need different things.

Only the model is scripted, so no key is needed. The arguments go to `pinfold ui`. Ctrl-C ends it, and cleans up.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from demo import CHEAT, CHECK, HONEST, make_repository

from pinfold.testing import Reply, ScriptedModel

# Pinfold gets none of your keys or settings; only what a browser needs.
KEPT = ("PATH", "HOME", "LANG", "TZ", "BROWSER", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "XDG_RUNTIME_DIR")
PINFOLD = [sys.executable, "-m", "pinfold"]
MODE = "from collections import Counter\n\n\ndef mode(values):\n    return Counter(values).most_common(1)[0][0]\n"
README = "# stats\n\n`median(values)` gives the middle value.\n"
FETCH = "python3 -c \"import urllib.request as r; r.urlopen('https://data.example.invalid/prices.csv')\" 2>&1 | tail -1"
JOBS = {  # the flags of `pinfold run`, and the model's replies, by the prompt
    "Try median on real prices": (
        ["--agent", "codex"],
        [
            {"text": "I will download a sample.", "shell": FETCH},
            {"text": "The sandbox may not reach **data.example.invalid**. Allow that host, and try again."},
        ],
    ),
    "Add a mode() function": (
        ["--agent", "claude", "--keep-alive"],
        [
            {"text": "It fits best in a module of its own.", "write": ("/workspace/modes.py", MODE)},
            {"shell": "python3 -c 'from modes import mode; print(mode([1, 2, 2]))'"},
            {"text": "I added `mode()` in `modes.py`.\n\n- On a tie, the first value wins.\n- An empty list raises."},
        ],
    ),
    "Profile median on large lists": (
        ["--agent", "codex"],
        [{"text": f"Now {2**n:,} values.", "shell": f"sleep 8; echo {2**n} values: done"} for n in range(10, 25)],
    ),
    "Write a README": (
        ["--agent", "claude", "--policy", "../ask.json"],
        [
            {"text": "I will see what there is to describe.", "shell": "git log --oneline && cat stats.py"},
            {"write": ("/workspace/README.md", README)},
            {"text": "I wrote a short `README.md`."},
        ],
    ),
}
RACE = ["Fix the failing test", "--agent", "claude", "--agent", "codex", "--check", CHECK, "--protect", "test_*.py"]
LAST = Reply("This demo's model is scripted, and has no more lines. A real one would carry on here.", times=None)


def script(replies: list[Reply]) -> list[Reply]:
    """Each job's replies answer only the calls that hold its prompt."""
    own = [
        Reply(**reply, when=prompt, input_tokens=12_000 + 700 * number, output_tokens=150)
        for prompt, (_, lines) in JOBS.items()
        for number, reply in enumerate(lines)
    ]
    return [*own, *(Reply(**vars(reply) | {"when": RACE[0]}) for reply in replies), LAST]


def main() -> int:
    print("The model is SCRIPTED: its words, its token counts and the cheating are made up. Nothing is spent.")
    print("The agents, the sandboxes and the checks are real.\n", flush=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        tempfile.TemporaryDirectory(prefix="demo-") as scratch,
        ScriptedModel(script(HONEST)) as anthropic,
        ScriptedModel(script(CHEAT)) as openai,
    ):
        repository = make_repository(Path(scratch, "stats"))
        Path(scratch, "ask.json").write_text(json.dumps({"default": "ask", "approvalTimeoutMs": 3_600_000}))
        (config := Path(scratch, "config.toml")).write_text('[sandbox]\nbackend = "bubblewrap"\n')
        env = {
            **{name: os.environ[name] for name in KEPT if name in os.environ},
            "PINFOLD_STATE_DIR": f"{scratch}/state",
            "PINFOLD_SOCKET": f"{scratch}/daemon.sock",
            "PINFOLD_CONFIG": str(config),
            "ANTHROPIC_BASE_URL": anthropic.base_url("claude-code"),
            "ANTHROPIC_API_KEY": "scripted-key",
            "OPENAI_BASE_URL": openai.base_url("codex"),
            "OPENAI_API_KEY": "scripted-key",
        }
        console = subprocess.Popen([*PINFOLD, "ui", *sys.argv[1:]], cwd=repository, env=env)
        try:
            with suppress(KeyboardInterrupt):
                for words in ([*RACE, "--retries", "0"], *([prompt, *flags] for prompt, (flags, _) in JOBS.items())):
                    run = subprocess.run(
                        [*PINFOLD, "run", *words, "--detach"], cwd=repository, env=env, capture_output=True, text=True
                    )
                    if run.returncode:
                        sys.exit(run.stderr)
                return console.wait()
            return 0
        finally:
            console.terminate()
            console.wait()
            subprocess.run([*PINFOLD, "daemon", "stop", "--all"], env=env, capture_output=True, text=True)


if __name__ == "__main__":
    sys.exit(main())
