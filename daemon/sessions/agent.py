"""Moves bytes between the agent's process and its provider, by offsets that are committed with the events."""

import json
import signal
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import anyio
from pydantic_core import from_json

from pinfold.common.wakeup import Signal
from pinfold.contract import events
from pinfold.contract.limits import KIB, MAX_AGENT_LINE_BYTES, MIB
from pinfold.daemon.sessions.instructions import Outside, guest_request
from pinfold.daemon.sessions.turns import Turns
from pinfold.daemon.state.records import AgentProcess, Plan, Record
from pinfold.providers import client_tools
from pinfold.providers.base import AgentSetup, Output, Send
from pinfold.providers.registry import PROVIDERS
from pinfold.sandbox.link.channels import LinkBroken
from pinfold.sandbox.link.client import GuestClient

_READ_BYTES = 64 * KIB  # at a time, so that a flood from one agent leaves room for all else
_LINES_AT_A_TIME = 256  # likewise, for a flood of tiny lines
_ACKNOWLEDGE_BYTES = 256 * KIB
_RAW_CHARS = 8 * KIB
_MAX_WARNINGS = 20
_OLD_GUEST = (
    "this sandbox is older than the daemon, and gave its agent no instructions; resume the session as a new one"
)


@dataclass(frozen=True)
class Exit:
    code: int  # negative after a signal
    stderr: str

    def __str__(self) -> str:
        how = f"exited with code {self.code}"
        if -self.code in signal.valid_signals():
            how = f"was ended by signal {-self.code} ({signal.strsignal(-self.code)})"
        return f"the agent {how}" + (f"; its stderr ended with: {self.stderr.strip()}" if self.stderr.strip() else "")


def agent_setup(record: Record) -> AgentSetup:
    plan = record.plan
    return AgentSetup(
        plan.program,
        plan.model,
        plan.system_prompt,
        plan.output_schema,
        plan.options,
        plan.oauth,
        plan.client_tools,
        plan.root,
        record.state.python,
    )


def new_process(record: Record) -> AgentProcess:
    state, kind = record.state, record.plan.kind
    state.generations += 1
    provider = PROVIDERS[kind](conversation_id=state.conversation_id)
    return AgentProcess(kind=kind, generation=state.generations, provider=provider)


