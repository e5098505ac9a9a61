"""`pinfold completion`."""

import argparse

from argcomplete.shell_integration import shellcode

from pinfold.cli import exits
from pinfold.cli.render import output


def run(args: argparse.Namespace) -> int:
    output.write(output.STDOUT, shellcode(["pinfold"], shell=args.shell))
    return exits.DONE
