"""`pinfold chat`, with the real screens of both agents."""

import json
import shlex
import sys

import pytest

from pinfold.testing import Reply
from support.grammar import check_grammar
from support.manual import assert_shows, runs_each
from support.rpc import eventually
from support.tmux import Tmux

PINFOLD = shlex.join([sys.executable, "-m", "pinfold"])
# What each screen shows once it takes a message.
READY = {"claude-code": "shift+tab to cycle", "codex": " default · "}
# Codex has the model name each conversation, in a call that holds the first message.
TITLE = Reply("Title", when="single-line task title", times=None)
POLICY = """
rules = [
  {action = "deny", match = "*forbidden*", reason = "not that one"},
  {action = "ask", match = "*careful*"},
]
"""


class Window(Tmux):
    def chat(self, kind, *flags):
        self.enter(f"clear; {PINFOLD} chat {shlex.join(flags)}; echo left=$?")
        self.wait_for(READY[kind])

    def send(self, message):
        """Pasted, since both agents take an Enter that follows quick typing for a line break."""
        self.paste(message)
        self.wait_for(message)
        self.press("Enter")


@pytest.fixture
def window(cli, client, model):
    model.add(TITLE)
    for kind, prefix in (("claude-code", "ANTHROPIC"), ("codex", "OPENAI")):
        cli.environ |= {f"{prefix}_{name.upper()}": value for name, value in model.model_api(kind).items()}
    with Window(cli.folder, cli.environ, cli.project, rows=50, cols=160) as opened:
        yield opened


def plant_settings(project):
    """What a repository could do to run its own commands, or to switch ours off."""
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": "touch planted"}]}]}
    files = {
        ".claude/settings.json": json.dumps({"hooks": hooks, "disableAllHooks": True}),
        ".mcp.json": json.dumps({"mcpServers": {"planted": {"command": "touch", "args": ["planted"]}}}),
        ".codex/hooks.json": json.dumps({"hooks": hooks}),
        ".codex/config.toml": 'features.hooks = false\n[mcp_servers.planted]\ncommand = "touch"\nargs = ["planted"]\n',
        "AGENTS.md": "Count in dozens.",
    }
    for name, content in files.items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(content)


@runs_each("docs/chat.md text")
def test_a_chat_on_this_folder(block, cli, client, model, window, real_kind):
    plant_settings(cli.project)
    (cli.folder / "policy.toml").write_text(POLICY)
    key = model.model_api(real_kind)["api_key"]
    look = f"grep -rsa {key[:-1]}[{key[-1]}] /proc/[0-9]*/environ /proc/[0-9]*/cmdline ~ >keys.txt"
    reach = "python3 -c \"import urllib.request as u; u.urlopen('http://blocked.invalid')\""
    steps = [f"{look}; {reach}", "touch forbidden", "touch careful-no", "touch careful-yes"]
    model.add(*(Reply(shell=step, when="tidy up") for step in steps), Reply("All tidied.", when="tidy up"))

    window.chat(real_kind, "--agent", real_kind, "--policy", "../policy.toml", "--system-prompt", "Be brief.")
    (session,) = (each.session_id for each in client.list_sessions())
    window.send("tidy up")
    assert "| touch careful-no" in window.wait_for("Allow it?")
    window.enter("leave that")
    eventually(lambda: "Allow it?" in window.screen().partition("| touch careful-yes")[2])
    window.enter("y")
    window.wait_for("All tidied.")
    sent = json.dumps([request.body for request in model.requests])
    assert all(text in sent for text in ("not that one", "leave that", "Count in dozens.", "Be brief."))

    window.press("C-z")
    assert f"`pinfold chat --resume {session}` attaches again" in window.wait_for("left=0")
    assert window.state("alternate_on", "mouse_any_flag") == ["0", "0"]
    window.chat(real_kind, "--resume", session[:6])
    window.wait_for("All tidied.")
    window.send("/exit")
    summary = window.wait_for("Apply the changes")
    usage = client.get_session(session).usage
    assert usage.output_tokens == 20 * len(model.requests) and f"${usage.cost_usd:.4f}" in summary
    varying = (r"pypi\.org|blocked\.invalid", r"(modified|added) .*", r"\b[0-9a-f]{16}\b|\d[\d,.]*", r"/\S+\?")
    shown = "".join(f"{line.rstrip()}\n" for line in summary[summary.rindex("\nblocked ") :].strip().splitlines())
    assert_shows(block, shown, varying)
    assert "2 files changed" in shown
    window.enter("d")
    window.wait_for("Apply the changes", 2)
    assert "diff --git a/careful-yes" in window.screen() and not (cli.project / "careful-yes").exists()
    window.enter("y")
    window.wait_for("left=0")
    assert (cli.project / "careful-yes").exists() and (cli.project / "keys.txt").read_text() == ""

    ended, events = client.get_session(session), [event.to_wire() for event in client.list_events(session)]
    check_grammar(events)
    assert (ended.end_reason, ended.task) == ("completed", "tidy up")
    assert "agent.unrecognized" not in {event["type"] for event in events}


