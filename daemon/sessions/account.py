"""What a session may spend and has spent. The gateway asks it before each model call, and tells it after."""

import time
from contextlib import suppress

from pinfold.common.wakeup import Signal
from pinfold.contract.errors import Problem
from pinfold.contract.events import Reason
from pinfold.contract.settings import ModelApi
from pinfold.contract.usage import Usage
from pinfold.daemon.admission.planning import no_price
from pinfold.daemon.context import DaemonContext
from pinfold.daemon.state import bookkeeping, machine
from pinfold.daemon.state.records import OpenModelCall
from pinfold.daemon.store.journal import Journal
from pinfold.daemon.store.pools import PoolBalance
from pinfold.gateway.model.vendors import BASE_URLS
from pinfold.providers.registry import VENDOR_OF_KIND

_RATE_LIMIT_PATIENCE = 300.0  # for a session with no time limit


class _Note(OpenModelCall):
    """A line of a session's `calls`. A second one of the same number has the call's final usage as its `estimate`."""

    estimated: bool = True


class Account:
    """A session's side of the gateway: its key, its caps, and the notes from which a lost call is charged."""

    def __init__(self, context: DaemonContext, journal: Journal, balance: PoolBalance | None) -> None:
        self._context = context
        self._journal = journal
        self._record, self._state, self._budget = journal.record, journal.record.state, journal.record.plan.budget
        self._notes = context.session_dir(self._record.session.session_id) / "calls"
        self._balance = balance
        self._offered: ModelApi | None = None  # in memory alone
        self._key_offered = Signal()
        if balance:
            context.pools.add(balance)

    def offer(self, api: ModelApi) -> None:
        self._offered = api
        # The address is stored, so that a key offered again goes where it first went, whatever the configuration says.
        base_url = api.base_url or BASE_URLS[VENDOR_OF_KIND[self._record.plan.kind]]
        self._journal.apply(bookkeeping.use_offered_key, base_url)
        self._key_offered.notify()

    def charge_lost_calls(self) -> None:
        """Charges the calls that were in flight when the last daemon died, also those that it had only noted."""
        latest: dict[int, _Note] = {}
        with suppress(OSError), self._notes.open("rb") as notes:
            for line in notes:
                with suppress(ValueError):  # a note may be torn
                    note = _Note.model_validate_json(line)
                    latest[note.number] = note
                    if note.number > self._state.model_calls_begun:
                        self._journal.apply(bookkeeping.add_model_call, note)
        for call_id, call in list(self._state.model_calls.items()):
            note = latest.get(call.number) or _Note(**dict(call))
            self.call_ended(call_id, note.estimate, note.estimated)

    async def credentials(self) -> ModelApi:
        if not (api := self._current_api()).secret:
            self.warn("key_needed", "model calls wait for a key: offer one with sessions.setModelApi")
            while not (api := self._current_api()).secret:
                await self._key_offered.wait_at_most(1)  # the configuration may gain one too
        return api

    def capped(self) -> bool:
        return bool(self._budget.usd or self._budget.tokens or self._balance)

    def admit(self, model: str, priced: bool) -> str | None:
        if self._state.ending or (self._state.turn and self._state.turn.cut):
            return "the turn has ended"
        refusal: str | Problem | None = self._spent_cap()
        if not refusal and not priced and (self._budget.usd or self._balance):
            refusal = no_price(model)
        if refusal:
            self._journal.apply(machine.end_session, "budget", refusal)
        return str(refusal) if refusal else None

    def call_started(self, model: str, estimate: Usage) -> str:
        call_id = self._journal.apply(bookkeeping.begin_model_call, model, estimate)
        self._note(self._state.model_calls[call_id])
        return call_id

    def _note(self, call: OpenModelCall) -> None:
        """Calls and replies wait for no commit, which would double the gateway's delay. A note outlasts a crash."""
        with suppress(OSError), open(self._notes, "ab", buffering=0) as notes:
            notes.write(b"\n" + call.model_dump_json().encode())

    def call_ended(self, call_id: str, usage: Usage, estimated: bool) -> None:
        call = self._journal.apply(bookkeeping.end_model_call, call_id, usage, estimated)
        self._note(_Note(**dict(call, estimate=usage, estimated=estimated)))
        if self._balance and usage.cost_usd:
            self._context.pools.charge(self._balance, usage.cost_usd)

    def progress(self) -> None:
        self._journal.note_progress()

    def patience(self) -> float:
        return _RATE_LIMIT_PATIENCE if self._state.deadline is None else self._state.deadline - time.time()

    def warn(self, error_type: str, message: str) -> None:
        self._journal.warn(error_type, message)

    def fail_turn(self, reason: Reason, message: str) -> None:
        self._journal.apply(machine.cut_turn, reason, message)

    async def stored(self) -> None:
        await self._context.store.until_committed()

    def _current_api(self) -> ModelApi:
        if self._state.key_source == "daemon":
            return self._context.config.model_api(VENDOR_OF_KIND[self._record.plan.kind])
        return (self._offered or ModelApi()).model_copy(update={"base_url": self._state.base_url})

    def _spent_cap(self) -> Problem | None:
        usage, budget, balance = self._record.session.usage, self._budget, self._balance
        if budget.tokens and (tokens := usage.input_tokens + usage.output_tokens) >= budget.tokens:
            return Problem(f"the session has used {tokens} of its {budget.tokens} tokens", "budget.tokens")
        if budget.usd and (usage.cost_usd is None or usage.cost_usd >= budget.usd):
            return Problem(f"the session has spent its ${budget.usd:g}", "budget.usd")
        if balance and round(balance.spent, 10) >= balance.usd:
            return Problem(f"the pool {balance.name!r} has spent its ${balance.usd:g}", "budget.pool")
        return None
