"""`pinfold doctor`: its flags."""

from pinfold.cli.commands import Command, Subparsers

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


def add_parser(commands: Subparsers) -> None:
    parser = commands.add_parser(
        "doctor", help="try the sandboxes and agents on this machine", description=_DESCRIPTION, epilog=_EPILOG
    )
    parser.add_argument("--containment", action="store_true", help="instead, try to get out of each sandbox")
    parser.add_argument("--json", action="store_true", help="print one JSON object on stdout")
    parser.set_defaults(run=Command.DOCTOR)
