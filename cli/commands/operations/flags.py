"""The flags of the commands that run and look after the daemon."""

import argparse

from pinfold.cli.commands import Command, Subparsers
from pinfold.cli.inputs import values

_DAEMON_EXAMPLES = """\
examples:
  pinfold daemon
  PINFOLD_STATE_DIR=~/sessions pinfold daemon --idle-exit 10m
  pinfold daemon stop --all
"""

_CONFIG_DESCRIPTION = """\
Print the settings in force, without secrets: those under which a job from this shell would run.
Exits with 2 if the file has a fault."""

_GC_EXAMPLES = """\
examples:
  pinfold gc                             apply the configured retention now
  pinfold gc --older-than 7d --dry-run
  pinfold gc --older-than 0              delete every ended session
"""

_SERVICE_EXAMPLES = """\
examples:
  pinfold service install
  sudo /opt/pinfold/bin/pinfold service install --system --user ci-runner
"""


def add_parser(commands: Subparsers) -> None:
    for add in (_add_status, _add_daemon, _add_config, _add_gc, _add_service, _add_image):
        add(commands)


def _add_status(commands: Subparsers) -> None:
    parser = commands.add_parser(
        "status",
        help="show sessions, spend and disk use",
        description="Show sessions, spend and disk use. Exits with 5 if no daemon runs, or its database fails.",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=Command.STATUS)


def _add_daemon(commands: Subparsers) -> None:
    parser = commands.add_parser(
        "daemon",
        help="serve in the foreground, or stop the daemon",
        description="Serve in the foreground. Other commands start a daemon by themselves when none answers.",
        epilog=_DAEMON_EXAMPLES,
    )
    parser.add_argument("--idle-exit", type=values.duration, metavar="DURATION", help="exit after being idle this long")
    parser.add_argument("--until-stdin-closes", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--on-demand", action="store_true", help=argparse.SUPPRESS)
    parser.set_defaults(run=Command.DAEMON)
    stop = parser.add_subparsers(metavar="[ACTION]").add_parser(
        "stop",
        help="stop the daemon, and wait until it has gone",
        description="Stop the daemon. Its sessions run on, and the next daemon adopts them.",
    )
    stop.add_argument("--all", action="store_true", help="end every session first; their patches are kept")
    stop.set_defaults(run=Command.DAEMON_STOP)


def _add_config(commands: Subparsers) -> None:
    actions = commands.add_parser("config", help="show the settings").add_subparsers(metavar="ACTION", required=True)
    epilog = "examples:\n  pinfold config show\n  PINFOLD_CONFIG=new.toml pinfold config show --json"
    show = actions.add_parser(
        "show", help="print the settings in force", description=_CONFIG_DESCRIPTION, epilog=epilog
    )
    show.add_argument("--json", action="store_true", help="print one JSON object")
    show.set_defaults(run=Command.CONFIG_SHOW)


def _add_gc(commands: Subparsers) -> None:
    parser = commands.add_parser(
        "gc",
        help="delete old sessions",
        description="Delete ended sessions with their events and patches, and give the space back.",
        epilog=_GC_EXAMPLES,
    )
    parser.add_argument("--older-than", type=values.age, metavar="DURATION", help="in place of the set retention")
    parser.add_argument("--dry-run", action="store_true", help="only say what would be deleted")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=Command.GC)


def _add_service(commands: Subparsers) -> None:
    service = commands.add_parser("service", help="run the daemon under systemd")
    install = service.add_subparsers(metavar="ACTION", required=True).add_parser(
        "install",
        help="write the unit files",
        description="Write systemd units for this installation, and print the commands that enable them.",
        epilog=_SERVICE_EXAMPLES,
    )
    install.add_argument("--system", action="store_true", help="a system service; by default one of your own")
    install.add_argument("--user", metavar="NAME", help="whom the system service runs as, and serves")
    install.add_argument("--dir", type=values.path, help="where to write; by default where systemd looks")
    install.set_defaults(run=Command.SERVICE_INSTALL)


def _add_image(commands: Subparsers) -> None:
    image = commands.add_parser("image", help="make an image for Docker or Kubernetes")
    actions = image.add_subparsers(metavar="ACTION", required=True)
    build = actions.add_parser(
        "build",
        help="add what a sandbox needs to an image",
        description="Adds python3, git, bash, curl, ps and CA certificates to an image, where it lacks them.",
    )
    build.add_argument("--from", dest="base", metavar="IMAGE", help="the base (default: debian:bookworm-slim)")
    build.add_argument("--tag", help="the new image's name (default: pinfold-sandbox:latest, which sessions use)")
    build.add_argument(
        "--agents", action="store_true", help="add claude and codex too, so that no remote session has to send them"
    )
    build.set_defaults(run=Command.IMAGE_BUILD)