class AgentPipes:
    """Serves one process of the agent. Every step may be repeated, by this daemon or the next."""

    def __init__(self, process: AgentProcess, setup: AgentSetup, turns: Turns) -> None:
        self._process = process
        self._setup = setup
        self._turns = turns
        self._owes = Signal()
        self._scope = anyio.CancelScope()

    def send(self, line: Send) -> None:
        self._process.stdin_owed += json.dumps(line.message, separators=(",", ":")) + "\n"
        self._turns.journal.save()
        self._owes.notify()

    async def start(self, guest: GuestClient, plan: Plan) -> None:
        await self._turns.journal.until_own_committed()
        launch = self._process.provider.model_copy(deep=True).launch(self._setup)
        request = {
            "generation": self._process.generation,
            "argv": launch.argv,
            "env": launch.env,
            "homeFiles": launch.home_files,
            "spoolBytes": MAX_AGENT_LINE_BYTES + MIB,
        }
        if launch.instructions is None or self._process.ready:  # a process that is ready has its instructions
            await guest.call("agent.start", request)
            return
        outside = Outside()
        await anyio.to_thread.run_sync(outside.gather, plan, launch.instructions)
        request["instructions"] = guest_request(plan, launch.instructions)
        started = await guest.call("agent.start", request, outside.payload())
        with guest.checking():
            for warning in (*outside.warnings, *started.get("warnings", [_OLD_GUEST])[:_MAX_WARNINGS]):
                self._turns.warn("instructions", _encodable(warning[:_RAW_CHARS]))

    async def run(self, guest: GuestClient, on_exit: Callable[[Exit], Awaitable[None]]) -> None:
        with self._scope:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._write, guest)
                exit_status = await self._read(guest)
                tasks.cancel_scope.cancel()
            await on_exit(exit_status)

    def close(self) -> None:
        self._scope.cancel()

    async def _write(self, guest: GuestClient) -> None:
        process = self._process
        while True:
            while not process.stdin_owed:
                await self._owes.wait()
            owed = process.stdin_owed
            await self._turns.journal.until_own_committed()
            request = {"generation": process.generation, "offset": process.stdin_offset}
            await guest.call("agent.write", request, owed.encode())
            process.stdin_owed = process.stdin_owed[len(owed) :]
            process.stdin_offset += len(owed)

    async def _read(self, guest: GuestClient) -> Exit:
        process = self._process
        # What an earlier daemon told the guest is not known.
        acknowledged = -_ACKNOWLEDGE_BYTES if process.stdout_offset else 0
        while True:
            unfinished = bytearray()
            request = {"generation": process.generation, "offset": process.stdout_offset}
            try:
                async with await guest.open("agent.read", request) as channel:
                    while True:
                        if process.stdout_offset - acknowledged >= _ACKNOWLEDGE_BYTES:
                            acknowledged = process.stdout_offset
                            self._turns.journal.save()  # lines that gave no event have asked for no commit
                            await self._turns.journal.until_own_committed()
                            await guest.call("agent.acknowledge", {**request, "offset": acknowledged})
                        data = await channel.receive(_READ_BYTES)
                        if self._scope.cancel_called:
                            await anyio.lowlevel.checkpoint()
                        while data.count(b"\n") > _LINES_AT_A_TIME:
                            rest = data.split(b"\n", _LINES_AT_A_TIME)[-1]
                            self._consume(unfinished, data[: len(data) - len(rest)])
                            data = rest
                            await anyio.lowlevel.checkpoint()
                        self._consume(unfinished, data)
                        await self._turns.journal.until_own_committed()
            except anyio.EndOfStream:
                self._consume(unfinished, b"\n" if unfinished else b"")
                with guest.checking():
                    return Exit(int(channel.result["exitCode"]), _encodable(channel.result["stderr"][-_RAW_CHARS:]))
            except LinkBroken:
                if guest.loss:
                    raise

    def _consume(self, unfinished: bytearray, data: bytes) -> None:
        process = self._process
        *ends, rest = data.split(b"\n")
        for end in ends:
            line = bytes(unfinished) + end if unfinished else end
            unfinished.clear()
            process.stdout_offset += len(line) + 1
            if not process.skipping:
                self._take_line(line)
            process.skipping = False
        unfinished += rest
        if process.skipping or len(unfinished) > MAX_AGENT_LINE_BYTES:
            if not process.skipping:
                self._take_line(bytes(unfinished))
            process.skipping = True
            process.stdout_offset += len(unfinished)
            unfinished.clear()

    def _take_line(self, line: bytes) -> None:
        if len(line) > MAX_AGENT_LINE_BYTES:
            self._turns.warn("too_large", f"a line from the agent was over {MAX_AGENT_LINE_BYTES} bytes; it is skipped")
        elif line.strip():
            self._turns.take(translate(self._process, self._setup, line))


def translate(process: AgentProcess, setup: AgentSetup, line: bytes) -> list[Output]:
    try:
        if isinstance(message := _parse(line), dict):
            call = client_tools.read_call(message, process.generation)
            return [call] if call else process.provider.read(setup, message)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError):
        pass  # agents ship faster than we do; keep what we cannot read
    raw = line[: 4 * _RAW_CHARS + 4].decode(errors="replace")
    return [events.UnrecognizedEvent(raw=raw[:_RAW_CHARS], truncated=len(raw) > _RAW_CHARS)]


def _parse(line: bytes) -> Any:
    try:
        return from_json(line, allow_inf_nan=False)
    except ValueError:
        # JavaScript writes half a surrogate pair where it cuts a string, and no UTF-8 can hold that.
        mended = _encodable(json.dumps(json.loads(line.decode(errors="replace")), ensure_ascii=False))
        return from_json(mended, allow_inf_nan=False)


def _encodable(text: str) -> str:
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
