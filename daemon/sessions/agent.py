"""Moves bytes between the agent's process and the state machine, by offsets that are committed with the events."""

import signal

import anyio
from anyio.lowlevel import checkpoint

from pinfold.contract.errors import Overloaded, Unsupported
from pinfold.contract.limits import KIB, MAX_AGENT_LINE_BYTES, MIB
from pinfold.daemon.sandboxes.limiter import Limiter
from pinfold.daemon.sessions.instructions import Outside, instruction_rules
from pinfold.daemon.state import bookkeeping, machine
from pinfold.daemon.state.agent_lines import encodable
from pinfold.daemon.state.records import AgentProcess
from pinfold.daemon.store.journal import Journal
from pinfold.providers.screen import Screen
from pinfold.sandbox.link.channels import LinkBroken
from pinfold.sandbox.link.client import GuestClient
from pinfold.sandbox.link.messages import AgentExit, AgentLaunch, AgentScreen

_READ_BYTES = 64 * KIB  # at a time, so that a flood from one agent leaves room for all else
_LINES_AT_A_TIME = 256  # likewise, for a flood of tiny lines
_ACKNOWLEDGE_BYTES = 256 * KIB
_QUOTED_CHARS = 8 * KIB
_MAX_WARNINGS = 20
_OLD_GUEST = (
    "this sandbox is older than the daemon, and gave its agent no instructions; resume the session as a new one"
)


class AgentPipes:
    """Serves one process of the agent. Every call to the guest may be repeated, by this daemon or the next."""

    def __init__(self, process: AgentProcess, journal: Journal, guest: GuestClient, limiter: Limiter) -> None:
        self._process = process
        self._journal = journal
        self._guest = guest
        self._limiter = limiter
        self._scope = anyio.CancelScope()

    async def start(self) -> bool:
        """False if the guest has refused a screen. That ends the chat, and leaves the session."""
        await self._journal.until_own_committed()
        turn, provider = self._journal.record.state.turn, self._process.provider
        if not (isinstance(provider, Screen) and turn and turn.chat):
            await self._launch(None)
            return True
        screen = AgentScreen(turn.turn_id, turn.chat.rows, turn.chat.cols, turn.chat.env, provider.dialogs)
        try:
            await self._launch(screen)
        except (Unsupported, Overloaded) as refusal:
            self._journal.apply(machine.cut_turn, "failed", refusal.problem or str(refusal))
            return False
        self._journal.apply(machine.show_screen)
        return True

    async def _launch(self, screen: AgentScreen | None) -> None:
        process, record = self._process, self._journal.record
        wanted = process.provider.model_copy(deep=True).launch(record.agent_setup)
        spool_bytes = MAX_AGENT_LINE_BYTES + MIB
        launch = AgentLaunch(process.generation, wanted.argv, wanted.env, wanted.home_files, spool_bytes, screen)
        if wanted.instructions is None or process.ready:  # A process that is ready has its instructions.
            await self._guest.start_agent(launch)
            return
        outside = Outside()
        await anyio.to_thread.run_sync(outside.gather, record.plan, wanted.instructions)
        rules = instruction_rules(record.plan, wanted.instructions)
        warnings = await self._guest.start_instructed_agent(launch, rules, outside.payload())
        for warning in (*outside.warnings, *([_OLD_GUEST] if warnings is None else warnings[:_MAX_WARNINGS])):
            self._journal.warn("instructions", encodable(warning[:_QUOTED_CHARS]))

    async def run(self) -> None:
        """Until the process exits, or `close` is called."""
        with self._scope:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._write)
                exited = await self._read()
                tasks.cancel_scope.cancel()
            turn, crash = self._journal.record.state.turn, None
            if not (turn and turn.cut):
                await self._limiter.check(self._guest)  # A limit that has struck is the better explanation.
                crash = _describe(exited)
            if not self._process.is_screen:
                self._journal.apply(machine.lose_agent, crash)
            elif self._journal.record.state.agent is self._process:
                self._journal.apply(machine.leave_screen, crash if exited.code else None)

    def close(self) -> None:
        self._scope.cancel()

    async def _write(self) -> None:
        process, journal = self._process, self._journal
        while True:
            await journal.until(lambda: process.stdin_owed)
            owed = process.stdin_owed.encode()
            await journal.until_own_committed()
            await self._guest.write_to_agent(process.generation, process.stdin_offset, owed)
            journal.apply(bookkeeping.deliver_stdin, process, len(owed))

    async def _read(self) -> AgentExit:
        process, journal, guest = self._process, self._journal, self._guest
        # What an earlier daemon has acknowledged to the guest is not known.
        acknowledged = -_ACKNOWLEDGE_BYTES if process.stdout_offset else 0
        while True:
            unfinished = bytearray()
            try:
                async with guest.agent_stdout(process.generation, process.stdout_offset) as stdout:
                    while True:
                        if process.stdout_offset - acknowledged >= _ACKNOWLEDGE_BYTES:
                            acknowledged = journal.apply(bookkeeping.release_stdout, process)
                            await journal.until_own_committed()
                            await guest.acknowledge_stdout(process.generation, acknowledged)
                        data = await stdout.receive(_READ_BYTES)
                        if isinstance(data, AgentExit):
                            await self._take(unfinished, b"\n" if unfinished else b"")
                            return data
                        await self._take(unfinished, data)
                        await journal.until_own_committed()
            except LinkBroken:
                if guest.loss:
                    raise

    async def _take(self, unfinished: bytearray, data: bytes) -> None:
        if self._scope.cancel_called:  # No late line of a closed process may reach the next turn.
            await checkpoint()
        while data.count(b"\n") > _LINES_AT_A_TIME:
            rest = data.split(b"\n", _LINES_AT_A_TIME)[-1]
            self._journal.apply(machine.take_stdout, self._process, unfinished, data[: len(data) - len(rest)])
            data = rest
            await checkpoint()
        self._journal.apply(machine.take_stdout, self._process, unfinished, data)


def _describe(exited: AgentExit) -> str:
    how, stderr = f"exited with code {exited.code}", encodable(exited.stderr[-_QUOTED_CHARS:]).strip()
    if -exited.code in signal.valid_signals():
        how = f"was ended by signal {-exited.code} ({signal.strsignal(-exited.code)})"
    return f"the agent {how}" + (f"; its stderr ended with: {stderr}" if stderr else "")
