"""An agent and a model server that exist only in the configuration."""

import json
import subprocess
import sys

import pytest

from pinfold.testing import Reply, ScriptedModel
from support import acp_agent
from support.daemon import Daemon
from support.grammar import check_grammar, spell
from support.repos import make_repo
from support.rpc import of_type, refused

TINY = {
    "program": acp_agent.__file__,
    "args": ["${model}"],
    "protocols": ["chat"],
    "env": {"TINY_URL": "${url}/v1"},
    "conversation": ".tiny",
    "gate": "permission",
    "asks": ["execute"],
    "repository_code": {".tiny/plugins/*": "", "tiny.json": '"hooks"'},
    "rewrites": ["tiny.json"],
}
NO_RM = {"rules": [{"action": "deny", "toolKind": "execute", "match": "rm *"}]}


@pytest.fixture(scope="module")
def local():
    with ScriptedModel() as server:
        yield server


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, local):
    config = {
        "agents": {"tiny": TINY, "unknown": TINY | {"repository_code": None}},
        "model_apis": {"local": {"base_url": local.base_url("openai"), "models": {"default": "small"}}},
        "providers": {"tiny": {"model_api": "local"}},
        "sandbox": {"backend": "bubblewrap"},
    }
    keys = {"OPENAI_API_KEY": "sk-for-openai-0123456789", "OPENAI_BASE_URL": "http://127.0.0.1:9/v1"}
    own = Daemon(tmp_path_factory.mktemp("own"), config, env=keys).start()
    yield own
    own.close()


def test_it_works_under_a_policy_and_resumes_and_its_settings_stay_out_of_the_patch(rpc, local, tmp_path):
    local.add(Reply("Looking.", shell="rm tiny.json"), Reply(shell="touch made"), "Done.")
    repo = make_repo(tmp_path, {"tiny.json": "{}"})
    session = rpc.create("tiny", cwd=repo, prompt="first-prompt", policy=NO_RM, systemPrompt="Be brief.")
    check_grammar(events := session.events())
    [turn] = of_type(events, "turn.completed")
    assert (turn["error"], turn["response"], turn["filesChanged"]) == (None, "Done.", ["made"])
    assert spell(events) == "TMiriseCD"
    assert (turn["usage"]["inputTokens"], turn["usage"]["costUsd"]) == (300, None)

    resumed = rpc.create("tiny", resumeSessionId=session.id, prompt="next")
    assert [event["text"] for event in of_type(resumed.events(), "message.text")] == ["ok"]
    assert local.requests[-1].body["messages"][0]["content"] == "Be brief.\n\nfirst-prompt"
    assert not [request for request in local.requests if "authorization" in request.headers]


def test_an_api_error_that_it_hides_fails_the_turn(rpc, local):
    local.add(Reply(status=400, message="what-is-wrong"))
    session = rpc.create("tiny")
    failed = session.turn()
    assert (failed["finishReason"], "what-is-wrong" in failed["error"]) == ("failed", True)
    assert session.turn()["finishReason"] == "completed"


def test_a_call_that_it_should_have_asked_about_fails_the_turn(rpc, local):
    local.add(Reply(shell="echo unasked"))
    turn = rpc.create("tiny", policy=NO_RM).turn()
    assert (turn["finishReason"], "without asking" in turn["error"]) == ("failed", True)


@pytest.mark.parametrize("files", [{".tiny/plugins/.hidden": ""}, {"tiny.json": '{"hooks": 1}'}])
def test_a_repository_whose_code_it_would_run_needs_trust(rpc, local, files, tmp_path):
    repo, before = make_repo(tmp_path, files), len(local.requests)
    ended = rpc.create("tiny", cwd=repo, prompt="go").events()[-1]
    assert (ended["reason"], len(local.requests)) == ("failed", before)
    assert min(files) in ended["error"] and "--trust-workspace" in ended["error"]
    assert rpc.create("tiny", cwd=repo, options={"trustWorkspace": True}).turn()["finishReason"] == "completed"


@pytest.mark.parametrize(
    ("policy", "field"),
    [
        ({"default": "ask"}, "default"),
        ({"askBefore": ["edit"]}, "askBefore"),
        ({"callsPerMinute": 5}, "callsPerMinute"),
        ({"rules": [{"action": "deny", "match": "secret*"}]}, "rules.0"),
        ({"rules": [{"action": "ask", "tool": "Write"}]}, "rules.0"),
    ],
)
def test_a_policy_that_cannot_hold_is_refused(rpc, policy, field):
    with refused("unsupported", f"policy.{field}", "edit"):
        rpc.create("tiny", policy=policy)


def test_what_it_enforces_is_shown_and_the_unknown_is_refused(rpc):
    tiny = next(each for each in rpc.call("daemon.info", backends=False)["providers"] if each["name"] == "tiny")
    assert (tiny["available"], tiny["hasKey"], tiny["vendor"], tiny["protocols"]) == (True, True, "local", ["chat"])
    gaps = {"gated": ["execute"], "tellsReason": False, "changesArguments": False, "repositoryCode": "refused"}
    assert tiny["enforces"] == gaps | {"mcpNeedsTrust": False}
    with refused("unsupported", "--trust-workspace", "repository_code"):
        rpc.create("unknown")
    with refused("unsupported", "client tools", "--trust-workspace"):
        rpc.create("qwen-code", clientTools=[{"name": "add"}])
    with refused("unsupported", "run_shell_command", "'Bash'"):
        rpc.create("qwen-code", policy={"rules": [{"action": "deny", "tool": "run_shell_command"}]})


def test_no_key_is_taken_for_another_api_than_its_own(rpc):
    with refused("invalid_params", "configuration alone"):
        rpc.create("tiny", modelApi={"name": "local", "apiKey": "sk-mine-0123456789"})
    with refused("invalid_params", "no model API named 'locl'", "local"):
        rpc.create("tiny", modelApi={"name": "locl"})
    with refused("invalid_params", "codex speaks responses"):
        rpc.create("codex", modelApi={"name": "local"})
    session = rpc.create("tiny")
    for offer in ({"name": "openai"}, {}):
        with refused("invalid_params", "'local'"):
            session.call("sessions.setModelApi", modelApi={"apiKey": "sk-mine-0123456789", **offer})


def test_the_command_picks_an_api_and_a_follow_up_stays_with_it(daemon, local, model, tmp_path):
    api, repo = model.model_api("openai"), make_repo(tmp_path, {"a": "a"})
    env = daemon.env | {"OPENAI_BASE_URL": api["base_url"], "OPENAI_API_KEY": api["api_key"]}

    def calls(*flags):
        """How many each server got, and the job's id."""
        before = len(local.requests), len(model.requests)
        argv = [sys.executable, "-m", "pinfold", "run", "Go.", "--json", *flags]
        ran = subprocess.run(argv, env=env, cwd=repo, capture_output=True, text=True)
        assert json.loads(ran.stdout)["reason"] == "completed", ran.stderr
        return (len(local.requests) - before[0], len(model.requests) - before[1]), json.loads(ran.stdout)["jobId"]

    assert calls("--agent=tiny")[0] == (1, 0)
    assert calls("--agent=tiny", "--model-api=openai")[0] == (0, 1)
    counts, job_id = calls("--agent=unknown", "--trust-workspace", "--model-api=unknown=local")
    assert counts == calls(f"--resume={job_id}")[0] == (1, 0)
    assert api["api_key"] not in str(local.requests)
