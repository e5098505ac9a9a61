"""The GitHub Action's job: turns its inputs into `pinfold run`, and the result into outputs and a step summary."""

import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from pinfold.cli import exits
from pinfold.cli.render import output
from pinfold.client.jobs.wording import answer_of
from pinfold.client.report import summary_markdown
from pinfold.common.job_results import refusal
from pinfold.contract.errors import InternalError, InvalidParams
from pinfold.contract.job_results import JobResult

VALUES = (
    "prompt-file setup check retries attempts budget-usd timeout policy backend image script mcp-config trust branch "
    "system-prompt output-schema resume"
)
LISTS = {
    **{name: name for name in ("agent", "model", "include", "protect", "may-change", "env")},
    **{f"{name}s": name for name in ("allow-host", "mount", "setup-allow-host", "setup-secret", "label")},
}
# The flags for true and for false. An input that is left out gives none, so that pinfold.toml decides.
SWITCHES = {
    **{name: ([f"--{name}"], [f"--no-{name}"]) for name in ("first", "trust-workspace", "host-tools", "cache")},
    "apply": (["--apply"], []),
    "keep-alive": (["--keep-alive"], []),
    "project": ([], ["--no-project"]),
}


def given(name: str) -> str:
    text = os.environ.get("INPUT_" + name.upper().replace("-", "_"), "")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").strip()


def arguments() -> list[str]:
    """Each value is joined to its flag, so that none can pass for a flag itself."""
    words = [f"--{name}={given(name)}" for name in VALUES.split() if given(name)]
    for name, flag in LISTS.items():
        words += [f"--{flag}={line.strip()}" for line in given(name).split("\n") if line.strip()]
    for name, (on, off) in SWITCHES.items():
        if given(name).lower() in ("true", "false"):
            words += on if given(name).lower() == "true" else off
        elif given(name):
            raise InvalidParams(f"the input '{name}' is {given(name)!r}; write true or false")
    if bool(given("prompt")) == bool(given("prompt-file")):
        raise InvalidParams("give exactly one of the inputs 'prompt' and 'prompt-file'")
    if not given("resume"):
        words += ["-C", os.path.abspath(given("working-directory"))]
    return [*words, *(["-"] if given("prompt") else [])]


def run(results: Path) -> tuple[JobResult, int]:
    try:
        command = [sys.executable, "-I", "-m", "pinfold", "run", "--json", f"--out={results}", *arguments()]
    except InvalidParams as error:
        output.say(f"pinfold: {error}")
        return refusal(error), exits.USAGE
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        for number in (signal.SIGINT, signal.SIGTERM):  # a cancelled workflow signals this process alone
            signal.signal(number, lambda number, _: job.send_signal(number))
        printed, _ = job.communicate(os.fsencode(given("prompt")))
    code = job.returncode if job.returncode >= 0 else exits.SIGNALLED - job.returncode
    try:
        return JobResult.from_wire(json.loads(printed)), code
    except ValueError:
        error = InternalError(f"pinfold exited with {code} and gave no result; see the step's log")
        return refusal(error), code or exits.UNAVAILABLE


def append(variable: str, text: str) -> None:
    with open(os.environ[variable], "a", encoding="utf-8") as file:
        file.write(text)


def main() -> int:
    results = Path(tempfile.mkdtemp(prefix="pinfold-results-", dir=os.environ["RUNNER_TEMP"]))
    result, code = run(results)
    summary, patch = summary_markdown(result), results / "changes.patch"
    (results / "summary.md").write_text(summary, "utf-8")  # a refused job has left none
    (results / "answer.txt").write_text(answer_of(result), "utf-8", "replace")
    append("GITHUB_STEP_SUMMARY", summary)
    outputs = {
        "verdict": result.check.verdict if result.check else "",
        "cost": "" if result.usage.cost_usd is None else f"{result.usage.cost_usd:.6f}",
        "patch": patch if result.files and patch.exists() else "",
        "results": results,
        "branch": result.branch or "",
        "job": result.job_id or "",
        "answer": results / "answer.txt",
        "exit-code": code,
    }
    end = secrets.token_hex(16)
    append("GITHUB_OUTPUT", "".join(f"{name}<<{end}\n{value}\n{end}\n" for name, value in outputs.items()))
    return code


if __name__ == "__main__":
    sys.exit(main())
