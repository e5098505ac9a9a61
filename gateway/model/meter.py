"""Finds the usage in a model's reply, and estimates what the reply leaves out. No I/O."""

from typing import Any

from pinfold.common.vendor_errors import ApiError
from pinfold.contract.prices import BYTES_PER_TOKEN, context_tokens
from pinfold.contract.settings import Vendor
from pinfold.contract.usage import Usage
from pinfold.gateway.model.events import CHAT_CHUNK, Event, as_object, json_object
from pinfold.gateway.model.prices import Prices
from pinfold.gateway.model.request import ModelRequest

TOKENS_PER_SECOND = 50  # for output that we do not see: hidden reasoning, or a reply that is not streamed
_MAX_OUTPUT_TOKENS = 128_000
_LEAST_RESERVED_OUTPUT = 8192  # some compatible servers ignore a limit
_REASONING = ("thinking", "redacted_thinking", "reasoning")


class Meter:
    """Reads one call's reply as it passes, and works out the tokens that it used. Times are from the call's start."""

    def __init__(self, prices: Prices, vendor: Vendor, request: ModelRequest) -> None:
        self._prices = prices
        self._vendor = vendor
        self._request = request
        self._reply: dict[str, Any] = {"service_tier": request.service_tier}
        self._usage: dict[str, Any] = {"speed": request.speed}
        self._usage_is_final = False
        self._context_tokens = context_tokens(vendor, request.model)
        self._input_guess = min(request.likely_input_tokens, self._context_tokens)
        self._output_limit = min(request.max_output_tokens or _MAX_OUTPUT_TOKENS, _MAX_OUTPUT_TOKENS)
        self._output_bytes = 0
        # A silent stream has no output yet: the server is still reading the prompt, or has the call in a queue.
        self._unseen_since = None if request.is_streamed else 0.0
        self._unseen_seconds = 0.0
        self.finished = False
        """The stream has said all that the agent needs."""
        self.error: ApiError | None = None
        """What the reply reported, if it failed under the status 200."""

    def opening_estimate(self) -> Usage:
        rate = self._prices.base_input_rate(self._vendor, self._request.model)
        cost = None if rate is None else round(rate * self._input_guess, 10)
        return Usage(input_tokens=self._input_guess, cost_usd=cost)

    def worst_case(self) -> Usage:
        """A token for each byte: text takes about four, and writing to the cache at most doubles its price."""
        most = 2 * self._context_tokens
        size = most if self._request.has_fetched_input else min(len(self._request.body), most)
        return self._guess(size, max(self._output_limit, _LEAST_RESERVED_OUTPUT))

    def read_whole(self, body: bytes) -> None:
        reply = json_object(body)
        self._unseen_since = None
        self._note(_as_response(reply) if self._request.is_chat else reply, final=True)
        if reply.get("error") and not reply.get("output"):
            self.error = ApiError.of(reply["error"])
        else:
            self._output_bytes = len(body)

    def read_event(self, event: Event, seconds: float) -> None:
        kind, data = event.kind, event.data
        if kind == "message_start":
            self._note(as_object(data.get("message")), final=False)
        elif kind == "message_delta":
            self._note(data, final=True)
        elif kind == CHAT_CHUNK:  # some servers put a running count in every chunk
            self.finished |= event.ends_choice
            self._note(_as_response(data), final=self.finished)
        elif "response" in data:
            self._note(as_object(data["response"]), final=event.is_last)
        self._output_bytes += event.output_bytes
        self._time_reasoning(event, seconds)
        if kind in ("error", "response.failed"):
            error = ApiError.of(as_object(data.get("response", data)).get("error") or data)
            self.error = error if error.kind or not self.error else self.error
        self.finished |= event.is_last

    def result(self, seconds: float) -> tuple[Usage, bool]:
        """The usage of a call that has lasted so long, and whether it is an estimate."""
        if self._usage_is_final and (usage := self._price(self._usage)):
            return usage, False
        if self.error and self.error.turned_away and not self._output_bytes and not self._usage.get("input_tokens"):
            return Usage(), False
        unseen = self._unseen_seconds + (0 if self._unseen_since is None else seconds - self._unseen_since)
        output = min(max(self._output_bytes // BYTES_PER_TOKEN, int(unseen) * TOKENS_PER_SECOND, 1), self._output_limit)
        # Anthropic states the input at the start of a stream. Some compatible servers put zeros there.
        stated = self._price({**self._usage, "output_tokens": output}) if "input_tokens" in self._usage else None
        return stated if stated and stated.input_tokens else self._guess(self._input_guess, output), True

    def _time_reasoning(self, event: Event, seconds: float) -> None:
        """The vendors show only a summary of reasoning. A server that sends `reasoning_text` shows it all."""
        begun = as_object(event.data.get("content_block") or event.data.get("item")).get("type")
        if event.kind == "response.reasoning_text.delta":
            self._unseen_since = None
        elif begun or event.is_last or event.kind == "content_block_stop":
            if self._unseen_since is not None:
                self._unseen_seconds += seconds - self._unseen_since
            self._unseen_since = seconds if begun in _REASONING and not event.ends_text else None

    def _guess(self, input_tokens: int, output_tokens: int) -> Usage:
        counts = {"input_tokens": input_tokens, "output_tokens": output_tokens}
        return self._price({**counts, "speed": self._request.speed}) or Usage(**counts, cost_usd=None)

    def _price(self, usage: dict[str, Any]) -> Usage | None:
        return self._prices.usage_of(self._vendor, self._request.model, {**self._reply, "usage": usage})

    def _note(self, reply: dict[str, Any], *, final: bool) -> None:
        self._reply |= {name: reply[name] for name in ("model", "service_tier") if isinstance(reply.get(name), str)}
        usage = as_object(reply.get("usage"))
        # Counts only grow, so a later null or zero must not erase an earlier figure.
        self._usage |= {
            name: value for name, value in usage.items() if value or (value == 0 and name not in self._usage)
        }
        self._usage_is_final |= final and usage.get("output_tokens") is not None


def _as_response(completion: dict[str, Any]) -> dict[str, Any]:
    """A chat completion, or a chunk of one, with its usage as the Responses API gives it."""
    usage = as_object(completion.get("usage"))
    given, output, total = (usage.get(f"{name}_tokens") for name in ("prompt", "completion", "total"))
    if type(given) is not int or type(output) is not int:
        return {**completion, "usage": None}
    if type(total) is int:  # Google and xAI bill reasoning as output, and count it only in the total
        output = max(output, total - given)
    counts = {"input_tokens": given, "output_tokens": output}
    return {**completion, "usage": {**counts, "input_tokens_details": usage.get("prompt_tokens_details")}}
