"""What the vendors' adapters share: settings, retries, cost and errors."""

import importlib
import os
import ssl
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import urlsplit

import anyio

from pinfold.contract.usage import Usage
from pinfold.runtime.budget import charge, require_budget
from pinfold.runtime.checks import require_count, require_function, require_seconds
from pinfold.runtime.errors import ConfigError, LLMError, missing_extra
from pinfold.runtime.llm import LLMResponse, LLMUsageEvent, Message, OnDelta, StopReason, TokenCount
from pinfold.runtime.loop.calling import settled
from pinfold.runtime.models.exchange import Answer, Request
from pinfold.runtime.models.failure import Failure
from pinfold.runtime.models.price import Price, checked_rates, estimated_usage, priced_usage
from pinfold.runtime.models.traffic import Traffic
from pinfold.runtime.tools import Tool

if TYPE_CHECKING:
    import httpx2

_Reader = Callable[[str], Awaitable[None] | None]

_NO_KEY = "unused"  # the SDKs insist on a key
_SHORTEST_SECRET = 8  # masking a stand-in such as "x" would garble the message
_LONGEST_ERROR = 2000


class VendorLLM(ABC):
    """What all vendors' models share: the key, the retries and the charge for each attempt."""

    provider_name: ClassVar[str]
    """The vendor, as OpenTelemetry names it."""
    _sdk: ClassVar[str]
    _extra: ClassVar[str]
    _key_variables: ClassVar[tuple[str, ...]]
    _price_list: ClassVar[str]
    _stop_reasons: ClassVar[Mapping[str, StopReason]]

    def __init__(
        self,
        model: str,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        max_tokens: int | None = None,
        timeout: float = 600,
        max_retries: int = 2,
        price: Price | None = None,
        extra_body: Mapping[str, Any] | None = None,
        on_usage: Callable[[LLMUsageEvent], Awaitable[None] | None] | None = None,
    ) -> None:
        """The key in the environment is used only without `base_url`: it is not for any server that you name."""
        _require(isinstance(model, str) and model.strip(), "model is the name of a model", model)
        _require(base_url is None or _is_http_url(base_url), "base_url is an http:// or https:// address", base_url)
        if max_tokens is not None:
            require_count(max_tokens, "max_tokens")
        require_seconds(timeout, "timeout")
        require_count(max_retries, "max_retries", 0)
        _require(extra_body is None or isinstance(extra_body, Mapping), "extra_body is a mapping", extra_body)
        if on_usage is not None:
            require_function(on_usage, "on_usage")
        self.model = model
        self._api_key = self._find_key(api_key, base_url)
        # The SDKs would append their paths to a query, so it is added to each request instead.
        address, _, self._query = (base_url or "").partition("?")
        self._base_url = address or None
        self._max_tokens = max_tokens
        self._timeout = timeout
        self._max_retries = max_retries
        self._rates = None if price is None else checked_rates(price)
        self._extra_body = dict(extra_body or {})
        self._on_usage = on_usage
        try:
            importlib.import_module(self._sdk)
        except ImportError as error:
            raise missing_extra(type(self).__name__, self._extra) from error

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model!r})"

    async def invoke(
        self,
        messages: Sequence[Message],
        *,
        tools: Sequence[Tool] = (),
        system: str | None = None,
        model: str | None = None,
        temperature: float | None = None,
        output_schema: Any = None,
        on_delta: Callable[[str], Awaitable[None] | None] | None = None,
    ) -> LLMResponse:
        """Raises `LLMError` if the call fails or its reply is cut off, and `BudgetError` if a budget is spent."""
        _check_messages(messages)
        if hasattr(output_schema, "model_json_schema"):
            output_schema = output_schema.model_json_schema()
        model = model or self.model
        answer, usage = await self._answer(
            Request(model, messages, tools, system, temperature, output_schema), on_delta
        )
        stop_reason = self._stop_reason(model, answer)
        response = LLMResponse(
            answer.text,
            tool_calls=tuple(answer.tool_calls) if stop_reason == "tool_use" else (),  # a call cut short must not run
            stop_reason=stop_reason,
            usage=usage,
            model=answer.model or model,
            reasoning=answer.reasoning,
            vendor_data=answer.vendor_data,
        )
        if self._on_usage:
            event = LLMUsageEvent(
                tokens=TokenCount(input=usage.input_tokens, output=usage.output_tokens),
                model_id=response.model,
                stop_reason=stop_reason,
                provider_name=self.provider_name,
                cost_usd=usage.cost_usd,
            )
            await settled(self._on_usage(event))
        return response

    @abstractmethod
    async def _ask(self, request: Request, http: "httpx2.AsyncClient") -> Answer:
        """One attempt through the vendor's SDK, streamed if the request has `on_delta`."""

    async def _answer(self, request: Request, on_delta: _Reader | None) -> tuple[Answer, Usage]:
        """Every attempt is charged, also one that fails or is cancelled, or retries could spend without limit."""
        retries = 0
        while True:
            require_budget()
            traffic, outcome = Traffic(), None
            try:
                relay = None if on_delta is None else _relay(on_delta, traffic)
                outcome = await self._attempt(replace(request, on_delta=relay, on_begin=traffic.note_begun), traffic)
            finally:
                usage = await self._usage(request.model, outcome, traffic)
                charge(usage)
            if isinstance(outcome, Answer):
                return outcome, usage
            may_repeat = not traffic.received  # a repeat would give the caller its text twice
            if may_repeat and outcome.refuses_schema and request.output_schema is not None:
                request = request.with_schema_in_prompt()
            elif may_repeat and outcome.is_passing and retries < self._max_retries:
                await anyio.sleep(outcome.wait(retries))
                retries += 1
            else:
                raise self._error(request.model, outcome.problem, outcome.status)

    async def _attempt(self, request: Request, traffic: Traffic) -> Answer | Failure:
        try:
            async with _http_client(self._timeout, traffic, self._query) as http:
                return await self._ask(request, http)
        except _CallersError as error:
            callers: Exception = error.args[0]
        except Exception as error:
            return Failure.of(error, traffic.headers)
        raise callers

    async def _usage(self, model: str, outcome: Answer | Failure | None, traffic: Traffic) -> Usage:
        rates = self._rates if model == self.model else None
        with anyio.CancelScope(shield=True):
            if isinstance(outcome, Answer) and outcome.stop is not None:
                report = outcome.api_flavor, outcome.report
                return await anyio.to_thread.run_sync(priced_usage, self._price_list, *report, model, rates)
            is_turned_away = isinstance(outcome, Failure) and outcome.turns_away and not traffic.has_begun
            if traffic.sent and not is_turned_away:
                sizes = traffic.sent, traffic.received, self._max_tokens
                return await anyio.to_thread.run_sync(estimated_usage, self._price_list, *sizes, model, rates)
        return Usage()

    def _stop_reason(self, model: str, answer: Answer) -> StopReason:
        if answer.stop is None:
            raise self._error(model, "the reply was cut off before its end")
        if (reason := self._stop_reasons.get(answer.stop)) is None:
            raise self._error(model, f"the reply stopped for the reason {answer.stop!r}")
        if reason == "tool_use" and not answer.tool_calls:
            raise self._error(model, f"the reply stopped for the reason {answer.stop!r}, but has no tool call")
        # Gemini and some local servers say "stop" after a tool call.
        return "tool_use" if reason == "end" and answer.tool_calls else reason

    def _error(self, model: str, problem: str, status: int | None = None) -> LLMError:
        if len(self._api_key) >= _SHORTEST_SECRET:
            problem = problem.replace(self._api_key, "[key]")
        if status == 401 and self._api_key == _NO_KEY:
            problem = f"the server wants a key: pass api_key, as the environment's is not sent to a base_url. {problem}"
        message = f"the call to {model} failed: {problem[:_LONGEST_ERROR]}"
        return LLMError(message, status=status)

    def _find_key(self, given: str | None, base_url: str | None) -> str:
        if given is None and base_url is not None:
            return _NO_KEY
        key = given if given is not None else next(filter(None, map(os.environ.get, self._key_variables)), None)
        if key is None:
            raise ConfigError(f"{type(self).__name__} needs a key: pass api_key or set {self._key_variables[0]}")
        key = key.lstrip("\ufeff").strip() if isinstance(key, str) else ""
        if not (key and key.isascii() and key.isprintable()):
            raise ConfigError("the API key is empty or is not one line of ASCII text: copy it again")
        return key


