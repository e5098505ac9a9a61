import json
import sqlite3
from contextlib import closing
from urllib.parse import urlsplit

import anyio
import pytest
from anyio.streams.tls import TLSStream

from pinfold.contract.errors import InvalidParams
from pinfold.daemon.config.file import load_config
from pinfold.testing import ScriptedModel
from support.gateway import CLOSED, Origin, listening, private_authority, tunnel_to
from support.repos import write_files
from support.rpc import refused

KEY = "sk-made-up-key-0123456789abcdef"
KINDS = ("claude-code", "codex")


def works(session):
    turn = session.turn()
    return (turn["finishReason"], turn["error"]) == ("completed", None)


def test_a_key_from_the_request_goes_to_any_base_url_and_stays_out_of_the_sandbox(real, daemon):
    base_url = real.model.base_url(real.kind).replace("/v1", "") + "/some/prefix"
    session = real.rpc.create(real.kind, modelApi={"baseUrl": base_url, "apiKey": KEY})
    assert works(session) and real.model.requests[0].path.startswith("/some/prefix/")
    visible = session.sh("cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null; grep -rah sk- ~ /tmp; true")
    assert "HOME=" in visible and KEY not in visible + str(session.stored()) + daemon.log


def test_an_oauth_token_is_for_claude_alone(rpc, model):
    assert works(rpc.create("claude-code", modelApi={"baseUrl": model.base_url("claude-code"), "oauthToken": KEY}))
    headers = model.requests[0].headers
    assert (headers["authorization"], headers.get("x-api-key")) == (f"Bearer {KEY}", None)
    assert "oauth" in headers["anthropic-beta"]
    with refused("unsupported", "apiKey"):
        rpc.create("codex", modelApi={"baseUrl": model.base_url("codex"), "oauthToken": KEY})
    with refused("provider_unavailable", "OPENAI_API_KEY", "api_key_file"):
        rpc.create("codex")


