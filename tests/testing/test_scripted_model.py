import json
import threading

import httpx
import pytest

from pinfold.testing import Reply, ScriptedModel

ROUTES = {"claude-code": "/v1/messages?beta=true", "codex": "/responses"}
both_kinds = pytest.mark.parametrize("kind", ROUTES)


@pytest.fixture(scope="module")
def http():
    with httpx.Client(trust_env=False) as client:
        yield client


def url(model, kind):
    return model.base_url(kind) + ROUTES[kind]


def ask(http, model, kind, **body):
    return http.post(url(model, kind), json={"model": "m", **body})


def text_of(response):
    body = response.json()
    return body.get("output", [body])[0]["content"][0]["text"]


def events(lines):
    return (json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: "))


def deltas(lines):
    for event in events(lines):
        if event["type"] == "response.output_text.delta":
            yield event["delta"]
        elif event["type"] == "content_block_delta" and "text" in event["delta"]:
            yield event["delta"]["text"]


@both_kinds
def test_replies_come_in_order_then_ok(http, kind):
    with ScriptedModel(["one", Reply("two", times=2)]) as model:
        model.add("three")
        assert [text_of(ask(http, model, kind)) for _ in range(5)] == ["one", "two", "two", "three", "ok"]
    assert [request.body for request in model.requests] == [{"model": "m"}] * 5
    assert model.requests[0].path.endswith(ROUTES[kind])


@both_kinds
def test_when_picks_a_reply_by_the_text_of_the_request(http, kind):
    with ScriptedModel([Reply("special", when='"naïve"\n', times=None), "plain"]) as model:
        assert text_of(ask(http, model, kind)) == "plain"
        assert [text_of(ask(http, model, kind, input='a "naïve"\nb')) for _ in range(2)] == ["special"] * 2


@both_kinds
def test_deltas_add_up_to_the_text(http, kind):
    text = " two  words\n\u2028é"
    with ScriptedModel([Reply(text, reasoning="hm")]) as model:
        assert "".join(deltas(ask(http, model, kind, stream=True).text.split("\n"))) == text


def test_usage_follows_each_vendors_way_of_counting_cached_tokens(http):
    with ScriptedModel([Reply("x", input_tokens=50, cached_input_tokens=30, output_tokens=7, times=2)]) as model:
        anthropic, openai = (ask(http, model, kind).json()["usage"] for kind in ROUTES)
    assert (anthropic["input_tokens"], anthropic["cache_read_input_tokens"], anthropic["output_tokens"]) == (20, 30, 7)
    assert (openai["input_tokens"], openai["input_tokens_details"]["cached_tokens"]) == (50, 30)


@both_kinds
def test_a_wrong_key_gets_401_and_uses_no_reply(http, kind):
    with ScriptedModel(["one"], api_key="right") as model:
        assert model.model_api(kind) == {"base_url": model.base_url(kind), "api_key": "right"}
        for headers in ({}, {"x-api-key": "wrong"}):
            assert http.post(url(model, kind), json={"model": "m"}, headers=headers).status_code == 401
        assert text_of(http.post(url(model, kind), json={"model": "m"}, headers={"x-api-key": "right"})) == "one"
        assert http.post(url(model, kind), json={"model": "m"}, headers={"authorization": "Bearer right"}).is_success


@both_kinds
def test_an_error_reply_has_its_status_headers_and_message(http, kind):
    with ScriptedModel([Reply(status=429, headers={"retry-after": "3"}, message="slow down")]) as model:
        response = ask(http, model, kind, stream=True)
    assert (response.status_code, response.headers["retry-after"]) == (429, "3")
    assert response.json()["error"]["message"] == "slow down"


@both_kinds
@pytest.mark.parametrize("stream", [True, False])
def test_a_cut_reply_breaks_the_connection(http, kind, stream):
    with ScriptedModel([Reply("a b", cut=True)]) as model, pytest.raises(httpx.RemoteProtocolError):
        ask(http, model, kind, stream=stream)


@both_kinds
def test_a_held_reply_goes_on_when_released(http, kind):
    hold = threading.Event()
    with (
        ScriptedModel([Reply("a b", hold=hold)]) as model,
        http.stream("POST", url(model, kind), json={"stream": True}) as response,
    ):
        stream = deltas(response.iter_lines())
        assert next(stream) == "a "
        hold.set()
        assert list(stream) == ["b"]


def test_closing_ends_a_held_reply(http):
    with ScriptedModel([Reply("a b", hold=threading.Event())]) as model:
        response = http.send(http.build_request("POST", url(model, "codex"), json={"stream": True}), stream=True)
        stream = deltas(response.iter_lines())
        assert next(stream) == "a "
    with pytest.raises(httpx.RemoteProtocolError):
        next(stream)


def test_tool_calls_take_the_form_that_the_request_offers(http):
    code_mode = [{"type": "additional_tools", "tools": [{"name": "functions", "tools": [{"name": "exec"}]}]}]
    with ScriptedModel([Reply(shell="ls", write=("a.txt", "x\n"), times=None)]) as model:
        claude = ask(http, model, "claude-code").json()["content"]
        direct = ask(http, model, "codex", tools=[{"name": "exec_command"}, {"name": "apply_patch"}]).json()["output"]
        scripted = ask(http, model, "codex", input=code_mode).json()["output"]
    assert [(call["name"], call["input"]) for call in claude] == [
        ("Bash", {"command": "ls"}),
        ("Write", {"file_path": "a.txt", "content": "x\n"}),
    ]
    assert json.loads(direct[0]["arguments"])["cmd"] == "ls"
    assert direct[1]["input"] == "*** Begin Patch\n*** Add File: a.txt\n+x\n*** End Patch"
    assert [call["name"] for call in scripted] == ["exec", "exec"]
    assert 'tools["exec_command"]({"cmd": "ls"' in scripted[0]["input"]


def test_other_requests_use_no_reply(http):
    with ScriptedModel(["one"]) as model:
        base = model.base_url("claude-code")
        chunked = iter([b'{"model"', b': "m"}'])
        assert http.post(f"{base}/v1/messages/count_tokens", content=chunked).json() == {"input_tokens": 100}
        assert http.get(f"{base}/v1/models").status_code == 404
        assert http.post(f"{base}/v1/messages", content=b"{").status_code == 400
        assert text_of(ask(http, model, "claude-code")) == "one"
