"""The model gateway: adds the real key to a sandbox's model calls, streams the replies, and charges each call."""

import random
from contextlib import nullcontext, suppress
from functools import partial
from typing import Protocol

import anyio
from anyio.abc import ByteStream

from pinfold.common.vendor_errors import ApiError, asked_wait
from pinfold.contract.events import Reason
from pinfold.contract.limits import MIB
from pinfold.contract.settings import ModelApi, Vendor
from pinfold.contract.usage import Usage
from pinfold.gateway.http.dialing import PROXY_REFUSED_US
from pinfold.gateway.http.http1 import Head, Headers
from pinfold.gateway.http.serving import Caller, HttpServer, Refusal
from pinfold.gateway.model import vendors
from pinfold.gateway.model.masking import Mask
from pinfold.gateway.model.meter import Meter, json_object, may_end_reply
from pinfold.gateway.model.request import ModelRequest, RequestReader
from pinfold.gateway.model.upstream import Response, Upstream, UpstreamFailed

MAX_REPLY_BYTES = 32 * MIB  # of a reply that is not streamed, or of one event
MAX_MESSAGE_CHARS = 1000
_FIRST_BACKOFF, _MAX_BACKOFF = 1.0, 30.0
_MIN_WAIT = 0.1
_PROGRESS_INTERVAL = 0.25
_PASSING_STATUSES = (408, 409)


class Account(Protocol):
    """The session that pays for the calls."""

    async def credentials(self) -> ModelApi:
        """Returns the API's address and secret. After a restart it may wait for a client to offer the key again."""

    def capped(self) -> bool:
        """Whether any cap applies. If so, billable calls run one at a time."""

    def admit(self, model: str, priced: bool) -> str | None:
        """Asked right before every attempt. Returns the message of a refusal, or None."""

    def call_started(self, model: str, estimate: Usage) -> str:
        """Called before an attempt is sent; returns its id. The estimate is charged if the daemon dies meanwhile."""

    def call_ended(self, call_id: str, usage: Usage, estimated: bool) -> None:
        """Called exactly once for each id, and before the reply's last bytes reach the agent."""

    def progress(self) -> None:
        """Part of a reply came, or a wait for a rate limit goes on."""

    def patience(self) -> float:
        """Seconds that one call may spend on rate limits and overloads. Asked when the call first meets one."""

    def warn(self, error_type: str, message: str) -> None:
        """Reports `rate_limited` or `model_unreachable`. The call or the agent will try again."""

    def fail_turn(self, reason: Reason, message: str) -> None:
        """Ends the running turn, with the reason `auth` or `rate_limited`."""

    async def stored(self) -> None:
        """Returns once all that the account was told would outlast a crash."""


