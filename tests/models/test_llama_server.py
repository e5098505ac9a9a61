"""The agents and the runtime's models against a real model server. `make test-models` fetches it, and runs this."""

import time
from functools import partial

import pytest

from pinfold.providers.registry import VENDOR_OF_KIND
from pinfold.runtime import AnthropicLLM, LLMError, Message, OpenAILLM, ToolCall, tool
from support import llama
from support.grammar import check_grammar
from support.rpc import of_type

pytestmark = pytest.mark.timeout(900)

QUESTION = "What is the capital of France?"
MOST_OUTPUT = 24
PRICES = "[prices.smol]\ninput = 1000\noutput = 2000\ncached_input = 0\n"
ADAPTERS = {
    "messages": (AnthropicLLM, "anthropic"),
    "responses": (partial(OpenAILLM, api="responses"), "openai"),
    "chat": (partial(OpenAILLM, api="chat"), "openai"),
}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    with llama.serving("whole", tmp_path_factory.mktemp("llama") / "log", "--ctx-size", "1024") as server:
        yield server


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    """The whole model would take minutes over an agent's prompt. One layer cannot answer, so a grammar does."""
    options = (
        "--ctx-size",
        "32768",
        "--flash-attn",
        "off",
        "--predict",
        str(MOST_OUTPUT),
        "--grammar",
        'root ::= "Paris."',
    )
    with llama.serving("one-layer", tmp_path_factory.mktemp("llama") / "log", *options) as server:
        yield server


@pytest.fixture
def start(make_daemon, real_kind):
    rpc = make_daemon(PRICES).start().rpc()

    def create(server, key=llama.KEY, **params):
        api = {"baseUrl": server.base_url(VENDOR_OF_KIND[real_kind]), "apiKey": key}
        return rpc.create(real_kind, model="smol", modelApi=api, budget={"usd": 1000}, **params)

    return create


def finished_turn(session, text):
    """Polls, since the server may be silent over a prompt for longer than a subscription waits."""
    count = len(of_type(session.stored(), "turn.completed"))
    session.post(text)
    while len(turns := of_type(session.stored(), "turn.completed")) == count:
        time.sleep(0.2)
    return turns[-1]


def test_an_agents_turns_are_counted_as_the_server_counts_them(start, quick):
    session = start(quick)
    for question in QUESTION, "And once more?":
        before, turn = quick.counts(), finished_turn(session, question)
        assert (turn["finishReason"], turn["response"]) == ("completed", "Paris."), turn
        usage = turn["usage"]
        read, written = quick.counted_since(before)
        assert (usage["inputTokens"] - usage["cachedInputTokens"], usage["outputTokens"]) == (read, written)
        assert usage["costUsd"] == pytest.approx((read + 2 * written) / 1000)
    assert usage["cachedInputTokens"] > 1000, "the second turn is read from the cache"
    session.call("sessions.stop")
    check_grammar(events := session.events())
    assert not any(call["estimated"] for call in of_type(events, "llm.end"))


def test_a_call_that_the_server_refuses_is_free_and_says_why(start, whole):
    for key, reason, cause in ("sk-wrong-0123456789", "auth", "Invalid API Key"), (llama.KEY, "failed", "context"):
        ended = start(whole, key, prompt=QUESTION).events()[-1]
        assert (ended["reason"], ended["usage"]["costUsd"]) == (reason, 0) and cause in ended["error"], ended


@pytest.fixture(params=ADAPTERS)
def connect(request, whole):
    adapter, vendor = ADAPTERS[request.param]
    return partial(adapter, "smol", base_url=whole.base_url(vendor), api_key=llama.KEY, max_tokens=MOST_OUTPUT)


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
async def test_a_model_answers_after_a_history_and_is_counted_as_the_server_counts(connect, whole, streamed):
    @tool
    def add(a: int, b: int) -> int:
        """Adds two numbers."""
        return a + b

    history = [
        Message("user", "What is 2 + 3?"),
        Message("assistant", "", tool_calls=(ToolCall("call_1", "add", {"a": 2, "b": 3}),)),
        Message("tool", "5", tool_call_id="call_1"),
        Message("assistant", "It is 5."),
        Message("user", QUESTION),
    ]
    before, pieces = whole.counts(), []
    reply = await connect().invoke(
        history, tools=[add], system="Be brief.", on_delta=pieces.append if streamed else None
    )
    assert "Paris" in reply.text and "".join(pieces) == (reply.text if streamed else "")
    usage = reply.usage
    assert (usage.input_tokens - usage.cached_input_tokens, usage.output_tokens) == whole.counted_since(before)


async def test_a_models_refusals_have_their_status(connect):
    for llm, text, status in (connect(api_key="sk-wrong-0123456789"), QUESTION, 401), (connect(), QUESTION * 500, 400):
        with pytest.raises(LLMError) as caught:
            await llm.invoke([Message("user", text)])
        assert caught.value.status == status
