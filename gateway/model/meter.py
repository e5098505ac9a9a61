"""Finds the usage in a model's reply, and estimates what the reply leaves out. No I/O."""

import json
from typing import Any

from pinfold.common.vendor_errors import ApiError
from pinfold.contract.prices import BYTES_PER_TOKEN
from pinfold.contract.settings import Vendor
from pinfold.contract.usage import Usage
from pinfold.gateway.model.prices import Prices
from pinfold.gateway.model.request import ModelRequest

TOKENS_PER_SECOND = 50  # for output that we do not see: hidden reasoning, or a reply that was never read
_MAX_INPUT_TOKENS = 1_000_000
_MAX_OUTPUT_TOKENS = 128_000

_LAST_EVENTS = ("message_stop", "error", "response.completed", "response.incomplete", "response.failed")


def may_end_reply(event: bytes) -> bool:
    return any(kind.encode() in event for kind in _LAST_EVENTS)


def json_object(data: bytes) -> dict[str, Any]:
    try:
        return as_object(json.loads(data.decode("utf-8-sig", errors="replace")))
    except (ValueError, RecursionError):
        return {}


def as_object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


class Meter:
    """Reads one call's reply as it passes, and works out the tokens that it used."""

    def __init__(self, prices: Prices, vendor: Vendor, request: ModelRequest) -> None:
        self._prices = prices
        self._vendor = vendor
        self._request = request
        self._reply: dict[str, Any] = {"service_tier": request.service_tier}
        self._usage: dict[str, Any] = {"speed": request.speed}
        self._usage_is_final = False
        self._input_guess = min(len(request.body) // BYTES_PER_TOKEN, _MAX_INPUT_TOKENS)
        self._output_bytes = 0
        self._event_data = bytearray()
        self.finished = False
        """The stream's last event was seen."""
        self.error: ApiError | None = None
        """What the last event reported, if the stream failed."""

    def opening_estimate(self) -> Usage:
        rate = self._prices.base_input_rate(self._vendor, self._request.model)
        cost = None if rate is None else round(rate * self._input_guess, 10)
        return Usage(input_tokens=self._input_guess, cost_usd=cost)

    def read_whole(self, body: bytes) -> None:
        self._output_bytes = len(body)
        self._note(json_object(body), final=True)

    def read_lines(self, lines: bytes) -> bool:
        """Takes whole lines of an event stream. True if they end an event that is more than a ping."""
        progressed = False
        for line in lines.removeprefix(b"\xef\xbb\xbf").splitlines():
            if line.startswith(b"data:"):
                self._event_data += line[5:]
            elif not line and self._event_data:
                progressed |= self._read_event(json_object(bytes(self._event_data)))
                self._event_data.clear()
        return progressed

    @property
    def pending_bytes(self) -> int:
        return len(self._event_data)

    def result(self, seconds: float) -> tuple[Usage, bool]:
        """The usage of a call that has lasted so long, and whether it is an estimate."""
        if self._usage_is_final and (usage := self._price(self._usage)):
            return usage, False
        if self.error and self.error.turned_away and not self._output_bytes and not self._usage.get("input_tokens"):
            return Usage(), False
        limit = min(self._request.max_output_tokens or _MAX_OUTPUT_TOKENS, _MAX_OUTPUT_TOKENS)
        unseen = min(int(seconds) * TOKENS_PER_SECOND, limit)
        output = max(self._output_bytes // BYTES_PER_TOKEN, unseen, 1)
        # Anthropic states the input at the start of a stream. Some compatible servers put zeros there.
        stated = self._price({**self._usage, "output_tokens": output}) if "input_tokens" in self._usage else None
        if stated and stated.input_tokens:
            return stated, True
        guess = self._input_guess
        usage = self._price({"input_tokens": guess, "output_tokens": output, "speed": self._request.speed})
        return usage or Usage(input_tokens=guess, output_tokens=output, cost_usd=None), True

    def _price(self, usage: dict[str, Any]) -> Usage | None:
        return self._prices.usage_of(self._vendor, self._request.model, {**self._reply, "usage": usage})

    def _read_event(self, event: dict[str, Any]) -> bool:
        kind = event.get("type")
        if kind == "message_start":
            self._note(as_object(event.get("message")), final=False)
        elif kind == "message_delta":
            self._note(event, final=True)
        elif "response" in event:
            self._note(as_object(event["response"]), final=kind in _LAST_EVENTS)
        elif isinstance(delta := event.get("delta"), str):
            self._output_bytes += len(delta.encode(errors="replace"))
        else:
            for name in ("text", "thinking", "partial_json"):
                self._output_bytes += len(str(as_object(delta).get(name, "")).encode(errors="replace"))
        if kind in ("error", "response.failed"):
            self.error = ApiError.of(as_object(event.get("response", event)).get("error") or event)
        self.finished |= kind in _LAST_EVENTS
        return kind not in ("ping", "keepalive")

    def _note(self, reply: dict[str, Any], *, final: bool) -> None:
        self._reply |= {name: reply[name] for name in ("model", "service_tier") if isinstance(reply.get(name), str)}
        usage = as_object(reply.get("usage"))
        # Counts only grow, so a later null or zero must not erase an earlier figure.
        self._usage |= {
            name: value for name, value in usage.items() if value or (value == 0 and name not in self._usage)
        }
        self._usage_is_final |= final and usage.get("output_tokens") is not None
