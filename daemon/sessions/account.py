"""What a session may spend and has spent. The gateway asks it before each model call, and tells it after."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio

from pinfold.common.wakeup import Signal
from pinfold.contract.errors import Problem
from pinfold.contract.events import Reason
from pinfold.contract.model_access import public_url
from pinfold.contract.settings import BASE_URLS, ModelApi, vendor_named
from pinfold.contract.usage import Usage
from pinfold.daemon.admission.planning import no_price
from pinfold.daemon.context import DaemonContext
from pinfold.daemon.state import bookkeeping, machine
from pinfold.daemon.state.records import OpenModelCall
from pinfold.daemon.store.journal import Journal
from pinfold.daemon.store.pools import PoolBalance
from pinfold.providers.screen import Screen

_RATE_LIMIT_PATIENCE = 300.0  # for a session with no time limit
_POOL_POLL_SECONDS = 0.25
_NO_HOOKS = (
    "a model call is refused: the screen has run none of Pinfold's hooks, so the policy cannot hold; "
    "look for a variable or a managed setting in the sandbox that switches hooks off"
)


class _Note(OpenModelCall):
    """A line of a session's `calls`. A second one of the same number has the call's final usage as its `estimate`."""

    estimated: bool = True


class Account:
    """A session's side of the gateway: its key, its caps, and the notes from which a lost call is charged."""

    def __init__(self, context: DaemonContext, journal: Journal, balance: PoolBalance | None) -> None:
        self._context = context
        self._journal = journal
        self._record, self._state, self._budget = journal.record, journal.record.state, journal.record.plan.budget
        self._id = self._record.session.session_id
        self.folder: Path | None = context.session_dir(self._id)
        self._notes = context.session_dir(self._id) / "calls"
        self._in_flight: dict[object, Usage] = {}  # the worst case of each call under a cap, the oldest first
        self._queue = anyio.Lock(fast_acquire=True)
        self._released = Signal()
        self._balance = balance
        self._offered: ModelApi | None = None  # in memory alone
        self._key_offered = Signal()
        if balance:
            context.pools.add(balance)

    def offer(self, api: ModelApi) -> None:
        # The address is stored, so that a key offered again goes where it first went, whatever the configuration says.
        assert self._record.plan.vendor
        base_url = api.base_url or BASE_URLS[self._record.plan.vendor]
        self._offered = api.model_copy(update={"base_url": base_url})
        self._journal.apply(bookkeeping.use_offered_key, public_url(base_url))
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
            if "estimated" not in note.model_fields_set:  # no second note tells of its end
                self.call_failed("the daemon stopped in the middle of a model call, and the agent did not try again")

    async def credentials(self) -> ModelApi:
        if not (api := self._usable_api()):
            self.warn("key_needed", "model calls wait for a key: offer one with sessions.setModelApi")
            while not (api := self._usable_api()):
                await self._key_offered.wait_at_most(1)  # the configuration may gain one too
        return api

    @asynccontextmanager
    async def reserve(self, worst_case: Callable[[], Usage]) -> AsyncIterator[None]:
        """A call starts only if no cap would be spent though those in flight all cost their most.

        So calls run together while there is room, and a session still overshoots by at most one.
        """
        if not (self._budget.usd or self._budget.tokens or self._balance):
            yield
            return
        call = object()
        async with self._queue:
            while self._must_wait():
                if not self._in_flight:
                    self.progress()  # waiting for the pool's other sessions is no stall
                await self._released.wait_at_most(_POOL_POLL_SECONDS if self._balance else None)
            self._in_flight[call] = worst_case()
        try:
            self._tell_pool()
            yield
        finally:
            del self._in_flight[call]
            self._tell_pool()
            self._released.notify()

    def _must_wait(self) -> bool:
        """Whether the calls in flight decide if another is admitted."""
        own = sum(self._in_flight.values(), Usage())
        reserved = self._balance.reserved.items() if self._balance else ()
        others = sum(usd for session_id, usd in reserved if session_id != self._id)
        return bool((self._in_flight or others) and self._spent_cap(own, others))

    def _tell_pool(self) -> None:
        if self._balance:
            self._balance.reserved.pop(self._id, None)
            calls = list(self._in_flight.values())
            if counted := calls if self._budget.pool and self._budget.pool.strict else calls[:-1]:
                self._balance.reserved[self._id] = sum(usage.cost_usd or 0 for usage in counted)

    def admit(self, model: str, priced: bool, from_subagent: bool) -> str | None:
        if self._state.ending or (self._state.turn and self._state.turn.cut):
            return "the turn has ended"
        if self._is_out_of_policy():
            self.warn("call_refused", _NO_HOOKS)
            return _NO_HOOKS
        refusal: str | Problem | None = self._spent_cap(Usage(), 0)
        if not refusal and not priced and (self._budget.usd or self._balance) and not self._record.plan.cap_is_default:
            refusal = no_price(model)
            if from_subagent:  # the agent can carry on without it
                self.warn("call_refused", refusal)
                return refusal
        if refusal:
            self._journal.apply(machine.end_session, "budget", refusal)
        return str(refusal) if refusal else None

    def _is_out_of_policy(self) -> bool:
        """A screen reports a prompt before it calls the model. One that has not would not ask about tools either."""
        provider = self._state.agent and self._state.agent.provider
        return self._record.plan.policy.restricts and isinstance(provider, Screen) and not provider.is_hooked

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

    def call_failed(self, message: str) -> None:
        self._journal.apply(bookkeeping.fail_model_call, message)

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

    def _usable_api(self) -> ModelApi | None:
        """A vendor's API needs a key. Any other needs only to be in the configuration still."""
        if self._state.key_source == "request":
            return self._offered
        api = self._context.config.model_api(name := self._record.plan.api_name or "")
        return api if (api.secret if vendor_named(name) else api.base_url) else None

    def _spent_cap(self, own: Usage, others_usd: float) -> Problem | None:
        """The cap that is spent once this session, and the others of its pool, have used so much more."""
        usage, budget, balance = self._record.session.usage + own, self._budget, self._balance
        if budget.tokens and (tokens := usage.input_tokens + usage.output_tokens) >= budget.tokens:
            return Problem(f"the session has used {tokens} of its {budget.tokens} tokens", "budget.tokens")
        is_unknown = usage.cost_usd is None and not self._record.plan.cap_is_default
        if budget.usd and (is_unknown or (usage.cost_usd or 0) >= budget.usd):
            return Problem(f"the session has spent its ${budget.usd:g}", "budget.usd")
        if balance and round(balance.spent + (own.cost_usd or 0) + others_usd, 10) >= balance.usd:
            return Problem(f"the pool {balance.name!r} has spent its ${balance.usd:g}", "budget.pool")
        return None
