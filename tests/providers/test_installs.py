"""The agents as package managers leave them."""

import platform

import pytest

from pinfold.contract.errors import ProviderUnavailable
from pinfold.daemon.admission import binaries
from pinfold.providers.registry import PROVIDERS
from support.rpc import refused

PROCESSOR = {"x86_64": "x64", "aarch64": "arm64"}[platform.machine()]
NATIVE = {"claude-code": "claude", "codex": "vendor/a-linux-musl/bin/codex"}


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("manager", ["npm", "npm, hoisted", "pnpm"])
def test_the_native_program_is_found_behind_a_launcher(real_kind, manager, tmp_path):
    binary, command = PROVIDERS[real_kind].binary, tmp_path / "bin/agent"
    package = tmp_path / "node_modules" / binary.npm_package
    launcher = program(package / "bin/launch.js", "#!/usr/bin/env node\n")
    if manager == "pnpm":
        program(command, f'#!/bin/sh\nexec node  "$basedir/../{launcher.relative_to(tmp_path)}" "$@"\n')
    else:
        command.parent.mkdir()
        command.symlink_to(launcher)
    with pytest.raises(ProviderUnavailable, match=f"npm install -g --include=optional {binary.npm_package}@latest"):
        binaries.locate(real_kind, binary, command)
    beside = (package if manager == "npm" else tmp_path) / "node_modules"
    native = program(beside / f"{binary.npm_package}-linux-{PROCESSOR}" / NATIVE[real_kind], "\x7fELF")
    assert binaries.locate(real_kind, binary, command) == native


def test_too_old_an_agent_is_refused_with_the_cure_until_it_is_upgraded(make_daemon, model, tmp_path):
    old = {"claude-code": "2.1.99 (Claude Code)", "codex": "codex-cli 0.99.0"}
    paths = {kind: program(tmp_path / kind, f"#!/bin/sh\necho '{version}'\n") for kind, version in old.items()}
    rpc = make_daemon({"providers": {kind: {"binary": str(path)} for kind, path in paths.items()}}).start().rpc()
    for kind, path in paths.items():
        binary = PROVIDERS[kind].binary
        with refused("provider_unavailable", f"{binary.oldest_version} or later", f"{binary.npm_package}@latest"):
            rpc.agent(kind, model)
        program(path, f"#!/bin/sh\necho {binary.oldest_version}\n")
        assert rpc.agent(kind, model).id
