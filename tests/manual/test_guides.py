"""The tutorial and the guides, followed from top to bottom by someone with an empty home."""

import json
import os
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from pinfold.testing import Reply, ScriptedModel
from support.console import Console
from support.manual import assert_shows, claimed, load, new_user, run_example, run_shell, runs
from support.repos import git, make_repo

FIX = "sed -i 's|percent)$|percent / 100)|' price.py; echo fixed-$((6 * 7))"
DOCUMENT = """sed -i '1a\\    \"""The price after a discount in percent.\"""' price.py; echo noted-$((6 * 7))"""
SCRIPT = [
    Reply("Added.", when="noted-42", times=None),
    Reply(shell=DOCUMENT, when="Add a docstring", times=None),
    Reply("Fixed.", when="fixed-42", times=None),
    Reply(shell=FIX, times=None),
]


@pytest.fixture
def user(tmp_path):
    """Their PATH has Pinfold, but not the suite's environment, which would be lent."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/pinfold").write_text(f'#!/bin/sh\nexec {shutil.which("pinfold")} "$@"\n')
    (tmp_path / "bin/pinfold").chmod(0o755)
    with ScriptedModel(SCRIPT) as model, new_user(tmp_path / "home", model) as env:
        yield env | {"PATH": f"{tmp_path}/bin:{os.defpath}"}


@pytest.fixture
def shop(user):
    run_shell(claimed("docs/tutorial.md sh")[0], user["HOME"], user)
    return Path(user["HOME"], "shop")


@runs("docs/tutorial.md sh", "docs/tutorial.md console")
@pytest.mark.long
def test_the_tutorial(blocks, user):
    run_shell(blocks[0], user["HOME"], user)
    console = Console(Path(user["HOME"], "shop"), user)
    for block in blocks[1:]:
        console.run(block)
    assert "/ 100" not in (console.folder / "price.py").read_text()


@runs("docs/guides/dependencies.md console", "docs/guides/dependencies.md toml")
@pytest.mark.long
def test_the_guide_to_dependencies(blocks, user):
    borrowing, including, installing, trusting, settings = blocks
    scripts = {"test": "node node_modules/tool", "e2e": "cat .env.test"}
    package = {"dependencies": {"tool": "file:tool"}, "scripts": scripts}
    packages = {"": package, "tool": {}, "node_modules/tool": {"resolved": "tool", "link": True}}
    files = {
        ".gitignore": "node_modules\n.env.test\n",
        ".npmrc": "offline=true\naudit=false\nupdate-notifier=false\n",
        "package.json": json.dumps(package),
        "package-lock.json": json.dumps({"lockfileVersion": 3, "packages": packages}),
        "tool/package.json": "{}",
        "tool/index.js": "",
    }
    project = make_repo(Path(user["HOME"], "shop"), files)
    (project / ".env.test").write_text("A=1\n")
    shutil.copytree(project / "tool", project / "node_modules/tool")
    console = Console(project, user, {"registry.npmjs.org": urlsplit(user["ANTHROPIC_BASE_URL"]).netloc})
    console.run(borrowing)
    console.run(including)
    shutil.rmtree(project / "node_modules")
    console.run(installing)
    load(settings, project / "pinfold.toml", str)
    console.run(trusting)


@runs("docs/guides/ci-bot.md console")
def test_the_guide_to_a_bot(blocks, user, shop):
    git(shop, "add", ".")
    git(shop, "commit", "-m", "Add prices")
    (shop.parent / "issue.md").write_text("Half off gives a negative price")
    Console(shop, user).run(blocks[0])


@runs("docs/guides/client.md python", "docs/guides/client.md text", "docs/guides/client.md console")
def test_the_guide_to_a_client(blocks, user, shop):
    program, output, by_socket = blocks
    assert_shows(output, run_example(program, shop, user))
    # The whole path may be longer than socat allows.
    Console(shop, user | {"PINFOLD_SOCKET": "../.local/state/pinfold/daemon.sock"}).run(by_socket)


@runs("docs/guides/workflow.md python", "docs/guides/workflow.md text")
def test_the_guide_to_a_workflow(blocks, user, shop):
    program, output = blocks
    assert_shows(output, run_example(program, shop, user))
    assert '"""The price' in (fixed := (shop / "price.py").read_text()) and "/ 100" in fixed
    assert run_example(program, shop, user) == output.replace(" ran", " replayed")


def test_a_console_block_fails_if_it_shows_other_output_or_hides_a_failure(tmp_path):
    console = Console(tmp_path, {"HOME": str(tmp_path), "PATH": os.defpath})
    console.run("$ seq 4; false\n1\n...\n4\n$ echo $?\n1\n")
    for block in ("$ seq 2\n1\n", "$ seq 2\n...\n3\n", "$ false\n", "$ false\n$ echo $?\n2\n"):
        with pytest.raises(AssertionError):
            console.run(block)
