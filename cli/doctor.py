"""`pinfold doctor`: its flags and its report."""

from __future__ import annotations

import argparse

from pinfold.cli import exits

_DESCRIPTION = """\
Start a sandbox on each backend, and run each installed agent against a scripted model, on a private daemon.
With [kubernetes] in the configuration, the agents run in its cluster. Needs no key and spends nothing."""

_EPILOG = """\
examples:
  pinfold doctor
  pinfold doctor --containment
  pinfold doctor --json | jq '.checks[] | select(.status != "ok")'

exit codes:
  0 a sandbox works and no installed agent is broken   1 an agent is broken
  5 no sandbox works, or the configured cluster does not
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
    elif any(check.name == "kubernetes" and check.status != "ok" for check in checks):
        code, problem = exits.UNAVAILABLE, "The configured cluster does not work."
    elif broken := [check.name for check in checks if check.area == "agent" and check.status == "broken"]:
        code, problem = exits.AGENT_FAILED, f"Installed, but broken: {', '.join(broken)}."
    else:
        code, problem = exits.DONE, None
    if args.json:
        output.print_json({"ok": not problem, "checks": list(map(asdict, checks)), "error": problem, "errorType": None})
    else:
        output.print_text("\n" + (problem or "Pinfold works on this machine."))
    return code


def _run_containment(args: argparse.Namespace) -> int:
    from dataclasses import asdict

    from pinfold.cli import output
    from pinfold.client.containment import examine_containment
    from pinfold.contract.locations import config_path

    findings = []
    for each in examine_containment(config_path() if config_path().exists() else None):
        findings.append(each)
        if not args.json:
            output.print_text(f"{each.status:<8} {each.backend:<11} {each.name:<12} {output.one_line(each.detail)}")

    def named(status: str) -> str:
        return ", ".join(f"{each.name} on {each.backend}" for each in findings if each.status == status)

    if named("exposed"):
        code, problem = exits.AGENT_FAILED, f"Exposed: {named('exposed')}."
    elif named("untried"):
        code, problem = exits.UNAVAILABLE, f"Could not be tried: {named('untried')}."
    elif not named("held"):
        code, problem = exits.UNAVAILABLE, "No sandbox works. Cure one of those above."
    else:
        code, problem = exits.DONE, None
    if args.json:
        checks = list(map(asdict, findings))
        output.print_json({"ok": not problem, "checks": checks, "error": problem, "errorType": None})
    else:
        output.print_text("\n" + (problem or "Every probe held."))
    return code