class _RateLimited(Exception):
    """The vendor turned an attempt away, and another may succeed after a wait."""

    def __init__(self, message: str, retry_after: float | None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class _Bill:
    """Charges one attempt, once."""

    def __init__(self, account: Account, meter: Meter, model: str, billable: bool) -> None:
        self.meter = meter
        self._account = account
        self._started = anyio.current_time()
        self._call_id = account.call_started(model, meter.opening_estimate()) if billable else None

    def charge(self) -> None:
        if self._call_id is not None:
            self._end(*self.meter.result(anyio.current_time() - self._started))

    def waive(self) -> None:
        self._end(Usage(), False)

    def _end(self, usage: Usage, estimated: bool) -> None:
        call_id, self._call_id = self._call_id, None
        if call_id is not None:
            self._account.call_ended(call_id, usage, estimated)


class ModelGateway:
    """The model proxy of one session. It knows that session's calls in flight, so that a turn's end can cut them."""

    def __init__(self, upstream: Upstream, vendor: Vendor, account: Account) -> None:
        self._upstream = upstream
        self._vendor = vendor
        self._account = account
        self._server = HttpServer(self._handle, partial(vendors.render_error, vendor))
        self._reader = RequestReader()
        self._one_at_a_time = anyio.Lock(fast_acquire=True)
        self._calls: dict[anyio.CancelScope, anyio.Event] = {}
        self._mask: Mask | None = None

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
            except Refusal:
                await self._account.stored()  # else, after a crash, the agent's error would hide the reason
                raise
            finally:
                self._calls.pop(scope).set()
        if scope.cancelled_caught:
            raise vendors.final_refusal(self._vendor, 499, "the call was cancelled, as its turn has ended")

    async def _call(self, caller: Caller, request: ModelRequest, billable: bool) -> None:
        await self._upstream.prepare()
        deadline: float | None = None
        backoff = _FIRST_BACKOFF
        async with self._one_at_a_time if billable and self._account.capped() else nullcontext():
            while True:
                try:
                    return await self._attempt(caller, request, billable)
                except _RateLimited as limit:
                    message, wait = str(limit), limit.retry_after
                if deadline is None:
                    deadline = anyio.current_time() + self._account.patience()
                if wait is None:
                    wait, backoff = backoff * random.uniform(0.75, 1), min(backoff * 2, _MAX_BACKOFF)
                if anyio.current_time() + wait > deadline:
                    raise self._fail_turn("rate_limited", f"{message}; no time is left to wait {wait:.3g} s")
                self._account.warn("rate_limited", f"{message}; trying again in {wait:.3g} s")
                with anyio.move_on_after(wait):
                    while True:
                        self._account.progress()
                        await anyio.sleep(_PROGRESS_INTERVAL)

    async def _attempt(self, caller: Caller, request: ModelRequest, billable: bool) -> None:
        api = await self._account.credentials()
        assert api.secret
        if self._mask is None or self._mask.secret != api.secret:
            self._mask = Mask(api.secret)
        mask, prices = self._mask, self._upstream.prices
        url = vendors.upstream_url(self._vendor, api, request.head.target)
        headers = vendors.request_headers(self._vendor, api, request.head.fields)
        await anyio.lowlevel.checkpoint_if_cancelled()  # a call that was cut while it waited costs nothing
        if (refusal := self._account.admit(request.model, prices.knows(self._vendor, request.model))) is not None:
            raise vendors.final_refusal(self._vendor, 429, refusal)
        bill = _Bill(self._account, Meter(prices, self._vendor, request), request.model, billable)
        response = None
        try:
            async with self._upstream.post(url, headers, request.body) as response:
                if response.status >= 300:
                    bill.waive()
                    await self._relay_error(caller, response, mask)
                elif "text/event-stream" in response.header(b"content-type"):
                    await self._relay_events(caller, response, mask, bill)
                else:
                    await self._relay_whole(caller, response, mask, bill)
        except UpstreamFailed as error:
            if response is None:
                bill.waive()
            message = mask.text(str(error))[:MAX_MESSAGE_CHARS]
            if not bill.meter.finished:
                self._account.warn("model_unreachable", message)
            raise Refusal(502, message) from None
        finally:
            bill.charge()

    async def _relay_events(self, caller: Caller, response: Response, mask: Mask, bill: _Bill) -> None:
        """Passes on whole lines. No agent can act on less, and no key spans two."""
        await caller.start_reply(200, _reply_headers(response, mask, b"text/event-stream"), hold=response.has_begun)
        unfinished = bytearray()
        async for data in response.body():
            if end := data.rfind(b"\n") + 1:
                lines = bytes(unfinished) + data[:end]
                unfinished.clear()
                # The last event may end the reply. The text before it need not wait for the pricing.
                earlier, blank, last = lines[:-1].rpartition(b"\n\n")
                for part in (earlier + blank, last + b"\n") if earlier and may_end_reply(last) else (lines,):
                    await self._relay_lines(caller, part, mask, bill)
            unfinished += data[end:]
            _check_reply_size(len(unfinished) + bill.meter.pending_bytes)
        bill.meter.read_lines(bytes(unfinished) + b"\n\n")
        bill.charge()
        await caller.send(_mask_output(mask, bytes(unfinished)))
        await caller.end_reply()

    async def _relay_lines(self, caller: Caller, lines: bytes, mask: Mask, bill: _Bill) -> None:
        if not bill.meter.pending_bytes and not may_end_reply(lines):  # these lines need not wait for the meter
            try:
                await caller.send(_mask_output(mask, lines))
                await anyio.lowlevel.checkpoint()  # lets the link write them out before the metering and the pricing
            finally:
                self._meter_lines(lines, bill)
            return
        self._meter_lines(lines, bill)
        # Codex gives up if a stream reports an overload, but tries again if it breaks. Claude tries again.
        if (error := bill.meter.error) and error.is_overload and self._vendor == "openai":
            message = f"the model API is overloaded: {_one_line(error.message, mask)}"
            self._account.warn("rate_limited", message)
            raise Refusal(503, message)
        await caller.send(_mask_output(mask, lines))

    def _meter_lines(self, lines: bytes, bill: _Bill) -> None:
        if bill.meter.read_lines(lines):
            self._account.progress()
        if bill.meter.finished:
            bill.charge()

    async def _relay_whole(self, caller: Caller, response: Response, mask: Mask, bill: _Bill) -> None:
        body = await self._read_whole(response)
        bill.meter.read_whole(body)
        bill.charge()
        await caller.reply(response.status, _reply_headers(response, mask), _mask_output(mask, body))

    async def _relay_error(self, caller: Caller, response: Response, mask: Mask) -> None:
        status, body = response.status, b""
        with suppress(Exception):  # the status says enough
            body = mask(await self._read_whole(response))
        error = ApiError.of(json_object(body).get("error"))
        message = f"the model API answered {status}: {_one_line(error.message or body.decode(errors='replace'), mask)}"
        if status in (401, 403):
            raise self._fail_turn("auth", f"{message}; check the key and the base URL")
        if status == 429 and (error.is_out_of_money or response.header(b"x-should-retry") == "false"):
            raise self._fail_turn("rate_limited", message)
        if status in (429, 529) or error.is_overload:  # both agents give up on an overload within seconds
            wait = asked_wait(response.header(b"retry-after"), response.header(b"retry-after-ms"))
            raise _RateLimited(message, None if wait is None else max(wait, _MIN_WAIT))
        if status == 407:  # the proxy's error page may quote our credentials
            raise UpstreamFailed(PROXY_REFUSED_US)
        if status < 400:
            raise UpstreamFailed(f"the model API answered {status}, and no redirect is followed; check the base URL")
        if self._vendor == "openai" and 400 < status < 500 and status not in _PASSING_STATUSES:
            raise vendors.final_refusal(self._vendor, status, message)  # codex would retry it for minutes
        await caller.reply(status, _reply_headers(response, mask), body)

    async def _read_whole(self, response: Response) -> bytes:
        body = bytearray()
        async for data in response.body():
            body += data
            _check_reply_size(len(body))
            if response.status < 300 and data.strip():
                self._account.progress()
        return bytes(body)

    def _fail_turn(self, reason: Reason, message: str) -> Refusal:
        self._account.fail_turn(reason, message)
        return vendors.final_refusal(self._vendor, 401 if reason == "auth" else 429, message)


def _one_line(text: str, mask: Mask) -> str:
    return " ".join(mask.text(text)[: MAX_MESSAGE_CHARS - 200].split()) or "no reason given"


def _check_reply_size(size: int) -> None:
    if size > MAX_REPLY_BYTES:
        raise UpstreamFailed(f"the model API sent more than {MAX_REPLY_BYTES // MIB} MiB in one piece")


def _mask_output(mask: Mask, data: bytes) -> bytes:
    return data if mask.is_plain_word else mask(data)


def _reply_headers(response: Response, mask: Mask, content_type: bytes = b"application/json") -> Headers:
    kept = vendors.reply_headers(response.fields)
    return [(b"content-type", content_type), *((name, mask(value)) for name, value in kept if mask(name) == name)]
