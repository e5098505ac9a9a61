"""`pinfold pattern run`: its input, its signals and its result."""

import argparse
import json
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import anyio

from pinfold.cli import exits, signals
from pinfold.cli.commands.connecting import say_whose_config
from pinfold.cli.commands.pattern.agents import read_agents
from pinfold.cli.commands.pattern.files import PatternFiles, blaming, read_bytes
from pinfold.cli.failures import report
from pinfold.cli.inputs.reading import read_text, reading
from pinfold.cli.render import output
from pinfold.client.client import Client
from pinfold.client.paths import host_path
from pinfold.common.project_file import project_files_in
from pinfold.contract.errors import InvalidParams, NotFound, PinfoldError
from pinfold.contract.locations import state_dir
from pinfold.contract.model import suggest
from pinfold.patterns import Answer, Pattern, PatternFailedError, PatternOutcome, run_pattern
from pinfold.patterns.reading import read_document, read_value
from pinfold.runtime import AbortError, Budget, SQLiteStore


def run(args: argparse.Namespace) -> int:
    texts = [file for _, file in args.input_text or ()]
    if [args.file, args.agents, args.input_file, *texts, *(args.pattern or ())].count("-") > 1:
        raise InvalidParams("only one file can be -, which is stdin")
    if not os.path.isdir(cwd := os.path.expanduser(args.cwd)):
        raise NotFound(f"-C: there is no folder at {cwd}; name the folder to work on")
    if args.patch and ((patch := host_path("--patch", args.patch)).is_dir() or not patch.parent.is_dir()):
        raise InvalidParams(f"--patch {args.patch}: name a file in a folder that exists")
    files = PatternFiles(args.file, args.pattern)
    pattern = files.require_valid()
    agents, sandboxed = read_agents(args.agents, cwd)
    with blaming("--budget-usd"):
        budget = nullcontext() if args.budget_usd is None else Budget(args.budget_usd)
    given = _read_input(pattern, args)
    start = partial(
        run_pattern, pattern, given, agents, patterns=files.patterns[1:], run_id=args.run_id, store=_store(args)
    )
    with budget:
        return anyio.run(_run, args, start, sandboxed)


def _store(args: argparse.Namespace) -> SQLiteStore | None:
    if args.run_id is None:
        if args.store:
            raise InvalidParams("--store keeps the records of a run that has a name; give --run-id too")
        return None
    if not args.store:
        with suppress(OSError):  # the store says what is wrong with its folder
            state_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
    with blaming("--store"):
        return SQLiteStore(args.store or state_dir() / "runs.db")


def _read_input(pattern: Pattern, args: argparse.Namespace) -> dict[str, Any]:
    """A flag's value is text, unless the pattern declares another type for it."""
    given: dict[str, Any] = {}
    if args.input_file:
        with blaming(f"--input-file {args.input_file}"):
            given, _ = read_document(read_bytes(args.input_file))
    flagged = list(args.input or ())
    for name, file in args.input_text or ():
        with reading(f"--input-text {name}={file}"):
            flagged.append((name, read_text(file)))
    for name, text in flagged:
        field = (pattern.input or {}).get(name)
        with blaming(f"--input {name}"):
            given[name] = read_value(text) if field and field.type != "string" else text
    for name in given.keys() - pattern.input.keys() if pattern.input is not None else ():
        raise InvalidParams(f"{pattern.name} has no input {name!r}: {suggest(name, pattern.input or ())}")
    return given


async def _run(args: argparse.Namespace, start: Callable[..., Awaitable[PatternOutcome]], sandboxed: bool) -> int:
    received: list[int] = []
    stop, outcome, problem = anyio.Event(), None, None

    async def stop_on(arrivals: AsyncIterator[signal.Signals]) -> None:
        async for number in arrivals:
            received.append(number)
            output.say(f"{number.name}: stopping the agents")
            stop.set()

    if sandboxed:  # A daemon that cannot start must not look like agents that failed.
        async with Client(start_daemon=True) as client:
            await say_whose_config(client)
    with anyio.open_signal_receiver(*signals.stopping()) as arrivals:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(stop_on, arrivals)
            try:
                with blaming(args.file):
                    outcome = await start(on_answer=_show, signal=stop)
            except PatternFailedError as failure:
                outcome, problem = failure.outcome, str(failure)
            except AbortError:
                pass
            tasks.cancel_scope.cancel()
    signals.raise_as_interrupts()  # The signal receiver restored the default handlers, which kill silently.
    if outcome is None:
        signals.ignore()
        return report(KeyboardInterrupt(received[0]), as_json=args.json, describe=None)
    code = exits.of_pattern(outcome.finish_reason)
    if args.patch and outcome.succeeded and (problem := await _save_patch(outcome, host_path("--patch", args.patch))):
        code = exits.UNAVAILABLE
    if args.json:
        output.print_json(_as_json(outcome, problem))
    elif outcome.finish_reason in ("stop", "fallback"):
        output.print_json(outcome.output)
    ending = "done" if outcome.succeeded else outcome.finish_reason
    output.say(output.one_line(f"{ending}{f': {problem}' if problem else ''} ({_spent(outcome)})"))
    return code


async def _save_patch(outcome: PatternOutcome, path: Path) -> str | None:
    """What went wrong, if anything. The output is still to be printed."""
    if outcome.session_id is None:
        return "there is no patch to write: no sandboxed agent's files were kept"
    try:
        diff = await outcome.diff()
        if touched := project_files_in(diff.files):
            return f"the patch was not written, since no patch may change {touched[0]}"
        path.write_bytes(diff.patch)
    except (OSError, PinfoldError) as error:
        return f"cannot write the patch: {error}; `pinfold diff {outcome.session_id}` prints it"
    if not diff.patch:
        output.say("pinfold: warning: no file was changed, so the patch is empty")
    return None


def _show(answer: Answer) -> None:
    said = answer.status + (f": {answer.error}" if answer.error else "")
    if answer.status == "answered":
        said = f"{json.dumps(answer.result, ensure_ascii=False)[:200]}, confidence {answer.confidence:g}"
    who = f"{answer.step}: {answer.agent}" if answer.step else answer.agent
    output.say(output.one_line(f"{who}: {said} ({_spent(answer)}{', replayed' * answer.replayed})"))


def _spent(part: Answer | PatternOutcome) -> str:
    cost = part.usage.cost_usd
    session = f", session {part.session_id}" if part.session_id else ""
    return f"{part.duration:.1f} s, {'cost unknown' if cost is None else f'${cost:.4f}'}{session}"


def _as_json(outcome: PatternOutcome, problem: str | None) -> dict[str, Any]:
    def spent(part: Answer | PatternOutcome) -> dict[str, Any]:
        return {"confidence": part.confidence, "durationMs": round(part.duration * 1000), "usage": part.usage.to_wire()}

    def described(answer: Answer) -> dict[str, Any]:
        plain = {name: getattr(answer, name) for name in ("agent", "step", "status", "result", "error", "replayed")}
        return {**plain, **spent(answer), "sessionId": answer.session_id}

    return {
        "ok": outcome.succeeded and not problem,
        "reason": outcome.finish_reason,
        "error": problem,
        "output": outcome.output,
        **spent(outcome),
        "sessionId": outcome.session_id,
        "winner": outcome.winner and described(outcome.winner),
        "answers": [described(answer) for answer in outcome.answers],
    }
