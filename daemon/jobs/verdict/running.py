"""Runs a check in a sandbox, and reads what came of it."""

import base64
import json
import re
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from anyio.to_thread import run_sync
from pydantic import BaseModel, Field, ValidationError

from pinfold.common.check_command import OUTPUT_CHARS, arguments_for
from pinfold.common.text import shortened
from pinfold.daemon.jobs.verdict.bench import Box
from pinfold.daemon.jobs.verdict.summaries import TELLING_LINES, Tallies, plain, read_tallies
from pinfold.daemon.jobs.verdict.tree import Changes

_STALLS_IN_ALL = 10  # how many stall limits a check may take that never falls silent
_GO_CHATTER = re.compile(r"^(?:=== (?:RUN|PAUSE|CONT|NAME) | *--- PASS: ).*\n", re.M)


class Probes(BaseModel):
    """What to look at besides a check's output."""

    modules: list[str] = []
    """The folders in which Maven or Gradle may write reports."""
    tests: list[str] = []
    """The files to take checksums of, once the check has run."""
    go_flags: str = Field(default="", serialization_alias="goFlags")


class Run(BaseModel):
    """One run of a check."""

    exit_code: int | None = None
    """None if it did not finish."""
    output: str = ""
    stall: str | None = None
    """How it hung, if it did."""
    tallies: Tallies = {}
    is_undercounted: bool = False
    """It printed more summaries than could be kept."""
    checksums: list[int] = []


class Baseline(Run):
    """The run on the starting files. It is stored with the job."""

    probes: Probes = Probes()


class _Answer(BaseModel):
    """From `watch.py`."""

    stalled: bool = False
    outputs: list[str] = []
    is_cut: bool = Field(default=False, alias="isCut")
    reports: str = ""
    checksums: list[int] = []


async def run_check(box: Box, command: str, probes: Probes) -> Run:
    stall = box.stall
    limit = stall and stall * _STALLS_IN_ALL
    request = {"argv": arguments_for(command), "stall": stall, "telling": TELLING_LINES}
    ran = await box.run(_program(box, "watch.py"), json.dumps(request | probes.model_dump(by_alias=True)), limit)
    if ran is None:
        return Run(output=box.why_ended())
    try:
        answer = _Answer.model_validate_json(ran.stderr)
    except ValidationError:  # the check has killed its watcher, or the watcher could not start it
        answer, ran.stdout = _Answer(), ran.stdout + ran.stderr
    output = shortened(_GO_CHATTER.sub("", ran.stdout) if probes.go_flags else ran.stdout, OUTPUT_CHARS)
    if answer.stalled or ran.timed_out:
        how = f"printed nothing for {stall:g} s" if answer.stalled else f"was still running after {limit:g} s"
        return Run(output=output, stall=f"the check stalled: it {how}", checksums=answer.checksums)
    return Run(
        exit_code=ran.exit_code,
        output=output,
        tallies=await run_sync(lambda: read_tallies(*answer.outputs, reports=answer.reports)),
        is_undercounted=answer.is_cut,
        checksums=answer.checksums,
    )


def encode_changes(changes: Changes) -> str:
    """For `write_changes`. Blocks."""
    return json.dumps(
        [[path, file and [file.kind, base64.b64encode(file.read()).decode()]] for path, file in changes.items()]
    )


async def write_changes(box: Box, changes: str) -> Run | None:
    """A run that did not finish, if they could not be written."""
    ran = await box.run(_program(box, "write_back.py"), changes)
    if ran is None or ran.exit_code:
        return Run(output=plain(ran.stderr) if ran else box.why_ended())
    return None


def _program(box: Box, name: str) -> Sequence[str]:
    return [box.python, "-I", "-S", "-B", "-X", "utf8", "-c", _source(name)]


@cache
def _source(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")
