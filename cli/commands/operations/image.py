"""`pinfold image build`."""

import argparse
import os

from pinfold.cli import exits
from pinfold.cli.render.output import print_text, say
from pinfold.contract import locations
from pinfold.contract.errors import ProviderUnavailable
from pinfold.daemon.admission import binaries
from pinfold.daemon.config.file import load_config
from pinfold.sandbox.backends.base import Bind
from pinfold.sandbox.backends.docker.image import DEFAULT_BASE, DEFAULT_IMAGE, build_image


def run(args: argparse.Namespace) -> int:
    base = DEFAULT_BASE if args.base is None else args.base
    tag = DEFAULT_IMAGE if args.tag is None else args.tag
    build_image(base, tag, say, _find_agents() if args.agents else [])
    print_text(tag)
    return exits.DONE


def _find_agents() -> list[Bind]:
    """The same programs, at the same places, as a daemon would mount."""
    config = load_config(locations.config_path(), required=bool(os.environ.get("PINFOLD_CONFIG")))
    found: list[Bind] = []
    for kind, provider in config.all_providers().items():
        if provider.binary:
            try:
                installed = binaries.find(config, kind, provider.binary)
            except ProviderUnavailable as error:
                if config.binary(kind):
                    raise
                say(f"Leaving out {kind}: {error}.")
            else:
                say(f"Adding {kind} from {installed.path}.")
                found += [bind for bind in installed.binds if bind not in found]
    if not found:
        raise ProviderUnavailable("no agent was found to add; install one, or leave out --agents")
    return found
