"""`pinfold doctor`: its report."""

import argparse
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from pinfold.cli import exits
from pinfold.cli.commands.doctor.checks import Check, examine
from pinfold.cli.commands.doctor.containment import Finding, examine_containment
from pinfold.cli.render import output
from pinfold.contract.locations import config_path


def run(args: argparse.Namespace) -> int:
    return _run_containment(args) if args.containment else _run_checks(args)


def _run_checks(args: argparse.Namespace) -> int:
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
    return config_path() if os.environ.get("PINFOLD_CONFIG") or config_path().exists() else None


def _conclude(args: argparse.Namespace, checks: Sequence[Check | Finding], code: int, verdict: str) -> int:
    if args.json:
        ok, rows = code == exits.DONE, [asdict(check) for check in checks]
        output.print_json({"ok": ok, "checks": rows, "error": None if ok else verdict, "errorType": None})
    else:
        output.print_text(f"\n{verdict}")
    return code
