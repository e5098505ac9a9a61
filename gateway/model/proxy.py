"""The model gateway: adds the real key to a sandbox's model calls, streams the replies, and charges each call."""

import random
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial

import anyio
from anyio.abc import ByteStream

from pinfold.contract.settings import Vendor
from pinfold.gateway.http.http1 import Head
from pinfold.gateway.http.serving import Caller, HttpServer, Refusal
from pinfold.gateway.model import vendors
from pinfold.gateway.model.account import Account, Bill
from pinfold.gateway.model.masking import Masks
from pinfold.gateway.model.meter import Meter
from pinfold.gateway.model.relay import MAX_MESSAGE_CHARS, Busy, GaveUp, Relay
from pinfold.gateway.model.request import ModelRequest, RequestReader
from pinfold.gateway.model.upstream import Upstream, UpstreamFailed

_FIRST_BACKOFF, _MAX_BACKOFF = 1.0, 30.0
_PROGRESS_INTERVAL = 0.25


class _LateBreak(Refusal):
    """A stream broke off when the agent had all of its answer."""


class ModelGateway:
    """The model proxy of one session. It knows that session's calls in flight, so that a turn's end can cut them."""

    def __init__(self, upstream: Upstream, vendor: Vendor, account: Account) -> None:
        self._upstream = upstream
        self._vendor = vendor
        self._account = account
        self._server = HttpServer(self._handle, partial(vendors.render_error, vendor))
        self._reader = RequestReader(vendor, account.folder)
        self._calls: dict[anyio.CancelScope, anyio.Event] = {}
        self._masks: Masks | None = None
        self._main_model: str | None = None  # of the first call that no subagent made

    async def serve(self, stream: ByteStream) -> None:
        """Serves one connection and closes it. Raises only what the account raises."""
        await self._server.serve(stream)

    async def cut_calls(self) -> None:
        """Cancels the calls in flight or waiting, and returns when each is charged."""
        calls = dict(self._calls)
        for scope in calls:
            scope.cancel()
        for ended in calls.values():
            await ended.wait()

    async def _handle(self, caller: Caller, head: Head) -> None:
        if b"websocket" in head.fields.get(b"upgrade", b"").lower():
            raise Refusal(426, "WebSockets are not forwarded; use POST")
        routes = vendors.ROUTES[self._vendor]
        billable = routes.get(head.target.partition(b"?")[0])
        if head.method != b"POST" or billable is None or not head.target.isascii():
            raise Refusal(404, f"only POST to {b' and '.join(routes).decode()} is forwarded")
        with anyio.CancelScope() as scope:
            self._calls[scope] = anyio.Event()
            try:
                async with self._reader.read(caller, head) as request:
                    await caller.while_connected(partial(self._call, caller, request, billable))
            except Refusal as refusal:
                if billable and not isinstance(refusal, _LateBreak):
                    self._account.call_failed(str(refusal))
                await self._account.stored()  # else, after a crash, the agent's error would hide the reason
                raise
            finally:
                self._calls.pop(scope).set()
        if scope.cancelled_caught:
            raise vendors.final_refusal(self._vendor, 499, "the call was cancelled, as its turn has ended")

    async def _call(self, caller: Caller, request: ModelRequest, billable: bool) -> None:
        await self._upstream.prepare()
        is_side_call = self._is_side_call(request, billable)
        try:
            async with self._account.reserve(lambda: self._meter(request).worst_case()) if billable else nullcontext():
                await self._persist(partial(self._attempt, caller, request, billable))
        except GaveUp as error:
            if is_side_call:
                self._account.warn("call_refused", f"a call to {request.model} was refused: {error}")
            else:
                self._account.fail_turn(error.reason, str(error))
            raise vendors.final_refusal(self._vendor, 401 if error.reason == "auth" else 429, str(error)) from None

    def _is_side_call(self, request: ModelRequest, billable: bool) -> bool:
        """Whether a subagent or a tool makes it. The agent can do without it, so its refusal ends no turn."""
        if not billable or vendors.is_from_subagent(request.head.fields):
            return True
        self._main_model = self._main_model or request.model
        return request.model != self._main_model

    async def _persist(self, attempt: Callable[[], Awaitable[None]]) -> None:
        """Waits out rate limits and overloads."""
        deadline: float | None = None
        backoff = _FIRST_BACKOFF
        while True:
            try:
                return await attempt()
            except Busy as busy:
                message, wait = str(busy), busy.retry_after
            if deadline is None:
                deadline = anyio.current_time() + self._account.patience()
            if wait is None:
                wait, backoff = backoff * random.uniform(0.75, 1), min(backoff * 2, _MAX_BACKOFF)
            if anyio.current_time() + wait > deadline:
                raise GaveUp("rate_limited", f"{message}; no time is left to wait {wait:.3g} s")
            self._account.warn("rate_limited", f"{message}; trying again in {wait:.3g} s")
            with anyio.move_on_after(wait):
                while True:
                    self._account.progress()
                    await anyio.sleep(_PROGRESS_INTERVAL)

    async def _attempt(self, caller: Caller, request: ModelRequest, billable: bool) -> None:
        api = await self._account.credentials()
        if self._masks is None or self._masks.api != api:
            self._masks = Masks(api)
        masks, priced = self._masks, self._upstream.prices.knows(self._vendor, request.model)
        url = vendors.upstream_url(self._vendor, api, request.head.target)
        headers = vendors.request_headers(self._vendor, api, request.head.fields)
        await anyio.lowlevel.checkpoint_if_cancelled()  # a call that was cut while it waited costs nothing
        from_subagent = vendors.is_from_subagent(request.head.fields)
        if (refusal := self._account.admit(request.model, priced, from_subagent)) is not None:
            raise vendors.final_refusal(self._vendor, 429, refusal)
        bill = Bill(self._account, self._meter(request), request.model, billable)
        response = None
        try:
            async with self._upstream.post(url, headers, request.body) as response:
                await Relay(self._vendor, self._account, caller, response, masks, bill).run()
        except UpstreamFailed as error:
            if response is None:
                bill.waive()
            message = masks.message(str(error))[:MAX_MESSAGE_CHARS]
            if bill.meter.finished and caller.answered:
                raise _LateBreak(502, message) from None
            self._account.warn("model_unreachable", message)
            raise Refusal(502, message) from None
        finally:
            bill.charge()

    def _meter(self, request: ModelRequest) -> Meter:
        return Meter(self._upstream.prices, self._vendor, request)
