"""`pinfold ui`."""

import os
import threading
import webbrowser
from argparse import Namespace
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING

import anyio

from pinfold.cli import exits, signals
from pinfold.cli.commands.run.inputs import read_job
from pinfold.cli.main import build_parser
from pinfold.cli.render import output
from pinfold.client.jobs.job import Job
from pinfold.contract.errors import Unsupported

if TYPE_CHECKING:
    from pinfold.ui.context import JobForm

_DISPLAY_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")


def run(args: Namespace) -> int:
    if not find_spec("aiohttp"):
        raise Unsupported("the console needs the extra `ui`; install Pinfold again with it, as in pip install '.[ui]'")
    anyio.run(_serve, args)
    return exits.DONE


async def _serve(args: Namespace) -> None:
    from pinfold.ui.server import listen, serve

    with listen(args.port) as listener:
        async with serve(listener, job_of_form) as access:
            with anyio.open_signal_receiver(*signals.stopping()) as stops:
                output.print_text(access.address)
                output.say("Keep that address to yourself. Ctrl-C ends the console, and leaves the jobs running.")
                # With no display, a text browser would take over the terminal.
                if not args.no_browser and any(map(os.environ.get, _DISPLAY_VARIABLES)):
                    threading.Thread(target=webbrowser.open, args=[access.single_use_address()], daemon=True).start()
                await anext(stops)


def job_of_form(form: "JobForm") -> Job:
    """Reads the form as flags of `pinfold run`, so that the folder's `pinfold.toml` and its approval hold alike."""
    flags = {
        "agent": form.agents,
        "check": [form.check],
        "protect": form.protect,
        "allow-host": form.allow_hosts,
        "attempts": [form.attempts],
        "budget-usd": [form.budget],
        "model": form.model.split(),
    }
    words = [f"--{name}={value}" for name, values in flags.items() for value in values if value]
    args = build_parser()[1]["run"].parse_args([*words, *(["--ask"] if form.ask else []), "a prompt"])
    args.cwd = form.folder
    return replace(read_job(args), prompt=form.prompt)  # Among the flags, a prompt of "-" would mean stdin.
