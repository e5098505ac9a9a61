"""`pinfold gc`."""

import argparse

import anyio
from rich.filesize import decimal

from pinfold.cli import exits
from pinfold.cli.render import output
from pinfold.client.control import collect_garbage
from pinfold.client.wording import count


def run(args: argparse.Namespace) -> int:
    result = anyio.run(collect_garbage, args.older_than, args.dry_run)
    if args.json:
        output.print_json(result.to_wire())
    else:
        total = f"{count(len(result.deleted), 'session')}, {decimal(result.freed_bytes)}"
        if result.thinned:
            total += f", with the starting files of {count(len(result.thinned), 'other')}"
        output.print_text("\n".join([*result.deleted, f"{'would delete' if args.dry_run else 'deleted'} {total}"]))
    return exits.DONE
