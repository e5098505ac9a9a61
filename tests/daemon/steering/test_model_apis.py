"""Which credential, headers and model names a session gets, from the request and from the daemon."""

import json

import pytest

from pinfold.contract.errors import InvalidParams, ProviderUnavailable
from pinfold.contract.settings import ModelApi
from pinfold.daemon.admission.model_api import choose_model, resolve_model_api
from pinfold.daemon.config.file import load_config
from pinfold.testing import Reply
from support.repos import write_files
from support.rpc import of_type, refused

GATEWAY = "https://gateway.test"
TOKEN = "made-up-subscription-token"
KEY = "sk-made-up-key-0123456789abcdef"


@pytest.fixture
def configured(tmp_path):
    def load(**settings):
        (path := tmp_path / "config.json").write_text(json.dumps({"model_apis": {"anthropic": settings}}))
        return load_config(path, required=True)

    return load


def resolved(config, **offered):
    return resolve_model_api(config, "claude-code", ModelApi(**offered))


def delegate(model):
    return Reply(calls=[("Agent", {"description": "Help", "prompt": "Help.", "model": model})])


def test_a_subscription_goes_to_no_address_from_another_source(configured, monkeypatch, tmp_path):
    write_files(tmp_path, {"anthropic-oauth-token": TOKEN})
    for name, value in ("CLAUDE_CODE_OAUTH_TOKEN", TOKEN), ("CREDENTIALS_DIRECTORY", str(tmp_path)):
        with monkeypatch.context() as patch:
            patch.setenv(name, value)
            assert resolved(configured()).oauth_token == TOKEN
            with pytest.raises(ProviderUnavailable, match="needs a key"):
                resolved(configured(base_url=GATEWAY))
    config = configured(base_url=GATEWAY, api_key=KEY)
    with pytest.raises(ProviderUnavailable, match="unset CLAUDE_CODE_OAUTH_TOKEN"):
        resolved(config, oauth_token=TOKEN)
    assert resolved(config, oauth_token=TOKEN, base_url=GATEWAY).secret == TOKEN
    assert resolved(config, oauth_token=TOKEN, base_url="https://api.anthropic.com").base_url != GATEWAY


def test_the_daemons_headers_and_key_stay_with_its_address(configured):
    config = configured(base_url=f"{GATEWAY}?code=abc", api_key=KEY, headers={"X-Pass": "p"}, models={"opus": "big"})
    at_home = resolved(config, api_key="other", base_url=GATEWAY)
    assert (at_home.base_url, at_home.headers, at_home.models) == (
        f"{GATEWAY}?code=abc",
        {"x-pass": "p"},
        {"opus": "big"},
    )
    assert resolved(config, api_key="other", headers={}).headers == {}
    assert resolved(config, api_key="other", base_url="https://other.test").secrets() == ["other"]
    assert resolved(config, headers={"x-pass": "p"}, models={"haiku": "small"}).models == {
        "opus": "big",
        "haiku": "small",
    }
    with pytest.raises(ProviderUnavailable, match="the request adds x-forward-to"):
        resolved(config, headers={"X-Forward-To": "https://other.test"})


def test_the_configuration_shows_no_secret(configured, tmp_path):
    write_files(tmp_path, {"token": "made-up-1\n"})
    config = configured(
        base_url=f"{GATEWAY}?api-version=1&k=made-up-2", auth_token_file="token", headers={"a": "made-up-3"}
    )
    assert config.model_api("anthropic").auth_token == "made-up-1" and config.key_files() == [tmp_path / "token"]
    assert f"{GATEWAY}?api-version=1" in str(config.shown()) and "made-up" not in str(config.shown()) + repr(config)


@pytest.mark.parametrize(
    "lines", ["Host: made-up", "content-length: 1", "a made-up name: 1", "a: made-up\x00", "a: made-üp"]
)
def test_a_bad_header_is_refused_and_not_quoted(lines):
    with pytest.raises(InvalidParams, match=r"^ANTHROPIC_CUSTOM_HEADERS .*header") as caught:
        ModelApi.from_environment("anthropic", {"ANTHROPIC_CUSTOM_HEADERS": lines})
    assert "made-" not in str(caught.value)


@pytest.mark.parametrize(
    ("asked", "names", "chosen"),
    [
        (None, {}, None),
        (None, {"opus": "big"}, "big"),
        (None, {"default": "sonnet", "sonnet": "middle", "opus": "big"}, "middle"),
        ("haiku", {"default": "usual"}, "haiku"),
        ("default", {}, "default"),
    ],
)
def test_the_model_of_a_session(asked, names, chosen):
    assert choose_model(asked, names) == chosen


def test_deployments_headers_and_a_query_reach_the_api_and_are_not_stored(make_daemon, model):
    daemon = make_daemon().start()
    api = {"baseUrl": f"{model.base_url('anthropic')}?api-version=1&code=query-secret", "authToken": KEY}
    api |= {"headers": {"x-pass": "header-secret"}, "models": {"opus": "team-opus", "haiku": "team-haiku"}}
    model.add(delegate("haiku"), "Helped.", delegate("sonnet"))
    session = daemon.rpc().create(
        "claude-code", modelApi=api, sandbox={"env": {"ANTHROPIC_DEFAULT_SONNET_MODEL": "own"}}
    )
    assert session.turn()["finishReason"] == "completed"
    assert [request.body["model"] for request in model.requests] == [
        "team-opus",
        "team-haiku",
        "team-opus",
        "own",
        "team-opus",
    ]
    daemon.kill()
    daemon.start()
    with refused("invalid_params", "subscription"):
        session.call("sessions.setModelApi", modelApi={"oauthToken": TOKEN})
    session.call("sessions.setModelApi", modelApi=api)
    assert session.turn()["finishReason"] == "completed"
    sent = {(request.path, request.headers["x-pass"]) for request in model.requests}
    assert sent == {("/v1/messages?api-version=1&code=query-secret&beta=true", "header-secret")}
    stored = b"".join(path.read_bytes() for path in daemon.state.glob("pinfold.db*")) + daemon.log.encode()
    assert b"api-version=1" in stored and b"query-secret" not in stored and b"header-secret" not in stored


def test_claude_carries_on_after_a_subagent_is_refused(rpc, model):
    model.add(delegate("haiku"), Reply(status=403, message="not for this key"), delegate("sonnet"), "Did it myself.")
    api = {"baseUrl": model.base_url("anthropic"), "apiKey": KEY, "models": {"sonnet": "has-no-price"}}
    session = rpc.create("claude-code", modelApi=api, budget={"usd": 20})
    turn = session.turn()
    assert (turn["finishReason"], turn["response"], len(model.requests)) == ("completed", "Did it myself.", 4)
    assert "not for this key" in json.dumps(model.requests[2].body)
    assert [error["errorType"] for error in of_type(session.stored(), "error")] == ["call_refused"] * 2
