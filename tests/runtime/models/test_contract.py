"""One contract for the three vendors' models, over HTTP."""

import gc
import json
import socket
import sys
import threading
import time
import traceback
import warnings
from email.utils import formatdate
from functools import partial

import anyio
import pytest

from pinfold.contract.usage import Usage
from pinfold.runtime import AnthropicLLM, Budget, ConfigError, GeminiLLM, LLMError, Message, OpenAILLM, Tool, ToolCall
from pinfold.testing import Reply

# The class, a model, its key's variable, and its list price for a million tokens in, cached and out.
VENDORS = {
    "anthropic": (AnthropicLLM, "claude-sonnet-4-6", "ANTHROPIC_API_KEY", (3, 0.3, 15)),
    "openai": (OpenAILLM, "gpt-4.1", "OPENAI_API_KEY", (2, 0.5, 8)),
    "gemini": (GeminiLLM, "gemini-2.5-flash", "GEMINI_API_KEY", (0.3, 0.03, 2.5)),
}
HELLO = [Message("user", "Hello")]
ADD = Tool("add", "Add.", {"type": "object", "properties": {"a": {"type": "integer"}}})


@pytest.fixture(params=[*VENDORS, "openai-responses"])
def api(request):
    return request.param


@pytest.fixture
def vendor(api):
    return api.removesuffix("-responses")


@pytest.fixture
def make(api, vendor, model):
    cls = partial(OpenAILLM, api="responses") if api == "openai-responses" else VENDORS[vendor][0]

    def make(name=VENDORS[vendor][1], **settings):
        return cls(name, **model.model_api(vendor) | {"max_retries": 0} | settings)

    return make


async def test_a_reply_has_its_text_usage_and_cost(vendor, make, model, mode):
    seen = []
    model.add(Reply("Grüß dich 🌍", reasoning="Be kind.", input_tokens=1000, cached_input_tokens=400, output_tokens=50))
    llm = make(on_usage=seen.append)
    reply = await llm.invoke(HELLO, **mode)
    assert (reply.text, reply.reasoning, reply.tool_calls, reply.stop_reason) == ("Grüß dich 🌍", "Be kind.", (), "end")
    usage, (fresh, cached, output) = reply.usage, VENDORS[vendor][3]
    assert (usage.input_tokens, usage.cached_input_tokens, usage.output_tokens) == (1000, 400, 50)
    assert usage.cost_usd == pytest.approx((600 * fresh + 400 * cached + 50 * output) / 1e6)
    [event] = seen
    assert (event.tokens.input, event.tokens.output, event.stop_reason) == (1000, 50, "end")
    assert (event.model_id, event.provider_name, event.cost_usd) == (llm.model, llm.provider_name, usage.cost_usd)


async def test_an_unlisted_model_has_no_cost_until_it_is_given_a_price(make):
    assert (await make("homemade").invoke(HELLO)).usage.cost_usd is None
    priced = make("homemade", price={"input": 10, "output": 100})
    assert (await priced.invoke(HELLO)).usage.cost_usd == pytest.approx(0.003)
    other = await priced.invoke(HELLO, model="other")
    assert (other.model, other.usage.cost_usd) == ("other", None)


async def test_text_arrives_before_the_reply_is_over(make, model):
    hold, pieces = threading.Event(), []

    async def on_delta(text):
        pieces.append(text)
        hold.set()

    model.add(Reply("one two three", reasoning="Count.", hold=hold))
    await make().invoke(HELLO, on_delta=on_delta)
    assert pieces == ["one ", "two ", "three"]


async def test_on_delta_need_not_be_async(make):
    pieces = []
    await make().invoke(HELLO, on_delta=pieces.append)
    assert pieces == ["ok"]


async def test_tool_calls_come_in_order_with_ids_of_their_own(make, model, mode):
    model.add(Reply("Adding.", calls=[("add", {"a": 1, "snake_case": {"é": None}}), ("add", {})]))
    reply = await make().invoke(HELLO, tools=[ADD], **mode)
    assert (reply.text, reply.stop_reason) == ("Adding.", "tool_use")
    assert [(c.name, c.input) for c in reply.tool_calls] == [("add", {"a": 1, "snake_case": {"é": None}}), ("add", {})]
    assert len({call.id for call in reply.tool_calls}) == 2


@pytest.mark.parametrize("api", VENDORS)  # test_replies.py has the Responses API's
async def test_arguments_that_do_not_parse_stay_text_and_can_be_answered(vendor, make, model, mode):
    model.add(Reply(calls=[("add", '{"a": 1')]))
    [call] = (await make().invoke(HELLO, tools=[ADD], **mode)).tool_calls
    assert (call.name, call.input.removeprefix("Malformed function call: add(")) == ("add", '{"a": 1')
    history = [*HELLO, Message("assistant", tool_calls=[call]), Message("tool", "bad", tool_call_id=call.id)]
    await make().invoke(history, tools=[ADD], **mode)
    assert "INVALID_JSON" in json.dumps(model.requests[-1].body)


