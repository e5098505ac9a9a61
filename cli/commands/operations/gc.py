"""`pinfold gc`."""

from __future__ import annotations

import argparse

from pinfold.cli import exits
from pinfold.cli.inputs import values

_EXAMPLES = """\
examples:
  pinfold gc                             apply the configured retention now
  pinfold gc --older-than 7d --dry-run
  pinfold gc --older-than 0              delete every ended session
"""


def add_parser(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "gc",
        help="delete old sessions",
        description="Delete ended sessions with their events and patches, and give the space back.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("--older-than", type=values.age, metavar="DURATION", help="in place of the set retention")
    parser.add_argument("--dry-run", action="store_true", help="only say what would be deleted")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=_collect)


def _collect(args: argparse.Namespace) -> int:
    import anyio
    from rich.filesize import decimal

    from pinfold.cli.render import output
    from pinfold.client.control import collect_garbage
    from pinfold.client.wording import count

    result = anyio.run(collect_garbage, args.older_than, args.dry_run)
    if args.json:
        output.print_json(result.to_wire())
    else:
        total = f"{count(len(result.deleted), 'session')}, {decimal(result.freed_bytes)}"
        if result.thinned:
            total += f", with the starting files of {count(len(result.thinned), 'other')}"
        output.print_text("\n".join([*result.deleted, f"{'would delete' if args.dry_run else 'deleted'} {total}"]))
    return exits.DONE
