import json
import os
import tomllib

import pytest

from pinfold.contract.errors import InvalidParams
from pinfold.daemon.config.file import load_config
from support import forking
from support.rpc import eventually, refused

CLEAN = "[sandbox]\nmemory_mb = 2048\ndisk_mb = 512\n[budget]\ntimeout = 600\n"
AS_TYPED = '# Grüße\n[sandbox]\nmemory_mb = "2G"\ndisk_mb = "512m"\n\n[budget]\ntimeout = "10m"'


def pinfold(daemon, *args):
    return forking.run([*forking.PINFOLD, *args], daemon.env, text=True)


def load(folder, content):
    (folder / "config.toml").write_bytes(content.encode() if isinstance(content, str) else content)
    return load_config(folder / "config.toml", required=True)


def save_by_rename(path, text):
    path.with_suffix(".new").write_text(text)
    os.replace(path.with_suffix(".new"), path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, encoding, newline):
    assert load(tmp_path, AS_TYPED.replace("\n", newline).encode(encoding)) == load(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "phrases"),
    [
        ("max_session = 3", ["line 1", "'max_sessions'"]),
        ('# a\r\n[sandbox]\r\nallow_hosts = [\r\n"a.org",\r\n]\r\nmemoryMb = 64', ["line 6", "'memory_mb'"]),
        ("\n[sandbx]\ncpus = 1", ["line 2", "'sandbox'"]),
        ('[budget]\ntimeout = "soon"', ["line 2", "10m"]),
        ("[sandbox]\nmemory_mb = 512m", ["line 2", "quotes"]),
        ('[[policy.rules]]\naction = "ask"\ntool = "a"\n[[policy.rules]]\naction = "nope"', ["line 5", "'deny'"]),
        ('[sandbox]\nallow_hosts = ["@pyton"]\n[host_lists]\npython = []', ["line 2", "'python'"]),
        ('[model_apis.openai]\n\napi_key_file = "absent"', ["line 3", "cannot be read"]),
        ('[model_apis.antropic]\napi_key = "k"', ["line 1", "'anthropic'"]),
        (b"\n# caf\xe9\n", ["line 2", "UTF-8"]),
    ],
)
def test_a_fault_is_reported_with_its_line_and_cure(tmp_path, content, phrases):
    with pytest.raises(InvalidParams) as caught:
        load(tmp_path, content)
    assert [phrase for phrase in phrases if phrase not in str(caught.value)] == [], str(caught.value)


def test_a_daemon_does_not_start_on_a_bad_file(make_daemon):
    daemon = make_daemon("max_session = 3")
    for command in (["daemon"], ["config", "show"], ["run", "hello", "--agent", "mock", "-C", daemon.env["HOME"]]):
        done = pinfold(daemon, *command)
        assert done.returncode == 2 and "'max_sessions'" in done.stderr, done


def test_show_prints_what_is_in_force_and_no_secret(make_daemon):
    text = '[sandbox.env]\nTOKEN = "s3cret"\n[model_apis.anthropic]\napi_key = "s3cret"\n[ceilings]\npids = 100\n'
    daemon = make_daemon(text + '[prices."a.b"]\ninput = 1\noutput = 2\n', env={"OPENAI_API_KEY": "s3cret"})
    offline = pinfold(daemon, "config", "show").stdout
    assert not daemon.socket.exists()
    assert pinfold(daemon.start(), "config", "show").stdout == offline
    assert "s3cret" not in offline
    shown = tomllib.loads(offline)
    assert (shown["sandbox"]["pids"], shown["sandbox"]["memory_mb"], shown["prices"]["a.b"]["output"]) == (100, 4096, 2)
    assert shown["model_apis"]["openai"] == {"api_key": "(hidden)"}
    assert json.loads(pinfold(daemon, "config", "show", "--json").stdout)["settings"]["sandbox"] == shown["sandbox"]


def test_edits_are_taken_and_a_bad_one_leaves_the_old_settings(make_daemon):
    daemon = make_daemon("max_sessions = 1").start()
    rpc = daemon.rpc()
    rpc.create()
    waiting = rpc.create()
    assert waiting.answer["state"] == "queued"

    save_by_rename(daemon.config_file, 'max_sessions = 5\n[sandbox.env]\nWORD = "renamed"')
    waiting.sh("true")
    daemon.config_file.write_text('max_sessions = 5\n[sandbox]\nenvs = {WORD = "bad"}')
    assert "line 3" in eventually(lambda: rpc.call("daemon.config")["error"])
    assert "line 3" in daemon.log
    assert pinfold(daemon, "config", "show").returncode == 2
    assert rpc.create().sh("echo $WORD") == "renamed\n"

    save_by_rename(daemon.config_file, '[sandbox.env]\nWORD = "mended"')
    eventually(lambda: rpc.call("daemon.config")["error"] is None)
    assert rpc.create().sh("echo $WORD") == "mended\n"


def test_a_new_key_and_a_new_price_reach_a_running_session(make_daemon, model, tmp_path):
    api, key_file = model.model_api("claude-code"), tmp_path / "keys" / "key"
    key_file.parent.mkdir()
    key_file.write_text("sk-the-old-made-up-key")
    text = f'[model_apis.anthropic]\nbase_url = "{api["base_url"]}"\napi_key_file = "{key_file}"\n'
    daemon = make_daemon(text).start()
    session = daemon.rpc().create("claude-code", model="my-model")
    assert session.turn()["finishReason"] == "auth"
    save_by_rename(key_file, api["api_key"] + "\r\n")
    eventually(lambda: daemon.log.count("took new settings") == 1)
    assert session.turn()["usage"]["costUsd"] is None
    daemon.config_file.write_text(text + "[prices.my-model]\ninput = 10000\noutput = 0")
    eventually(lambda: "my-model" in daemon.rpc().call("daemon.config")["settings"]["prices"])
    assert session.turn()["usage"]["costUsd"] == 1


def test_no_request_can_raise_a_ceiling(make_daemon, tmp_path):
    (tmp_path / "open").mkdir()
    (tmp_path / "closed").mkdir()
    (tmp_path / "open/link").symlink_to("../closed")
    ceilings = {"memory_mb": "1G", "usd": 2, "allow_hosts": ["a.org"], "mounts": [f"{tmp_path}/open"], "direct": False}
    rpc = make_daemon({"ceilings": ceilings}).start().rpc()
    for request in (
        {"sandbox": {"memoryMb": 1025}},
        {"budget": {"usd": 2.01}},
        {"sandbox": {"allowHosts": ["*.org"]}},
        {"sandbox": {"mounts": [f"{tmp_path}/open/link"]}},
        {"cwd": tmp_path / "open", "workspace": {"mode": "direct"}},
    ):
        with refused("invalid_params", "[ceilings]"):
            rpc.create(**request)
    session = rpc.create(sandbox={"memoryMb": None, "allowHosts": ["A.org"], "mounts": [f"{tmp_path}/open"]})
    assert session.call("sessions.stats")["limits"]["memoryMb"]["value"] == 1024


def test_a_session_that_asks_for_no_limit_gets_the_ceiling(make_daemon):
    rpc = make_daemon({"ceilings": {"timeout": "1s"}}).start().rpc()
    assert rpc.create(budget={"timeoutMs": None}).events()[-1]["reason"] == "timeout"
