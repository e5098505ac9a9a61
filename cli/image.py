"""`pinfold image build`."""

import argparse

from pinfold.cli.output import say


def add_parser(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    image = commands.add_parser("image", help="make an image for the Docker backend")
    actions = image.add_subparsers(metavar="ACTION", required=True)
    build = actions.add_parser(
        "build",
        help="add what a sandbox needs to an image",
        description="Adds python3, git, bash, curl, ps and CA certificates to an image, where it lacks them.",
    )
    build.add_argument("--from", dest="base", metavar="IMAGE", help="the base (default: debian:bookworm-slim)")
    build.add_argument("--tag", help="the new image's name (default: pinfold-sandbox:latest, which sessions use)")
    build.set_defaults(run=_build)


def _build(args: argparse.Namespace) -> int:
    from pinfold.sandbox.image import DEFAULT_BASE, DEFAULT_IMAGE, build_image

    base = DEFAULT_BASE if args.base is None else args.base
    tag = DEFAULT_IMAGE if args.tag is None else args.tag
    build_image(base, tag, _show)
    print(tag)
    return 0


def _show(line: str) -> None:
    say(line)
