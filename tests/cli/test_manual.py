"""The help, the page and shell completion all agree with the parser."""

import argparse
import json
import re
import shlex
import sys
from pathlib import Path

import pytest

from pinfold.cli.main import build_parser
from pinfold.testing import Reply, ScriptedModel
from support.manual import run_shell, runs_each

PAGE = Path(__file__).parents[2] / "docs/cli.md"


def walk(parser):
    yield parser.prog, parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for inner in action.choices.values():
                yield from walk(inner)


COMMANDS = dict(walk(build_parser()[0]))
RUNNABLE = {name for name, parser in COMMANDS.items() if parser.get_default("run")}


def command_of(line):
    return re.match(r"pinfold( [a-z]+\b(?![./]))*", line)[0]


def flags_in(text):
    return set(re.findall(r"(?<![\w'-])--?[A-Za-z][a-z-]*", text))


def test_the_page_names_every_command_and_only_flags_that_exist():
    page = PAGE.read_text()
    lines = re.findall(r"`(pinfold [a-z][^`]*)`", page) + re.findall(r"^pinfold .*", page, re.MULTILINE)
    assert {command_of(line) for line in lines} == RUNNABLE
    for line in lines:
        assert flags_in(line) <= COMMANDS[command_of(line)]._option_string_actions.keys(), line
    loose = re.findall(r"`(-[^`]*)`", page)
    assert flags_in(" ".join(loose)) == COMMANDS["pinfold run"]._option_string_actions.keys() - {"-h", "--help"}


def test_the_help_lists_each_command_once():
    parser, commands = build_parser()
    listed = re.findall(r"^  ([a-z]+)  +\w", parser.format_help(), re.MULTILINE)
    assert sorted(listed) == sorted(commands)


def test_the_pages_links_lead_somewhere():
    for name, anchor in re.findall(r"\]\((\w+\.md)#?([^)]*)\)", PAGE.read_text()):
        headings = re.findall(r"^#+ (.*)", (PAGE.parent / name).read_text(), re.MULTILINE)
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings], (name, anchor)


def test_the_examples_in_the_help_parse():
    parser, commands = build_parser()
    for name in ("ls", "show", "logs", "send", "approve", "fork", "kill", "exec", "fs", "diff", "report", "stop", "rm"):
        examples = re.findall(r"^  pinfold (.*)", commands[name].epilog, re.MULTILINE)
        assert examples, name
        for example in examples:
            own_part = re.sub(r"\$\(.*\)", "3f2a", re.sub(r" [<>|] [^']*$", "", example))
            assert parser.parse_args(shlex.split(own_part)).run


@runs_each("docs/cli.md sh pinfold run")
def test_the_pages_jobs_run(block, cli):
    (cli.project / "task.md").write_text("Fix the failing test")
    (cli.project / "test.sh").write_text("grep -q new old.txt")
    with ScriptedModel([Reply(shell="echo new > old.txt"), "Done."] * 2, api_key="made-up") as model:
        for vendor, kind in (("ANTHROPIC", "claude-code"), ("OPENAI", "codex")):
            cli.environ |= {f"{vendor}_API_KEY": "made-up", f"{vendor}_BASE_URL": model.base_url(kind)}
        run_shell(block, cli.project, cli.environ)
    assert "-old\n+new\n" in (cli.folder / "fix.patch").read_text()
    assert json.loads((cli.project / "results/result.json").read_text())["check"]["verdict"] == "fixed"


@runs_each("docs/cli.md sh pinfold completion")
def test_the_pages_line_sets_up_completion(block, cli):
    assert run_shell(f"{block}complete -p pinfold", cli.project, cli.environ).stdout.endswith(" pinfold\n")


@pytest.fixture
def shell(cli):
    """An interactive bash with completion loaded."""
    (cli.folder / "bin").mkdir()
    (command := cli.folder / "bin/pinfold").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m pinfold "$@"\n')
    command.chmod(0o755)
    cli.environ["PATH"] = f"{command.parent}:{cli.environ['PATH']}"
    terminal = cli.on_terminal(program=("bash", "--norc", "-i"))
    terminal.type(b'eval "$(pinfold completion bash)"; echo loaded $?\n')
    terminal.wait_for(b"loaded 0")
    yield terminal
    terminal.type(b"\x15exit\n")
    terminal.finish()


def test_tab_in_bash_completes_commands_flags_ids_and_files(shell, mock_session):
    session = mock_session()
    shell.type(f"pinfold lo\t--fo\t{session[:6]}\t".encode())
    shell.wait_for(f"pinfold logs --follow {session} ".encode())
    shell.type(b"\x15pinfold fs p\tid path ol\t")
    shell.wait_for(b"pinfold fs put id path old.txt")
    shell.type(b"\x15pinfold run --agent cod\t")
    shell.wait_for(b"--agent codex")


def test_tab_starts_no_daemon(cli, shell):
    shell.type(f"export PINFOLD_STATE_DIR={cli.folder}/state\npinfold show \t--j\t".encode())
    shell.wait_for(b"--json")
    assert not (cli.folder / "state").exists()
