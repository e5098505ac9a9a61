"""What a session may spend and has spent. The gateway asks it before each model call, and tells it after."""

import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pinfold.common.wakeup import Signal
from pinfold.contract import events
from pinfold.contract.events import Reason
from pinfold.contract.settings import ModelApi
from pinfold.contract.usage import Usage
from pinfold.daemon.sessions.turns import Turns
from pinfold.daemon.state.records import OpenModelCall, Record
from pinfold.daemon.store.pools import PoolBalance, Pools
from pinfold.daemon.store.store import Store
from pinfold.gateway.model.vendors import BASE_URLS
from pinfold.providers.registry import VENDOR_OF_KIND

_RATE_LIMIT_PATIENCE = 300.0  # for a session with no time limit


class _Note(OpenModelCall):
    """A line of a session's `calls`. A second one of the same number has the call's final usage as its `estimate`."""

    estimated: bool = True


class Account:
    def __init__(
        self,
        record: Record,
        turns: Turns,
        store: Store,
        pools: Pools,
        balance: PoolBalance | None,
        daemon_api: Callable[[], ModelApi],
        notes: Path,
    ) -> None:
        self._notes = notes
        self._record = record
        self._state = record.state
        self._budget = record.plan.budget
        self._turns = turns
        self._store = store
        self._pools = pools
        self._balance = balance
        self._daemon_api = daemon_api
        self._offered: ModelApi | None = None  # in memory alone
        self._key_offered = Signal()
        if balance:
            pools.add(balance)

    def offer(self, api: ModelApi) -> None:
        self._offered = api
        self._state.key_source = "request"
        # Spelled out, so that a key offered again goes where it first went, whatever the configuration says by then.
        self._state.base_url = api.base_url or BASE_URLS[VENDOR_OF_KIND[self._record.plan.kind]]
        self._turns.journal.save()
        self._key_offered.notify()

    def charge_lost_calls(self) -> None:
        """Those that were in flight when the last daemon died, also if it had only noted them."""
        latest: dict[int, _Note] = {}
        with suppress(OSError), self._notes.open("rb") as notes:
            for line in notes:
                with suppress(ValueError):  # a note may be torn
                    note = _Note.model_validate_json(line)
                    latest[note.number] = note
                    if note.number > self._state.model_calls_begun:
                        self._open(note)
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
        refusal = self._spent_cap()
        if not refusal and not priced and (self._budget.usd or self._balance):
            refusal = no_price(model)
        if refusal:
            self._turns.end_session("budget", refusal)
        return refusal

    def call_started(self, model: str, estimate: Usage) -> str:
        turn, number = self._state.turn, self._state.model_calls_begun + 1
        turn_id = turn.turn_id if turn else None
        call = OpenModelCall(model=model, estimate=estimate, since=time.time(), turn_id=turn_id, number=number)
        self._note(call)
        return self._open(call)

    def _note(self, call: OpenModelCall) -> None:
        """Calls and replies wait for no commit, which would double the gateway's delay. This outlasts a crash."""
        with suppress(OSError), open(self._notes, "ab", buffering=0) as notes:
            notes.write(b"\n" + call.model_dump_json().encode())

    def _open(self, call: OpenModelCall) -> str:
        call_id, self._state.model_calls_begun = secrets.token_hex(8), call.number
        self._state.model_calls[call_id] = call
        self._turns.journal.emit(events.LlmStartEvent(model=call.model), span=call_id)
        return call_id

    def call_ended(self, call_id: str, usage: Usage, estimated: bool) -> None:
        call, turn = self._state.model_calls.pop(call_id), self._state.turn
        self._note(_Note(**dict(call, estimate=usage, estimated=estimated)))
        self._record.session.usage += usage
        if turn and turn.turn_id == call.turn_id:
            turn.usage += usage
        if self._balance and usage.cost_usd:
            self._pools.charge(self._balance, usage.cost_usd)
        duration = max(0.0, time.time() - call.since)
        ended = events.LlmEndEvent(model=call.model, usage=usage, estimated=estimated, duration=duration)
        self._turns.journal.emit(ended, span=call_id)

    def progress(self) -> None:
        self._turns.progress()

    def patience(self) -> float:
        return _RATE_LIMIT_PATIENCE if self._state.deadline is None else self._state.deadline - time.time()

    def warn(self, error_type: str, message: str) -> None:
        self._turns.warn(error_type, message)

    def fail_turn(self, reason: Reason, message: str) -> None:
        self._turns.cut(reason, message)

    async def stored(self) -> None:
        await self._store.until_committed()

    def _current_api(self) -> ModelApi:
        if self._state.key_source == "daemon":
            return self._daemon_api()
        return (self._offered or ModelApi()).model_copy(update={"base_url": self._state.base_url})

    def _spent_cap(self) -> str | None:
        usage, budget, balance = self._record.session.usage, self._budget, self._balance
        if budget.tokens and (tokens := usage.input_tokens + usage.output_tokens) >= budget.tokens:
            return f"the session has used {tokens} of its {budget.tokens} tokens; raise 'budget.tokens'"
        if budget.usd and (usage.cost_usd is None or usage.cost_usd >= budget.usd):
            return f"the session has spent its ${budget.usd:g}; raise 'budget.usd'"
        if balance and round(balance.spent, 10) >= balance.usd:
            return f"the pool {balance.name!r} has spent its ${balance.usd:g}; use a new pool"
        return None


def no_price(model: str) -> str:
    return (
        f"a dollar cap cannot hold, as the price of {model!r} is unknown; set 'input' and 'output' (dollars per "
        f"million tokens) under [prices.\"{model}\"] in the configuration, or cap 'budget.tokens'"
    )
