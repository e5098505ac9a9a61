"""When the daemon lends tools, and what it keeps back."""

import pytest

from support.host_tools import DECOY, node


@pytest.fixture
def tools(tmp_path):
    return node(tmp_path / "a/node"), node(tmp_path / "b/node")


def visible(session, tools):
    return [prefix for prefix in tools if session.run(f"test -e {prefix}/bin/node")["exitCode"] == 0]


def path_of(tools):
    return ":".join([*(f"{prefix}/bin" for prefix in tools), "/usr/bin"])


def test_true_takes_the_daemons_own_variables_and_stores_none_of_its_others(make_daemon, tools):
    daemon = make_daemon(env={"PATH": path_of(tools[:1]), "NPM_TOKEN": DECOY}).start()
    assert visible(daemon.rpc().create(sandbox={"hostTools": True}), tools) == [tools[0]]
    assert visible(daemon.rpc().create(), tools) == []
    assert [path for path in daemon.state.glob("pinfold.db*") if DECOY.encode() in path.read_bytes()] == []


def test_a_fork_of_a_session_that_refused_tools_gets_none_from_the_configuration(make_daemon, tools):
    rpc = make_daemon({"sandbox": {"host_tools": True}}, env={"PATH": path_of(tools)}).start().rpc()
    assert visible(rpc.create(), tools) == list(tools)
    refused = rpc.create(sandbox={"hostTools": False})
    assert visible(refused, tools) == []
    assert visible(rpc.create(fromSessionId=refused.id), tools) == []


def test_an_image_supplies_its_own_tools(rpc, tools):
    rpc.backend = "docker"
    assert visible(rpc.create(sandbox={"hostTools": {"PATH": path_of(tools)}}), tools) == []


def test_the_ceiling_on_mounts_holds_for_tools(make_daemon, tools):
    rpc = make_daemon({"ceilings": {"mounts": [str(tools[1].parent)]}}).start().rpc()
    assert visible(rpc.create(sandbox={"hostTools": {"PATH": path_of(tools)}}), tools) == [tools[1]]


def test_a_toolchain_that_holds_a_private_path_or_lies_in_one_is_not_lent(make_daemon, tools):
    (tools[0] / "share").mkdir()
    daemon = make_daemon({"model_apis": {"anthropic": {"api_key_file": str(tools[0] / "share/key")}}})
    (tools[0] / "share/key").write_text("sk-made-up")
    (tools[0] / "share/key").chmod(0o600)
    every = [*tools, node(daemon.start().state / "node")]
    assert visible(daemon.rpc().create(sandbox={"hostTools": {"PATH": path_of(every)}}), every) == [tools[1]]
