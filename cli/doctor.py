"""`pinfold doctor`: its flags and its report."""

from __future__ import annotations

import argparse

from pinfold.cli import exits

_DESCRIPTION = """\
Start a sandbox on each backend, and run each installed agent against a scripted model, on a private daemon.
Needs no key and spends nothing."""

_EPILOG = """\
examples:
  pinfold doctor
  pinfold doctor --json | jq '.checks[] | select(.status != "ok")'

exit codes:
  0 a sandbox works and no installed agent is broken   1 an agent is broken   5 no sandbox works
"""


def add_parser(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "doctor", help="try the sandboxes and agents on this machine", description=_DESCRIPTION, epilog=_EPILOG
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object on stdout")
    parser.set_defaults(
        run=_run, failure_json=lambda error: {"ok": False, "checks": [], "error": str(error), "errorType": error.type}
    )


def _run(args: argparse.Namespace) -> int:
    from dataclasses import asdict

    from pinfold.cli import output
    from pinfold.cli.doctor_checks import examine

    checks = []
    for check in examine():
        checks.append(check)
        if not args.json:
            detail = check.detail.strip().replace("\n", "\n" + " " * 31)
            output.print_text(f"{check.status:<8} {check.area:<8} {check.name:<12} {detail}")

    if not any(check.area == "sandbox" and check.status == "ok" for check in checks):
        code, problem = exits.UNAVAILABLE, "No sandbox works. Cure one of those above."
    elif broken := [check.name for check in checks if check.area == "agent" and check.status == "broken"]:
        code, problem = exits.AGENT_FAILED, f"Installed, but broken: {', '.join(broken)}."
    else:
        code, problem = exits.DONE, None
    if args.json:
        output.print_json({"ok": not problem, "checks": list(map(asdict, checks)), "error": problem, "errorType": None})
    else:
        output.print_text("\n" + (problem or "Pinfold works on this machine."))
    return code
