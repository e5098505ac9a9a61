"""Each agent under the same variables twice, bare and in a session. The model API must not be able to tell."""

import json
import re
import subprocess

import pytest

from pinfold.contract.settings import ModelApi
from pinfold.daemon.admission import binaries
from pinfold.providers.registry import PROVIDERS, VENDOR_OF_KIND
from pinfold.testing import ScriptedModel

KEY = {"ANTHROPIC_API_KEY": "made-up-api-key-01"}
BEARER = {"ANTHROPIC_AUTH_TOKEN": "made-up-bearer-token-02"}
SUBSCRIPTION = {"CLAUDE_CODE_OAUTH_TOKEN": "made-up-subscription-03"}
HEADERS = "Authorization: Basic bWFkZTp1cA==\nX-Team: first\n\nno colon\nx-team: a: b\nanthropic-beta: mine"
VARIABLES = {
    "subscription": SUBSCRIPTION,
    "key over subscription": KEY | SUBSCRIPTION,
    "bearer over subscription": BEARER | SUBSCRIPTION | {"ANTHROPIC_API_KEY": ""},
    "all three": KEY | BEARER | SUBSCRIPTION,
    "headers and a deployment": KEY
    | {
        "ANTHROPIC_CUSTOM_HEADERS": HEADERS,
        "ANTHROPIC_MODEL": "sonnet",
        "ANTHROPIC_DEFAULT_SONNET_MODEL": "team-sonnet",
    },
}
# These differ from one run to the next, or with the mode that the agent runs in.
INCIDENTAL = re.compile(
    "accept.*|connection|content-length|user-agent|anthropic-(beta|dangerous.*)|x-(claude|stainless|codex|client).*"
    "|originator|version|(session|thread).id"
)


def as_the_vendor_sees(request):
    return {
        "path": request.path,
        "headers": {name: value for name, value in request.headers.items() if not INCIDENTAL.fullmatch(name)},
        "model": request.body["model"],
        "oauth beta": "oauth-" in request.headers.get("anthropic-beta", ""),
        "one-hour cache": '"ttl": "1h"' in json.dumps(request.body),
    }


def compare(rpc, home, kind, server, variables, arguments, **params):
    program = binaries.locate(kind, PROVIDERS[kind].binary, None)
    # Whatever else the bare agent dials ends at the scripted server.
    env = {"HOME": home, "PATH": "/usr/bin:/bin", "HTTPS_PROXY": server.base_url("anthropic"), "NO_PROXY": "127.0.0.1"}
    env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", **variables}
    subprocess.run([program, *arguments], env=env, cwd=home, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    bare = server.requests[-1]
    api = ModelApi.from_environment(VENDOR_OF_KIND[kind], variables)
    session = rpc.create(kind, modelApi=api.to_wire(), **params)
    assert session.turn()["finishReason"] == "completed" and server.requests[-1] is not bare
    assert as_the_vendor_sees(server.requests[-1]) == as_the_vendor_sees(bare)
    inside = session.sh("cat /proc/[0-9]*/environ 2>/dev/null; true") + str(session.stored())
    assert not [secret for secret in api.secrets() if secret in inside]


@pytest.mark.parametrize("variables", VARIABLES.values(), ids=VARIABLES)
def test_claude(rpc, tmp_path, variables):
    with ScriptedModel() as server:
        address = {"ANTHROPIC_BASE_URL": server.base_url("anthropic"), "ANTHROPIC_MODEL": "claude-sonnet-4-6"}
        compare(rpc, tmp_path, "claude-code", server, address | variables, ["-p", "Go."])


def test_codex(rpc, tmp_path):
    with ScriptedModel() as server:
        variables = {"OPENAI_BASE_URL": server.base_url("openai"), "CODEX_API_KEY": "made-up-codex-key-04"}
        variables |= {"OPENAI_ORGANIZATION": "org-made-up", "OPENAI_PROJECT": "proj_made_up"}
        settings = [
            f'openai_base_url="{server.base_url("openai")}"',
            "features.plugins=false",
            "analytics.enabled=false",
        ]
        arguments = [
            "exec",
            "--skip-git-repo-check",
            "-m",
            "gpt-5.5",
            *(f"--config={each}" for each in settings),
            "Go.",
        ]
        compare(rpc, tmp_path, "codex", server, variables, arguments, model="gpt-5.5")
