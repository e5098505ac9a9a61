"""`pinfold apply`: its flags."""

from pinfold.cli.commands import Command, Subparsers

_EXAMPLES = """\
examples:
  pinfold apply 3f9a                        into the folder that the session was started on
  pinfold apply 3f9a --branch fix/parser    as commits on a branch
  pinfold apply --undo                      take back the last apply in this folder
  pinfold apply 3f9a -C ../other-checkout

It exits with 3, having changed nothing, when the patch was rejected, or conflicts with your own changes.
"""


def add_parser(commands: Subparsers) -> None:
    parser = commands.add_parser(
        "apply",
        help="bring a session's changes into your folder",
        description="Apply all of a session's changes or none, keeping the edits that you have made meanwhile.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("session", nargs="?", metavar="SESSION", help="its id or its job's, or the start of that")
    parser.add_argument("--branch", metavar="NAME", help="commit the work to this branch, from the session's start")
    parser.add_argument("--squash", action="store_true", help="with --branch: one commit, in place of the agent's")
    parser.add_argument("--message", metavar="TEXT", help="with --branch: of the commit that Pinfold adds")
    parser.add_argument("--from", dest="source", metavar="NAME", help="with --branch: a left-out branch or stash")
    parser.add_argument(
        "--commit-untracked",
        action="store_true",
        help="with --branch: also your untracked files that the agent changed",
    )
    parser.add_argument(
        "--force", action="store_true", help="also a patch that its job has rejected, or not judged yet"
    )
    parser.add_argument("--undo", action="store_true", help="take back the last apply")
    parser.add_argument("-C", dest="folder", metavar="DIR", help="in place of the session's own folder")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=Command.APPLY)
