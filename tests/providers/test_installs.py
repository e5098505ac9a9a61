"""The agents as package managers leave them."""

import platform

import pytest

from pinfold.contract.errors import ProviderUnavailable
from pinfold.daemon.admission import binaries
from pinfold.daemon.config.settings import Config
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


SCRIPTS = {  # where each installer puts the package, and what of that the sandbox needs
    "npm -g": ("lib/node_modules/openclaw", "lib/node_modules/openclaw"),
    "npm": ("node_modules/openclaw", "node_modules"),
    "pnpm": ("global/node_modules/.pnpm/openclaw@1/node_modules/openclaw", "global/node_modules"),
    "its own": ("tools/node/lib/node_modules/openclaw", "tools/node/lib/node_modules/openclaw"),
}


@pytest.mark.parametrize("installer", SCRIPTS)
def test_a_script_comes_with_its_package_and_a_node_that_it_accepts(installer, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(binaries, "_version", lambda node: node.read_text()[4:])
    package, tree = (tmp_path / path for path in SCRIPTS[installer])
    script, command = program(package / "dist/entry.js", "#!/usr/bin/env node\n"), tmp_path / "bin/openclaw"
    program(package / "package.json", '{"name": "x", "version": "2026.9.6", "engines": {"node": ">=24.16 <25 || ^26"}}')
    program(tmp_path / "bin/node", "\x7fELF25.1.0")
    if installer == "pnpm":
        program(command, f'#!/bin/sh\nexec node  "$basedir/../{script.relative_to(tmp_path)}" "$@"\n')
    elif installer == "its own":
        program(tmp_path / ".openclaw/bin/openclaw", f'#!/bin/bash\nexec "{tmp_path}/node" "{script}" "$@"\n')
    else:
        command.symlink_to(script)
    with pytest.raises(ProviderUnavailable, match=r"needs Node.js >=24.16 .*bin/node is 25.1.0"):
        binaries.find(Config(), "openclaw", PROVIDERS["openclaw"].binary)

    node = program(tmp_path / ".nvm/versions/node/v24.20.0/bin/node", "\x7fELF24.20.0")
    found = binaries.find(Config(), "openclaw", PROVIDERS["openclaw"].binary)
    assert ([bind.source for bind in found.binds], found.version) == ([tree, node], "2026.9.6")
    assert (found.program, found.node) == (f"{found.binds[0].target}/{script.relative_to(tree)}", found.binds[1].target)