class _CallersError(Exception):
    """Carries what `on_delta` raised past the code that blames the vendor."""


def _relay(on_delta: _Reader, traffic: Traffic) -> OnDelta:
    async def relay(text: str) -> None:
        traffic.received += len(text.encode(errors="replace"))
        try:
            if text:
                await settled(on_delta(text))
        except Exception as error:
            raise _CallersError(error) from None

    return relay


@asynccontextmanager
async def _http_client(timeout: float, traffic: Traffic, query: str) -> AsyncIterator["httpx2.AsyncClient"]:
    """A client for one attempt, so that a model belongs to no event loop and needs no closing."""
    import httpx2

    async def add_query(request: httpx2.Request) -> None:
        if query:
            request.url = request.url.copy_merge_params(query)

    http = httpx2.AsyncClient(verify=tls_context(), timeout=timeout, event_hooks=traffic.hooks)
    http.event_hooks["request"].append(add_query)
    try:
        yield http
    finally:
        with anyio.CancelScope(shield=True):
            await http.aclose()


@cache
def tls_context() -> ssl.SSLContext:
    import httpx2

    return httpx2.create_ssl_context()


def _require(holds: object, rule: str, value: object) -> None:
    if not holds:
        raise ConfigError(f"{rule}, not {value!r}")


def _is_http_url(url: object) -> bool:
    try:
        parts = urlsplit(url if isinstance(url, str) else "")
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _check_messages(messages: Sequence[Message]) -> None:
    if not messages or not all(isinstance(message, Message) for message in messages):
        raise ConfigError('messages is a list of one or more Message, such as [Message("user", "Hello")]')
