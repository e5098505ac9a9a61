"""Runs the code blocks of the manual.

A test claims blocks with `@runs` or `@runs_each`, and fails unless each then goes through one of `run_example`,
`run_shell`, `load`, `assert_shows` and `Console.run`. tests/manual/test_claims.py reads the claims from the source
of all tests, so it needs none of them to run in its own process, and fails for a block that has none.

A claim is "PAGE LANGUAGE [TEXT]": the blocks of that page and language, or those of them that hold TEXT.
"""

import functools
import inspect
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from support import forking
from support.stand_ins import STAND_INS

ROOT = Path(__file__).parents[2]

_ran = []  # what the current test has run, as it was written


class Block(str):
    """The text between the fences."""

    language: str
    place: str


def pages(root=ROOT):
    return sorted([*root.glob("*.md"), *root.glob("docs/**/*.md")])


def blocks_of(page):
    """All but the diagrams: those in Mermaid, and those with arrowheads and no language."""
    found = []
    for token in MarkdownIt().parse(page.read_text("utf-8")):
        if token.type in ("fence", "code_block"):
            block = Block(token.content)
            block.language, block.place = token.info.strip(), f"{page.name}:{token.map[0] + 1}"
            if block.language != "mermaid" and (block.language or not re.search("[▶◀▲▼]", block)):
                found.append(block)
    return found


def claimed(claim, root=ROOT):
    page, language, text = [*claim.split(" ", 2), ""][:3]
    found = [block for block in blocks_of(root / page) if block.language == language and text in block]
    assert found, f"no block of the manual fits {claim!r}"
    return found


def runs(*claims):
    """The test gets the list of them as `blocks`."""
    blocks = [block for claim in claims for block in claimed(claim)]
    return lambda test: pytest.mark.parametrize("blocks", [blocks], ids=["manual"])(_held_to_its_claim(test))


def runs_each(*claims):
    """The test runs once for each, which it gets as `block`."""
    blocks = [block for claim in claims for block in claimed(claim)]
    places = [block.place for block in blocks]
    return lambda test: pytest.mark.parametrize("block", blocks, ids=places)(_held_to_its_claim(test))


def run_example(code, folder, env=None):
    """The stdout of Python code, which may have several blocks in it. It must succeed, with nothing on stderr."""
    ran = subprocess.run([sys.executable, "-c", code], cwd=folder, env=env, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    _ran.append(code)
    return ran.stdout


def run_shell(code, folder, env, fill=None):
    """Runs it in bash, where every command must succeed. `fill` has values for its placeholders, such as an id."""
    script = _filled(code, fill)
    for command, (stand_in, _why) in STAND_INS.items():
        script = re.sub(rf"^{re.escape(command)}(?= *(#|$))", lambda _, text=stand_in: text, script, flags=re.M)
    command = ["bash", "-euo", "pipefail", "-c", script]
    ran = subprocess.run(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert ran.returncode == 0, f"{script}\n{ran.stdout}\n{ran.stderr}"
    _ran.append(code)
    return ran


def load(block, path, loader, fill=None):
    """Saves it as that file, and returns what the real `loader` makes of the path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(_filled(block, fill), "utf-8")
    loaded = loader(path)
    _ran.append(block)
    return loaded


def assert_shows(block, output, varying=()):
    """The block is that output, but for what the regular expressions in `varying` match, such as a time."""
    shown, real = (functools.reduce(lambda text, each: re.sub(each, "…", text), varying, x) for x in (block, output))
    assert real == shown
    _ran.append(block)


def note_as_run(block):
    """For a runner of blocks in another module."""
    _ran.append(block)


@contextmanager
def new_user(home, model):
    """The environment of someone with an empty home and no Docker, whose vendors are the scripted model.

    Their first command starts a daemon, which is stopped at the end.
    """
    home.mkdir(parents=True, exist_ok=True)
    claude, codex = model.model_api("claude-code"), model.model_api("codex")
    env = {
        "HOME": str(home),
        "PATH": os.environ["PATH"],
        "LANG": "C.UTF-8",
        "DOCKER_HOST": f"unix://{home}/no-engine.sock",
        "ANTHROPIC_BASE_URL": claude["base_url"],
        "ANTHROPIC_API_KEY": claude["api_key"],
        "OPENAI_BASE_URL": codex["base_url"],
        "OPENAI_API_KEY": codex["api_key"],
    }
    try:
        yield env
    finally:
        forking.run([*forking.PINFOLD, "daemon", "stop", "--all"], env).check_returncode()


def _filled(text, fill):
    for placeholder, value in (fill or {}).items():
        assert placeholder in text, f"the block has no {placeholder!r}"
        text = text.replace(placeholder, str(value))
    return text


def _held_to_its_claim(test):
    @contextmanager
    def checking(arguments):
        _ran.clear()
        yield
        for block in arguments.get("blocks") or [arguments["block"]]:
            assert any(_flush_left(block) in _flush_left(code) for code in _ran), f"{block.place} was not run"

    @functools.wraps(test)
    def plain(**arguments):
        with checking(arguments):
            test(**arguments)

    @functools.wraps(test)
    async def awaited(**arguments):
        with checking(arguments):
            await test(**arguments)

    return awaited if inspect.iscoroutinefunction(test) else plain


def _flush_left(text):
    return "".join(f"\n{line.strip()}" for line in text.splitlines()) + "\n"
