"""Job results with chosen text in every field."""

import re

from pinfold.common import job_results as job_result
from pinfold.contract import events
from pinfold.contract.files import ChangedFile
from pinfold.contract.job_results import AttemptResult
from pinfold.contract.usage import Usage
from pinfold.contract.verdicts import CheckResult

HOSTILE = (
    "</pre></code></details><script>alert(1)</script><img src=/x onerror=alert(1)>\"'&amp;{{7*7}}\n"
    "::error::a\n ##[error]b\r::warning::c\n/close\n```\n\n# @octocat #1 [l](/y) ![i](/z) a|b \\| `c`\n"
    "\x1b[2J\x00\u202egnp\u200b\ud800"
)


def obeyed_lines(text):
    """Those that a CI runner would take for a command."""
    return [line for line in text.splitlines() if line.lstrip().startswith("::") or re.search(r"##\w*\[|\x1b", line)]


def result_of(text, attempts=2, files=2):
    """The first attempt wins; the others change a protected file."""

    def attempt(number):
        verdict = "protected" if number else "fixed"
        changed = [
            ChangedFile(path=f"tests/{n}{text}", old_path=text or None, status="renamed", added=1, removed=2)
            for n in range(files)
        ]
        protected = [file.path for file in changed] if number else []
        return AttemptResult(
            session_id=f"s{number}",
            agent=text,
            model=text,
            reason="completed",
            error=text,
            response=text,
            verdict=verdict,
            check=CheckResult(
                command="c" + text, before=1, after=0, output=text, protected_files=protected, verdict=verdict
            ),
            usage=Usage(input_tokens=1000, output_tokens=20, cost_usd=0.0125),
            duration=75,
            files=changed,
        )

    made = [attempt(number) for number in range(attempts)]
    return job_result.result_of(made, made[0], prompt=text, backend=text)


def events_of(text):
    call = {"tool_call_id": "c", "tool_name": text, "tool_kind": "execute", "arguments": {"command": text}}
    return [
        events.TurnStartedEvent(text=text),
        events.ToolStartEvent(**call),
        events.NetworkBlockedEvent(host=text, port=443, message=text),
        events.ToolEndEvent(**call, result={text: text}, error=text, duration=1),
        events.ToolRejectedEvent(**call, reason=text),
        events.ErrorEvent(error_type=text, message=text, recoverable=True),
        events.TurnStartedEvent(text=text),
    ]
