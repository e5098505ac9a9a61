"""A key goes to its upstream and nowhere else."""

import json

from pinfold.contract.layout import MODEL_PORT
from pinfold.testing import Reply
from support.rpc import of_type, refused

KEY = "sk-made-up-key-0123456789abcdef"  # the one that `model` takes
CALL = f"""
import http.client, sys
connection = http.client.HTTPConnection("127.0.0.1", {MODEL_PORT})
body = '{{"model": "claude-sonnet-4-6", "max_tokens": 9, "messages": [], "stream": %s}}' % sys.argv[1]
connection.request("POST", "/v1/messages", body, {{"content-type": "application/json"}})
reply = connection.getresponse()
print(reply.status, reply.getheaders(), reply.read())
"""


def call_model(session, stream="false"):
    return session.run(["python3", "-c", CALL, stream])


def test_an_echoed_key_is_masked_and_is_stored_nowhere(every_rpc, user_daemon, model):
    session = every_rpc.agent("claude-code", model)
    model.add(Reply(f"it is {KEY}", headers={"request-id": KEY}, times=2), Reply(status=401, message=f"bad {KEY}"))
    answers = [call_model(session, stream)["stdout"] for stream in ("false", "true", "false")]
    assert [answer.count("[masked]") for answer in answers] == [2, 2, 1]

    model.add(
        Reply(f"Yours is {KEY}", shell="env; cat /proc/*/environ"), Reply(status=400, message=f"no {KEY}", times=None)
    )
    turn = session.turn()
    assert turn["finishReason"] == "failed" and "no [masked]" in turn["error"]
    assert "pinfold-placeholder" in of_type(session.stored(), "tool.end")[0]["result"]
    assert {request.headers["x-api-key"] for request in model.requests} == {KEY}

    told = [answers, session.stored(), session.call("sessions.get"), every_rpc.call("sessions.list"), user_daemon.log]
    assert KEY not in json.dumps(told)
    session.sh("kill -STOP -1")  # or the agent's temporary files come and go while they are read
    files = list(user_daemon.state.glob("pinfold.db*"))
    assert {"pinfold.db", "pinfold.db-wal"} <= {path.name for path in files}
    files += [path for path in (user_daemon.state / "sessions" / session.id).rglob("*") if path.is_file()]
    assert [path for path in files if KEY.encode() in path.read_bytes()] == []


def test_a_refusal_does_not_quote_the_key(rpc, daemon):
    for params in (
        {"modelApi": {"apiKey": f"{KEY} and more"}},
        {"modelApi": {"apiKey": [KEY]}},
        {"modelApi": {"apikey": KEY}},
        {"modelApi": KEY},
        {"modelApi": {"baseUrl": f"http://user:{KEY}@127.0.0.1:1"}},
        {"modelApi": {"baseUrl": f"http://127.0.0.1:{KEY}"}},
        {"modelApi": {"baseUrl": "http://127.0.0.1:1", "apiKey": KEY}, "sandbox": {"env": {"TOKEN": KEY}}},
    ):
        with refused("invalid_params"):
            try:
                rpc.create("claude-code", **params)
            except Exception as error:
                assert KEY not in str(error)
                raise
    assert KEY not in daemon.log


def test_a_session_spends_through_its_own_gateway_alone(every_rpc, model):
    holder, keyless = every_rpc.agent("claude-code", model), every_rpc.create()
    other = every_rpc.create("claude-code", modelApi={"baseUrl": model.base_url("claude-code"), "apiKey": "sk-other-1"})
    assert call_model(holder)["stdout"].startswith("200")
    assert "ConnectionRefusedError" in call_model(keyless)["stderr"]
    assert call_model(other)["stdout"].startswith("401")
    assert [request.headers["x-api-key"] for request in model.requests] == [KEY, "sk-other-1"]
    assert holder.call("sessions.stop")["usage"]["inputTokens"] == 100
