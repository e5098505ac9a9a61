"""Which variables of a shell leave it."""

import pytest

from pinfold.contract.host_tools import tool_variables


def test_what_locates_or_chooses_a_toolchain_is_kept():
    shell = {
        "PATH": "/home/u/.nvm/versions/node/v22.1.0/bin:node_modules/.bin:/opt/node@22/bin://usr/bin",
        "HOME": "/home/u@corp",
        "JAVA_HOME": "/opt/My JDK",
        "PYENV_VERSION": "3.12.1:3.11.7",
        "ASDF_NODEJS_VERSION": "22.1.0",
    }
    assert tool_variables(shell) == shell


@pytest.mark.parametrize(
    ("name", "value", "kept"),
    [
        ("ANTHROPIC_API_KEY", "hunter2", None),
        ("CARGO_REGISTRY_TOKEN", "hunter2", None),
        ("MISE_GITHUB_TOKEN", "hunter2", None),
        ("GOPROXY", "https://u:hunter2@proxy.invalid", None),
        ("UV_CACHE_DIR", "https://u:hunter2@cache.invalid/uv", None),
        ("RUSTUP_TOOLCHAIN", "https://hunter2.invalid", None),
        ("CC", "cc -DKEY=hunter2", None),
        ("GOFLAGS", "-mod=vendor -ldflags=-X=main.key=hunter2 -tags=a,b", "-mod=vendor -tags=a,b"),
        ("PYTHONPATH", "src:https://u:hunter2@index.invalid:8443/simple:/opt/lib", "src:/opt/lib"),
        ("PATH", "/usr/bin::/not\udcffutf8", "/usr/bin"),
    ],
)
def test_what_could_be_a_secret_or_cannot_be_sent_is_left_out(name, value, kept):
    assert tool_variables({name: value}).get(name) == kept