@pytest.mark.parametrize("stop", ["max_tokens", "refusal"])
async def test_a_reply_that_was_stopped_says_so_and_calls_nothing(make, model, mode, stop):
    model.add(Reply("I was", calls=[("add", {"a": 1})], stop=stop))
    reply = await make().invoke(HELLO, tools=[ADD], **mode)
    assert (reply.text, reply.stop_reason, reply.tool_calls) == ("I was", stop, ())


async def test_a_cut_reply_is_an_error_and_is_charged_an_estimate(make, model, mode):
    model.add(Reply("one two", cut=True))
    with Budget(1) as budget, pytest.raises(LLMError):
        await make().invoke([Message("user", "word" * 1000)], **mode)
    assert 1000 < budget.usage.input_tokens < 1100 and budget.usage.cost_usd > 0


async def test_a_cancelled_call_is_charged_an_estimate(make, model):
    async def cancel(text):
        scope.cancel()

    model.add(Reply("seventy two", hold=threading.Event()))
    with Budget(1) as budget, anyio.CancelScope() as scope:
        await make(price={"input": 0, "output": 1000}).invoke(HELLO, on_delta=cancel)
    assert scope.cancelled_caught and (budget.usage.output_tokens, budget.usage.cost_usd) == (2, 0.002)


async def test_a_call_that_is_refused_or_never_arrives_is_free(make, model, mode):
    model.add(Reply(status=429))
    with socket.socket() as deaf, Budget(1) as budget:
        deaf.bind(("127.0.0.1", 0))
        for llm in (make(), make(base_url=f"http://127.0.0.1:{deaf.getsockname()[1]}")):
            with pytest.raises(LLMError):
                await llm.invoke(HELLO, **mode)
    assert budget.usage == Usage()


async def test_an_error_has_its_status_and_no_key(make, model, mode):
    key = model.model_api("openai")["api_key"]
    model.add(Reply(status=400, message=f"no good: {key}"))
    with pytest.raises(LLMError, match=r"no good: \[key\]") as caught:
        await make().invoke(HELLO, **mode)
    assert (caught.value.status, caught.value.__context__) == (400, None)
    assert key not in "".join(traceback.format_exception(caught.value)) + repr(make())


async def test_a_busy_server_is_tried_again_after_the_wait_that_it_names(make, model, mode, waits):
    soon = formatdate(time.time() + 100, usegmt=True)
    model.add(Reply(status=503), Reply(status=500), Reply(status=529, headers={"retry-after-ms": "250"}))
    model.add(*(Reply(status=429, headers={"retry-after": value}) for value in ("7", soon, "nan")), "at last")
    assert (await make(max_retries=6).invoke(HELLO, **mode)).text == "at last"
    assert 0.375 <= waits[0] <= 0.5 and 0.75 <= waits[1] <= 1 and waits[2:4] == [0.25, 7]
    assert 8 < waits[4] <= 100 and 6 <= waits[5] <= 8


async def test_no_retry_is_made_in_vain(make, model, waits):
    cases = [
        (Reply(status=429, times=2), "429", 2),
        (Reply(status=400), "400", 1),
        (Reply(status=500, headers={"x-should-retry": "false"}), "500", 1),
        (Reply(status=429, headers={"retry-after": "86400"}), "asks for a wait of 86400 s", 1),
    ]
    for reply, problem, attempts in cases:
        model.add(reply)
        model.requests.clear()
        with pytest.raises(LLMError, match=problem) as caught:
            await make(max_retries=1).invoke(HELLO)
        assert (caught.value.status, len(model.requests)) == (reply.status, attempts)


async def test_a_cut_reply_is_tried_again_and_charged_unless_its_text_was_passed_on(make, model, streamed, waits):
    model.add(Reply("one two", cut=True), "whole", Reply("one two", cut=True))
    with Budget(1) as budget:
        reply = await make(max_retries=1).invoke(HELLO)
    assert reply.text == "whole" and budget.usage.input_tokens > reply.usage.input_tokens
    with pytest.raises(LLMError):
        await make(max_retries=1).invoke(HELLO, **streamed)
    assert len(model.requests) == 3


