"""What the model gateway asks of the session that pays for its calls."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol

import anyio

from pinfold.contract.events import Reason
from pinfold.contract.settings import ModelApi
from pinfold.contract.usage import Usage
from pinfold.gateway.model.meter import Meter


class Account(Protocol):
    """The session that pays for the calls."""

    folder: Path | None
    """Where a large request is kept while it is sent."""

    async def credentials(self) -> ModelApi:
        """Returns the API's address and secret. After a restart it may wait for a client to offer the key again."""

    def reserve(self, worst_case: Callable[[], Usage]) -> AbstractAsyncContextManager[None]:
        """Waits until the calls in flight cannot use up a cap, or there are none. Held until the call is charged."""

    def admit(self, model: str, priced: bool, from_subagent: bool) -> str | None:
        """Asked right before every attempt. Returns the message of a refusal, or None."""

    def call_started(self, model: str, estimate: Usage) -> str:
        """Called before an attempt is sent; returns its id. The estimate is charged if the daemon dies meanwhile."""

    def call_ended(self, call_id: str, usage: Usage, estimated: bool) -> None:
        """Called exactly once for each id, and before the reply's last bytes reach the agent."""

    def call_failed(self, message: str) -> None:
        """The agent gets an error in place of a reply. Unless another call follows, its turn has failed."""

    def progress(self) -> None:
        """Part of a reply came, or a wait for a rate limit goes on."""

    def patience(self) -> float:
        """Seconds that one call may spend on rate limits and overloads. Asked when the call first meets one."""

    def warn(self, error_type: str, message: str) -> None:
        """Reports `rate_limited`, `model_unreachable` or `call_refused`. The turn goes on."""

    def fail_turn(self, reason: Reason, message: str) -> None:
        """Ends the running turn, with the reason `auth` or `rate_limited`."""

    async def stored(self) -> None:
        """Returns once all that the account was told would outlast a crash."""


class Bill:
    """Charges one attempt, once."""

    def __init__(self, account: Account, meter: Meter, model: str, billable: bool) -> None:
        self.meter = meter
        self._account = account
        self.is_billable = billable
        self._started = anyio.current_time()
        self._call_id = account.call_started(model, meter.opening_estimate()) if billable else None

    @property
    def seconds(self) -> float:
        return anyio.current_time() - self._started

    def charge(self) -> None:
        if self._call_id is not None:
            self._end(*self.meter.result(self.seconds))

    def waive(self) -> None:
        self._end(Usage(), False)

    def _end(self, usage: Usage, estimated: bool) -> None:
        call_id, self._call_id = self._call_id, None
        if call_id is not None:
            self._account.call_ended(call_id, usage, estimated)
