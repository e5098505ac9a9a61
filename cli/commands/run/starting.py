"""`pinfold run`: starts the job in the foreground or detached."""

import argparse

from pinfold.cli.commands.run.detach import detach
from pinfold.cli.commands.run.inputs import read_job
from pinfold.cli.commands.run.watch import save_refusal, watch_job
from pinfold.client.jobs.job import as_request
from pinfold.common.job_results import refusal
from pinfold.contract.errors import PinfoldError


def run(args: argparse.Namespace) -> int:
    if args.detach:
        return detach(args)
    try:
        as_request(job := read_job(args))  # Wrong usage must start no daemon.
    except PinfoldError as error:
        if args.out is not None:
            save_refusal(error, args.out)
        raise
    return watch_job(job, out=args.out, as_json=args.json)


def failure_json(error: PinfoldError) -> object:
    result = refusal(error)
    if error.type == "interrupted":
        result.reason = "stopped"
    return result.to_wire()
