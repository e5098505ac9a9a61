"""Passes one reply of a model API on to the sandbox: metered, masked, and with its errors told apart."""

from contextlib import suppress

import anyio

from pinfold.common.vendor_errors import ApiError, asked_wait
from pinfold.contract.events import Reason
from pinfold.contract.limits import MIB
from pinfold.contract.settings import Vendor
from pinfold.gateway.http.dialing import PROXY_REFUSED_US
from pinfold.gateway.http.http1 import Headers
from pinfold.gateway.http.serving import Caller, Refusal
from pinfold.gateway.model import vendors
from pinfold.gateway.model.account import Account, Bill
from pinfold.gateway.model.events import Event, EventReader, json_object
from pinfold.gateway.model.masking import Masks
from pinfold.gateway.model.upstream import Response, UpstreamFailed

MAX_REPLY_BYTES = 32 * MIB  # of a reply that is not streamed, or of one event
MAX_MESSAGE_CHARS = 1000
_MAX_OPENING_EVENTS = 1000  # that are held back
_MIN_WAIT = 0.1


class Busy(Exception):
    """The vendor turned an attempt away, and another may succeed after a wait."""

    def __init__(self, message: str, retry_after: float | None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class GaveUp(Exception):
    """The vendor refused the call, and no wait cures that."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Relay:
    """One attempt's reply. Nothing reaches the agent while the vendor may still turn the call away."""

    def __init__(
        self, vendor: Vendor, account: Account, caller: Caller, response: Response, masks: Masks, bill: Bill
    ) -> None:
        self._vendor = vendor
        self._account = account
        self._caller = caller
        self._response = response
        self._masks = masks
        self._bill = bill
        self._stream_mask = masks.for_stream()
        self._unsent: list[Event] = []
        self._has_begun = False  # the model has taken the call on

    async def run(self) -> None:
        if self._response.status >= 300:
            self._bill.waive()
            await self._relay_error()
        elif "text/event-stream" in self._response.header(b"content-type"):
            await self._relay_events()
        else:
            await self._relay_whole()

    async def _relay_events(self) -> None:
        reader = EventReader()
        async for data in self._response.body():
            for event in reader.feed(data):
                await self._take(event)
            if self._has_begun:
                await self._send()
            _check_size(reader.pending_bytes + sum(len(event.raw) for event in self._unsent))
        for event in reader.finish():
            await self._take(event)
        self._bill.charge()
        if not self._bill.meter.finished:
            await self._report("the model API ended its stream before the reply was complete")
        self._unsent += self._stream_mask.flush()
        await self._send()
        await self._caller.end_reply()

    async def _take(self, event: Event) -> None:
        meter = self._bill.meter
        meter.read_event(event, self._bill.seconds)
        if not event.is_idle:
            self._account.progress()
        if event.is_last and self._has_begun and self._unsent:  # the text need not wait for the pricing
            await self._send()
            await anyio.lowlevel.checkpoint()
        if event.is_last and meter.error:
            await self._judge_inside(meter.error)
        # Azure ends a refused response as failed with no cause, and names the cause in the next event.
        awaits_cause = event.kind == "response.failed" and not (self._has_begun or (meter.error and meter.error.kind))
        if event.is_last and not awaits_cause:
            self._bill.charge()
        self._has_begun |= not (event.is_opening or awaits_cause) or len(self._unsent) >= _MAX_OPENING_EVENTS
        self._unsent += self._stream_mask.take(event)

    async def _send(self) -> None:
        events, self._unsent = self._unsent, []
        if not self._caller.answered:
            await self._caller.start_reply(200, self._headers(b"text/event-stream"), hold=True)
        mask = self._masks.error if self._bill.meter.error else self._masks.output
        await self._caller.send(mask(b"".join(event.encode() for event in events)))

    async def _relay_whole(self) -> None:
        body = await self._read_whole()
        self._bill.meter.read_whole(body)
        self._bill.charge()
        if error := self._bill.meter.error:
            await self._judge_inside(error)
        mask = self._masks.error if error else self._masks.output
        await self._caller.reply(self._response.status, self._headers(), mask(body))

    async def _relay_error(self) -> None:
        status, body = self._response.status, b""
        with suppress(Exception):  # the status says enough
            body = self._masks.error(await self._read_whole())
        reply = json_object(body)
        error = ApiError.of(reply.get("error") or reply, status)
        message = f"the model API answered {status}: {self._one_line(error.message or body.decode(errors='replace'))}"
        self._judge(error, message)
        if status == 407:  # the proxy's error page may quote our credentials
            raise UpstreamFailed(PROXY_REFUSED_US)
        if status < 400:
            raise UpstreamFailed(f"the model API answered {status}, and no redirect is followed; check the base URL")
        if self._vendor == "openai" and status != 400 and not error.is_passing:
            raise vendors.final_refusal(self._vendor, status, message)  # codex would retry it for minutes
        await self._report(message)
        await self._caller.reply(status, self._headers(), body)

    async def _judge_inside(self, error: ApiError) -> None:
        """For an error under the status 200. Once the model has begun, only the agent can try again."""
        message = f"the model API reported {error.status}: {self._one_line(error.message)}"
        if error.kind != "busy" or not self._has_begun:
            self._judge(error, message)
        elif self._vendor == "openai":  # codex soon gives up on such an event, but tries on if the stream breaks
            self._account.warn("rate_limited", message)
            raise Refusal(503, message)
        await self._report(message)

    async def _report(self, failure: str) -> None:
        """Comes before the agent learns of it, since some agents end their turn as if nothing were wrong."""
        if self._bill.is_billable:
            self._account.call_failed(failure)
            await self._account.stored()

    def _judge(self, error: ApiError, message: str) -> None:
        """Raises for what the gateway deals with itself, since both agents give up too soon or too late."""
        header = self._response.header
        if error.kind == "auth":
            raise GaveUp("auth", f"{message}; check the key and the base URL")
        is_final = self._response.status == 429 and header(b"x-should-retry") == "false"
        if error.kind in ("out_of_money", "over_limit") or is_final:
            raise GaveUp("rate_limited", message)
        if error.kind == "busy":
            wait = asked_wait(header(b"retry-after"), header(b"retry-after-ms"))
            wait = error.named_wait if wait is None else wait
            raise Busy(message, None if wait is None else max(wait, _MIN_WAIT))

    async def _read_whole(self) -> bytes:
        body = bytearray()
        async for data in self._response.body():
            body += data
            _check_size(len(body))
            if self._response.status < 300 and data.strip():
                self._account.progress()
        return bytes(body)

    def _one_line(self, text: str) -> str:
        return " ".join(self._masks.message(text)[: MAX_MESSAGE_CHARS - 200].split()) or "no reason given"

    def _headers(self, content_type: bytes = b"application/json") -> Headers:
        kept, mask = vendors.reply_headers(self._response.fields), self._masks.error
        return [(b"content-type", content_type), *((name, mask(value)) for name, value in kept if mask(name) == name)]


def _check_size(size: int) -> None:
    if size > MAX_REPLY_BYTES:
        raise UpstreamFailed(f"the model API sent more than {MAX_REPLY_BYTES // MIB} MiB in one piece")