async def test_a_schema_that_the_vendor_refuses_goes_in_the_prompt(make, model):
    model.add(Reply(status=400, message="The compiled grammar is too large"), "{}")
    assert (await make().invoke(HELLO, output_schema=ADD.input_schema)).text == "{}"
    assert ["JSON alone" in json.dumps(request.body) for request in model.requests] == [False, True]
    model.add(Reply(status=400, message="Invalid schema for a tool", times=None))
    with pytest.raises(LLMError, match="for a tool"):
        await make().invoke(HELLO, output_schema=ADD.input_schema)
    assert len(model.requests) == 4


async def test_no_answer_is_an_error_with_no_status(make, model):
    model.add(Reply("late", hold=threading.Event()))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for llm in (make(timeout=0.2), make(base_url=f"http://127.0.0.1:{deaf.getsockname()[1]}")):
            with pytest.raises(LLMError, match=r"Timeout|Connect") as caught:
                await llm.invoke(HELLO)
            assert caught.value.status is None


async def test_what_on_delta_raises_is_not_blamed_on_the_vendor(make):
    async def on_delta(text):
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        await make().invoke(HELLO, on_delta=on_delta)


def test_a_model_serves_one_event_loop_after_another_and_leaves_nothing_open(make, model, caplog):
    llm = make()

    async def call_then_cancel():
        model.add("whole", Reply("one two", hold=threading.Event()))
        assert (await llm.invoke(HELLO)).text == "whole"
        with anyio.CancelScope() as scope:

            async def cancel(text):
                scope.cancel()

            await llm.invoke(HELLO, on_delta=cancel)
        assert scope.cancelled_caught

    gc.collect()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            anyio.run(call_then_cancel)
        gc.collect()
    assert ([str(warning.message) for warning in caught], caplog.messages) == ([], [])


@pytest.mark.parametrize("api", VENDORS)
async def test_the_environments_key_goes_only_to_the_environments_server(vendor, model, monkeypatch):
    cls, name, variable, _ = VENDORS[vendor]
    key = model.model_api(vendor)["api_key"]
    monkeypatch.setenv(variable, f"{key}\r\n")
    with pytest.raises(LLMError, match="pass api_key"):
        await cls(name, base_url=model.base_url(vendor)).invoke(HELLO)
    assert key not in str(model.requests)
    assert cls(name)._api_key == key  # not called: that would be with no loopback address


def test_a_missing_key_or_sdk_names_its_cure(vendor, make, monkeypatch):
    cls, name, variable, _ = VENDORS[vendor]
    for each in (variable, "GOOGLE_API_KEY"):
        monkeypatch.delenv(each, raising=False)
    with pytest.raises(ConfigError, match=f"set {variable}"):
        cls(name)
    monkeypatch.setitem(sys.modules, "google.genai" if vendor == "gemini" else vendor, None)
    with pytest.raises(ConfigError, match=rf"pip install '\.\[{vendor}\]'"):
        make()


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("model", " "),
        ("base_url", "localhost:8000"),
        ("base_url", "http://localhost:port"),
        ("max_tokens", 0),
        ("timeout", float("nan")),
        ("max_retries", -1),
        ("price", {"input": 1}),
        ("price", {"input": 1, "output": -1}),
        ("price", {"input": 1, "output": 1, "cached": 1}),
        ("extra_body", "{}"),
        ("on_usage", []),
        ("api", "completions"),
    ],
)
def test_a_wrong_setting_fails_at_construction(setting, value):
    with pytest.raises(ConfigError, match=f"^{setting} (is|must be)"):
        OpenAILLM(**{"model": "m", "api_key": "k", setting: value})


def test_a_key_that_no_header_can_hold_is_refused_unquoted():
    with pytest.raises(ConfigError, match="one line") as caught:
        AnthropicLLM("m", api_key="secret\nmore")
    assert "secret" not in str(caught.value)


async def test_wrong_messages_are_refused_before_any_call(make, model):
    for messages in ([], "Hello", [{"role": "user"}]):
        with pytest.raises(ConfigError):
            await make().invoke(messages)
    assert not model.requests


async def test_text_that_is_not_unicode_is_sent_as_escapes(make, model):
    await make().invoke([Message("user", "caf\udce9.txt")])
    assert r"caf\\udce9.txt" in json.dumps(model.requests[0].body)


async def test_a_history_from_another_model_is_accepted(vendor, make, model):
    foreign = {name: {"unreadable": 1} for name in VENDORS if name != vendor}
    called = Message("assistant", tool_calls=[ToolCall("c1", "add", {"a": 1})], vendor_data=foreign)
    await make().invoke([*HELLO, called, Message("tool", "1", tool_call_id="c1")], tools=[ADD])
    sent = json.dumps(model.requests[0].body)
    assert "unreadable" not in sent
    assert ("thoughtSignature" in sent) == (vendor == "gemini")
