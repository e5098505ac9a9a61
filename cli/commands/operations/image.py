"""`pinfold image build`."""

from __future__ import annotations

import argparse
import os

from pinfold.cli import exits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pinfold.sandbox.backends.base import Bind


def add_parser(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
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
    build.set_defaults(run=_build)


def _build(args: argparse.Namespace) -> int:
    from pinfold.cli.render.output import print_text, say
    from pinfold.sandbox.backends.docker.image import DEFAULT_BASE, DEFAULT_IMAGE, build_image

    base = DEFAULT_BASE if args.base is None else args.base
    tag = DEFAULT_IMAGE if args.tag is None else args.tag
    build_image(base, tag, say, _find_agents() if args.agents else [])
    print_text(tag)
    return exits.DONE


def _find_agents() -> list[Bind]:
    """The same programs, at the same places, as a daemon would mount."""
    from pinfold.cli.render.output import say
    from pinfold.contract import locations
    from pinfold.contract.errors import ProviderUnavailable
    from pinfold.daemon.admission import binaries
    from pinfold.daemon.config.file import load_config
    from pinfold.providers.registry import PROVIDERS

    config = load_config(locations.config_path(), required=bool(os.environ.get("PINFOLD_CONFIG")))
    found = []
    for kind, provider in PROVIDERS.items():
        if provider.binary:
            try:
                program = binaries.locate(kind, provider.binary, config.binary(kind))
            except ProviderUnavailable as error:
                if config.binary(kind):
                    raise
                say(f"Leaving out {kind}: {error}.")
            else:
                say(f"Adding {kind} from {program}.")
                found.append(binaries.mount(provider.binary, program)[0])
    if not found:
        raise ProviderUnavailable("no agent was found to add; install one, or leave out --agents")
    return found
