"""`pinfold doctor`: its flags and its report."""

from __future__ import annotations

import argparse
import os

from pinfold.cli import exits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from pathlib import Path

    from pinfold.cli.commands.doctor.checks import Check
    from pinfold.cli.commands.doctor.containment import Finding

_DESCRIPTION = """\
Start a sandbox on each backend, and run each installed agent against a scripted model, on a private daemon.
The agents run on the backend that the configuration asks for, if any. Needs no key and spends nothing.
A version that Pinfold is not tested with gets a warning."""

_EPILOG = """\
examples:
  pinfold doctor
  pinfold doctor --containment
  pinfold doctor --json | jq '.checks[] | select(.status != "ok")'

exit codes:
  0 a sandbox works and no installed agent is broken   1 an agent is broken
  5 no sandbox works, or the configured one does not
  with --containment: 0 every probe held   1 something is exposed   5 a probe could not run
"""


def add_parser(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "doctor", help="try the sandboxes and agents on this machine", description=_DESCRIPTION, epilog=_EPILOG
    )
    parser.add_argument("--containment", action="store_true", help="instead, try to get out of each sandbox")
    parser.add_argument("--json", action="store_true", help="print one JSON object on stdout")
    parser.set_defaults(
        run=lambda args: (_run_containment if args.containment else _run)(args),
        failure_json=lambda error: {"ok": False, "checks": [], "error": str(error), "errorType": error.type},
    )


def _run(args: argparse.Namespace) -> int:
    from pinfold.cli.commands.doctor.checks import examine
    from pinfold.cli.render import output

    checks: list[Check] = []

    def show(check: Check) -> None:
        checks.append(check)
        if not args.json:
            detail = check.detail.strip().replace("\n", "\n" + " " * 31)
            output.print_text(f"{check.status:<8} {check.area:<8} {check.name:<12} {detail}")

    if no_sandbox := examine(_config_file(), show):
        return _conclude(args, checks, exits.UNAVAILABLE, no_sandbox)
    if broken := [check.name for check in checks if check.area == "agent" and check.status == "broken"]:
        return _conclude(args, checks, exits.AGENT_FAILED, f"Installed, but broken: {', '.join(broken)}.")
    untested = ", ".join(check.name for check in checks if check.status == "untested")
    warning = untested and f"Warning: not tested with this version of {untested}.\n"
    return _conclude(args, checks, exits.DONE, f"{warning}Pinfold works on this machine.")


def _run_containment(args: argparse.Namespace) -> int:
    from pinfold.cli.commands.doctor.containment import examine_containment
    from pinfold.cli.render import output

    findings = []
    for each in examine_containment(_config_file()):
        findings.append(each)
        if not args.json:
            output.print_text(f"{each.status:<8} {each.backend:<11} {each.name:<12} {output.one_line(each.detail)}")

    def named(status: str) -> str:
        return ", ".join(f"{each.name} on {each.backend}" for each in findings if each.status == status)

    if named("exposed"):
        return _conclude(args, findings, exits.AGENT_FAILED, f"Exposed: {named('exposed')}.")
    if named("untried"):
        return _conclude(args, findings, exits.UNAVAILABLE, f"Could not be tried: {named('untried')}.")
    if not named("held"):
        return _conclude(args, findings, exits.UNAVAILABLE, "No sandbox works. Cure one of those above.")
    return _conclude(args, findings, exits.DONE, "Every probe held.")


def _config_file() -> Path | None:
    """As for any daemon, one that the user has named must be there."""
    from pinfold.contract.locations import config_path

    return config_path() if os.environ.get("PINFOLD_CONFIG") or config_path().exists() else None


def _conclude(args: argparse.Namespace, checks: Sequence[Check | Finding], code: int, verdict: str) -> int:
    from dataclasses import asdict

    from pinfold.cli.render import output

    if args.json:
        ok, rows = code == exits.DONE, [asdict(check) for check in checks]
        output.print_json({"ok": ok, "checks": rows, "error": None if ok else verdict, "errorType": None})
    else:
        output.print_text(f"\n{verdict}")
    return code