def test_keys_from_the_daemons_environment_go_only_to_their_own_address(make_daemon, model):
    env = {"CLAUDE_CODE_OAUTH_TOKEN": KEY, "ANTHROPIC_BASE_URL": model.base_url("claude-code")}
    env |= {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": model.base_url("codex")}
    daemon = make_daemon(env=env).start()
    rpc = daemon.rpc()
    sessions = [rpc.create(kind) for kind in KINDS]
    assert all(map(works, sessions))
    with ScriptedModel() as other:
        with refused("provider_unavailable", "no other address"):
            rpc.create("codex", modelApi={"baseUrl": other.base_url("codex")})
        daemon.kill()
        daemon.config_file.write_text(json.dumps({"model_apis": {"openai": {"base_url": other.base_url("codex")}}}))
        daemon.start()
        with refused("provider_unavailable", "needs a key"):
            rpc.create("codex")
        sessions[1].post()
        sessions[1].wait_for("error", errorType="key_needed")
        assert not other.requests


def test_key_files_and_a_change_of_address(make_daemon, model):
    def configure(server, key):
        write_files(daemon.folder, {"keys/key": f"{key}\r\n".encode("utf-16")})
        anthropic = {"base_url": server.base_url("claude-code"), "oauth_token_file": "keys/key"}
        openai = {"base_url": server.base_url("codex"), "api_key_file": "keys/key"}
        daemon.config_file.write_text(json.dumps({"model_apis": {"anthropic": anthropic, "openai": openai}}))
        daemon.start()

    daemon = make_daemon()
    configure(model, KEY)
    rpc = daemon.rpc()
    sessions = [rpc.create(kind) for kind in KINDS]
    own_key = rpc.create("codex", modelApi={"apiKey": KEY})
    assert all(map(works, [*sessions, own_key]))
    with refused("invalid_params", "key"):
        rpc.create(sandbox={"mounts": [f"{daemon.folder}/keys:/keys"]})

    with ScriptedModel(api_key="sk-the-next-key") as moved:
        daemon.kill()
        configure(moved, "sk-the-next-key")
        own_key.call("sessions.setModelApi", modelApi={"apiKey": KEY})
        assert all(map(works, [*sessions, own_key]))
        assert (len(model.requests), len(moved.requests)) == (4, 2)
    assert KEY not in daemon.log


def test_a_key_given_with_no_address_is_bound_to_the_vendors(make_daemon):
    daemon = make_daemon({"max_sessions": 1}).start()
    rpc = daemon.rpc()
    rpc.create()
    queued = rpc.create("codex", modelApi={"apiKey": KEY})  # it never starts, and so calls nothing
    with closing(sqlite3.connect(next(daemon.state.glob("*.db")))) as database:
        [(state,)] = database.execute("SELECT state FROM sessions WHERE id = ?", [queued.id])
    queued.call("sessions.stop")
    assert json.loads(state)["base_url"] == "https://api.openai.com/v1" and KEY not in state


async def test_the_gateway_uses_the_hosts_proxy_and_authority(make_daemon, model, tmp_path):
    certificate, tls = private_authority(tmp_path)

    async def add_tls(stream):
        async def copy(source, sink):
            try:
                async for data in source:
                    await sink.send(data)
            except CLOSED:
                pass
            group.cancel_scope.cancel()

        async with stream, await anyio.connect_tcp("127.0.0.1", urlsplit(model.base_url("codex")).port) as far:
            near = await TLSStream.wrap(stream, ssl_context=tls, standard_compatible=False)
            async with anyio.create_task_group() as group:
                group.start_soon(copy, near, far)
                group.start_soon(copy, far, near)

    def run_both():
        rpc = make_daemon(env={"HTTPS_PROXY": f"http://127.0.0.1:{port}", "SSL_CERT_FILE": certificate}).start().rpc()
        return [works(rpc.create(kind, modelApi={"baseUrl": "https://site.test/v1", "apiKey": KEY})) for kind in KINDS]

    async with listening(add_tls) as site, listening((proxy := Origin(tunnel_to(site))).serve) as port:
        assert await anyio.to_thread.run_sync(run_both) == [True, True]
    assert {seen.line for seen in proxy.seen} == {"CONNECT site.test:443 HTTP/1.1"}


def load(folder, content, setting='api_key_file = "key"'):
    write_files(
        folder, {"config.toml": f"[model_apis.openai]\n{setting}\n", **({} if content is None else {"key": content})}
    )
    return load_config(folder / "config.toml", required=True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_key_file_as_people_save_it(tmp_path, encoding):
    for text in (KEY, f"{KEY}\n", f"{KEY}\r\n", f"\r\n {KEY} \r\n\r\n"):
        config = load(tmp_path, text.encode(encoding))
        assert config.model_api("openai").api_key == KEY and KEY not in repr(config)


@pytest.mark.parametrize(
    ("content", "setting", "cause"),
    [
        (None, 'api_key_file = "key"', "No such file"),
        (None, f'api_key_file = "{KEY}"', "No such file"),
        (None, 'api_key_file = "."', "Is a directory"),
        (b"", 'api_key_file = "key"', "is empty"),
        (b"\xef\xbb\xbf\r\n", 'oauth_token_file = "key"', "is empty"),
        (f"export KEY={KEY}", 'api_key_file = "key"', "one word"),
        (f"OPENAI_API_KEY={KEY}", 'api_key_file = "key"', "one word"),
        (f'"{KEY}"', 'api_key_file = "key"', "one word"),
        (KEY.encode() + b"\xff", 'api_key_file = "key"', "one word"),
        (KEY * 10_000, 'api_key_file = "key"', "too large"),
        (KEY, f'api_key_file = "key"\napi_key = "{KEY}"', "one of the two"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_key_file_is_named_and_never_quoted(tmp_path, content, setting, cause):
    with pytest.raises(InvalidParams, match=rf"config.toml, line \d: 'model_apis.openai.\w+_file'.*{cause}") as caught:
        load(tmp_path, content, setting)
    assert KEY not in str(caught.value)