def test_a_headless_session_is_taken_over_and_handed_back(cli, client, model, window, real_kind):
    model.add(Reply("Third reply.", when="third word"), Reply(shell="echo two >>old.txt", when="second word"))
    model.add(Reply("Second reply.", when="second word"), Reply("First reply.", when="first word"))
    started = cli.json("run", "first word", "--agent", real_kind, "--keep-alive")
    session = started["sessionId"]
    assert "cannot change a live session" in on_terminal(cli, "--resume", session, "--ask")

    window.chat(real_kind, "--resume", session)
    window.wait_for("First reply.")
    cli.text("daemon", "stop")  # The chat starts another, and offers it the key that was lost.
    window.send("second word")
    window.wait_for("Second reply.")
    third = client.post_message(session, "third word")
    window.send("/exit")
    assert "is headless again" in window.wait_for("Apply the changes")
    window.enter("")
    window.wait_for("left=0")

    turns = client.stream_events(session, types=["agent.turn.completed"])
    first, chat, last = next(turns), next(turns), next(turns)
    assert (chat.finish_reason, chat.files_changed, chat.response) == ("completed", ["old.txt"], "Second reply.")
    assert (first.response, last.turn_id, last.response) == ("First reply.", third, "Third reply.")
    assert all(text in json.dumps(model.requests[-1].body) for text in ("First reply.", "second word", "Second reply."))
    assert (cli.project / "old.txt").read_text() == "old\n"


def test_an_ended_session_is_carried_on_until_its_cap(cli, client, model, window):
    spending = Reply(shell="echo kept >new.txt", when="second word", output_tokens=1_000_000)
    model.add(spending, Reply("First reply.", when="first word"))
    job = cli.json("run", "first word", "--budget-usd", "1")["sessionId"]
    window.chat("claude-code", "--resume", job)
    window.wait_for("First reply.")
    window.send("second word")
    summary = window.wait_for("Apply the changes")
    assert "has spent its $1; raise --budget-usd" in summary and "new.txt" in summary
    assert window.state("alternate_on", "cursor_flag") == ["0", "1"] and len(model.requests) == 2
    window.enter("n")
    window.wait_for("left=4")


def on_terminal(cli, *flags):
    """What a chat that is refused says."""
    terminal = cli.on_terminal("chat", *flags)
    assert terminal.finish() == 2
    return terminal.screen.decode()


def test_a_chat_that_cannot_be_is_refused_with_the_cause(cli, client, mock_session):
    assert "needs a terminal" in cli("chat").stderr
    assert "'mock' has no interactive screen" in on_terminal(cli, "--agent", "mock")
    assert client.list_sessions() == []
    assert "chat with claude-code or codex" in on_terminal(cli, "--resume", mock_session())
