"""`pinfold acp`, from the editor's side of the wire."""

import json
import os
import threading

import pytest

from pinfold.testing import Reply
from support.repos import fingerprint, git
from support.rpc import eventually


class Editor:
    def __init__(self, project, *flags):
        self.peer, self.cwd = project.serve("acp", *flags), str(project.folder)
        self.abilities = self.peer.call("initialize", protocolVersion=1)
        self.questions = []

    def new(self, servers=()):
        self.id = self.peer.call("session/new", cwd=self.cwd, mcpServers=servers)["sessionId"]
        return self

    def reopen(self, method, thread_id):
        self.id = thread_id
        self.peer.call(method, sessionId=thread_id, cwd=self.cwd, mcpServers=[])
        return self

    def begin(self, *blocks):
        self.peer.heard.clear()
        self.questions.clear()
        prompt = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
        return self.peer.send("session/prompt", sessionId=self.id, prompt=prompt)

    def finish(self, request_id, *choices):
        """A choice is an option's id, or a function that returns one. Each must be asked for."""
        left = list(choices)

        def choose(question):
            self.questions.append(question["toolCall"])
            assert question["toolCall"]["toolCallId"] in self.rows()
            choice = left.pop(0)
            choice = choice() if callable(choice) else choice
            return {"outcome": {"outcome": "selected", "optionId": choice} if choice else {"outcome": "cancelled"}}

        answer = self.peer.answer(request_id, choose)
        assert not left, self.peer.heard
        return answer["result"]["stopReason"] if "result" in answer else answer["error"]

    def turn(self, *choices, text="go"):
        assert self.finish(self.begin(text), *choices) == "end_turn"

    def cancel(self):
        self.peer.write(method="session/cancel", params={"sessionId": self.id})

    def until(self, is_there):
        while not is_there():
            assert "method" in self.peer.read()

    def updates(self, *kinds):
        found = (each["params"]["update"] for each in self.peer.heard if each["method"] == "session/update")
        return [update for update in found if update["sessionUpdate"] in kinds]

    def text(self, kind="agent_message_chunk"):
        return "".join(update["content"]["text"] for update in self.updates(kind))

    def rows(self):
        """The tool calls, as the editor shows them now."""
        rows = {}
        for update in self.updates("tool_call", "tool_call_update"):
            assert (update["toolCallId"] in rows) == (update["sessionUpdate"] == "tool_call_update")
            rows.setdefault(update["toolCallId"], {}).update(update)
        return rows

    def shown(self):
        return json.dumps(list(self.rows().values()))

    def diff(self):
        """Of the last question, by name: the old and the new text."""
        diffs = (each for each in self.questions[-1]["content"] if each["type"] == "diff")
        return {os.path.relpath(each["path"], self.cwd): (each.get("oldText"), each["newText"]) for each in diffs}


def test_a_turn_streams_and_its_changes_wait_for_consent(project):
    steps = [{"think": "Hm."}, {"chunks": 3}, {"say": "Next."}, {"write": "new.txt", "content": "new\n"}]
    project.plan(*steps, "rm b.txt; printf '\\0' > blob; echo '```'; exit 3")
    editor, before = Editor(project).new(), fingerprint(project.folder)

    def apply():
        assert fingerprint(project.folder) == before
        return "apply"

    editor.turn(apply)
    assert editor.abilities["protocolVersion"] == 1
    assert editor.text("agent_thought_chunk") == "Hm." and editor.text().startswith("0 1 2 \n\nNext.\n\nApplied")
    write, command, offer = editor.rows().values()
    assert (write["kind"], write["status"]) == ("edit", "completed")
    assert write["locations"] == [{"path": str(project.folder / "new.txt")}]
    assert (command["kind"], command["status"]) == ("execute", "failed")
    assert command["content"][0]["content"]["text"] == "````\n```\nexit code 3\n````"
    assert (offer["title"], offer["status"]) == ("Apply changes to 3 files", "completed")
    assert editor.diff() == {"b.txt": ("b\n", ""), "new.txt": (None, "new\n")}
    assert "b.txt: deleted\nblob: not shown" in offer["content"][0]["content"]["text"]
    assert git(project.folder, "status", "-s") == b" D b.txt\n?? blob\n?? new.txt\n"


def test_each_diff_fits_the_folder_whatever_became_of_the_last(project, client):
    editor = Editor(project).new()
    project.plan("echo one >> b.txt")
    editor.turn("apply")
    project.edit("b.txt", "one", "the user's")
    git(project.folder, "commit", "-qam", "Mine")
    project.plan("git log -1 --format=%s >> b.txt")
    editor.turn("reject")
    assert editor.diff() == {"b.txt": ("b\nthe user's\n", "b\nthe user's\nMine\n")}

    project.plan("sed -i 's/^line 1$/first/' a.txt")
    editor.turn("keep")
    assert editor.diff().keys() == {"a.txt"}
    project.edit("a.txt", "line 20", "the user's last")
    project.plan("sed -n '1p;$p' a.txt > seen")
    editor.turn("apply")
    assert editor.diff().keys() == {"a.txt", "seen"}
    assert project.read("seen") == "first\nthe user's last\n" and project.read("b.txt") == "b\nthe user's\n"
    assert project.read("a.txt").startswith("first\n") and project.read("a.txt").endswith("the user's last\n")
    assert [each.kind for each in client.list_sessions() if each.cwd == editor.cwd] == ["mock"] * 4


def test_an_edit_of_the_users_is_never_overwritten(project):
    editor = Editor(project).new()
    project.plan("echo agent > b.txt; echo kept > c.txt")

    def edit_and_apply():
        project.edit("b.txt", "b", "the user's")
        return "apply"

    editor.turn(edit_and_apply)
    assert "The changes were not applied" in editor.shown()
    assert git(project.folder, "status", "-s") == b" M b.txt\n"
    editor.turn(text="/apply")
    assert "do not fit your folder" in editor.shown()
    project.plan()
    editor.turn("apply")
    assert "b.txt: it has changed where the patch changes it" in editor.shown()
    assert "as the user has them: b.txt" in editor.text()
    assert (project.read("b.txt"), project.read("c.txt")) == ("the user's\n", "kept\n")


def test_a_new_process_carries_a_thread_on(project):
    first = Editor(project).new()
    project.plan({"say": "Wrote it."}, "echo one >> b.txt")
    first.turn("reject", text="Write it.")
    project.plan("echo two > c.txt")
    first.turn(None, text="Again.")
    assert first.peer.leave() == 0

    second = Editor(project)
    (listed,) = second.peer.call("session/list", cwd=second.cwd)["sessions"]
    assert (listed["sessionId"], listed["title"]) == (first.id, "Write it.")
    second.reopen("session/load", first.id)
    assert second.text("user_message_chunk") == "Write it.Again."
    assert second.text().split("\n\n") == [
        "Wrote it.",
        *(f"These changes were {x}." for x in ("rejected", "kept in the sandbox")),
    ]
    assert [row["status"] for row in second.rows().values()] == ["completed"] * 2
    second.turn("apply", text="/apply")
    assert git(project.folder, "status", "-s") == b"?? c.txt\n"

    second.peer.heard.clear()
    assert second.reopen("session/resume", first.id).peer.heard == []
    (project.folder / "c.txt").unlink()
    project.plan()
    second.turn()
    assert second.text().startswith("Mock turn 3: go") and "applied your last changes" in second.text()


def test_approvals_go_to_the_editor(project):
    project.plan("touch allowed", "touch denied", "touch unanswered")
    editor = Editor(project, "--ask").new()
    editor.turn("allow", "deny", None, "keep")
    assert [question["title"] for question in editor.questions[:2]] == ["touch allowed", "touch denied"]
    assert editor.diff().keys() == {"allowed"}
    editor.turn(text="/reject")
    editor.turn(text="/apply")
    assert editor.text() == "No changes are waiting."


def test_what_was_done_before_a_cancel_a_failure_or_a_hang_up_is_kept(project, client):
    def is_asleep():
        return [row["status"] for row in editor.rows().values()] == ["completed", "in_progress"]

    editor = Editor(project).new()
    project.plan("touch cancelled", "sleep 600")
    request = editor.begin("go")
    editor.until(is_asleep)
    assert (
        "middle of a turn"
        in editor.finish(editor.peer.send("session/prompt", sessionId=editor.id, prompt=[]))["message"]
    )
    editor.cancel()
    assert editor.finish(request) == "cancelled"
    assert [row["status"] for row in editor.rows().values()] == ["completed", "failed"]

    request = editor.begin("Cancelled before it starts.")
    editor.cancel()
    assert editor.finish(request) == "cancelled"

    project.plan("touch failed", {"fail": "It broke."})
    assert editor.finish(editor.begin("go"))["message"] == "It broke."

    project.plan("touch left", "sleep 600")
    editor.begin("go")
    editor.until(is_asleep)
    assert editor.peer.leave() == 0
    assert {job.state for job in client.jobs.list(labels={"thread": editor.id})} == {"ended"}

    editor = Editor(project).reopen("session/resume", editor.id)
    request = editor.begin("/apply")
    editor.until(lambda: any("id" in each for each in editor.peer.heard))
    editor.cancel()
    assert editor.finish(request) == "cancelled"
    editor.turn("apply", text="/apply")
    assert git(project.folder, "status", "-s") == b"?? cancelled\n?? failed\n?? left\n"


def test_changes_that_fail_the_check_are_shown_and_not_offered(project):
    editor = Editor(project, "--check", "grep -x right b.txt", "--retries", "0").new()
    project.plan("echo wrong > b.txt")
    editor.turn()
    assert "Run the check" in editor.shown() and "not accepted" in editor.shown()
    assert {row["status"] for row in editor.rows().values()} <= {"completed", "failed"}
    project.plan("sed -i s/wrong/right/ b.txt")
    editor.turn("apply")
    assert "The check failed before, and passes" in editor.shown() and project.read("b.txt") == "right\n"


def test_prompts_and_bad_requests(project):
    (project.folder / "pinfold.toml").write_text('check = "false"\nattempts = 3\n')
    editor = Editor(project).new([{"name": "theirs", "command": "/bin/false", "args": [], "env": []}])
    link = {"type": "resource_link", "name": "x", "uri": (project.folder / "my file.py").as_uri() + "#L3"}
    attached = {"type": "resource", "resource": {"uri": (project.folder / "a.txt").as_uri(), "text": "unsaved"}}
    assert editor.finish(editor.begin("See", link, "and", attached)) == "end_turn"
    assert editor.text() == (
        "Mock turn 1: See `my file.py#L3` and `a.txt`\n\n`a.txt`, as the user's editor shows it:\n```\nunsaved\n```"
    )
    assert "MCP servers are not used" in editor.shown()

    def refusal(method, **params):
        return editor.peer.answer(editor.peer.send(method, **params))["error"]

    assert "only text" in editor.finish(editor.begin({"type": "image", "data": "", "mimeType": "image/png"}))["message"]
    assert "prompt is empty" in editor.finish(editor.begin(" "))["message"]
    assert refusal("session/prompt", sessionId="other", prompt=[])["code"] == -32002
    assert refusal("session/load", sessionId="other", cwd=editor.cwd, mcpServers=[])["code"] == -32002
    assert "this thread works on" in refusal("session/load", sessionId=editor.id, cwd="/usr", mcpServers=[])["message"]
    assert "absolute" in refusal("session/new", cwd="here", mcpServers=[])["message"]
    assert "no folder" in refusal("session/new", cwd=f"{editor.cwd}/missing", mcpServers=[])["message"]
    (project.folder / "pinfold.toml").write_text('allow_hosts = ["example.invalid"]\n')
    assert "pinfold trust" in editor.finish(editor.begin("go"))["message"]


@pytest.mark.parametrize("kind", ["claude-code", "codex"])
def test_a_real_agent_remembers_a_cancelled_turn_and_sees_the_users_edit(project, model, kind):
    project.use(model)
    model.add(Reply(shell="echo early > c.txt"), Reply("Held up here.", hold=(never := threading.Event())))
    editor = Editor(project, "--agent", kind).new()
    request = editor.begin("The word is quince.")
    eventually(lambda: len(model.requests) == 2)
    editor.cancel()
    assert editor.finish(request) == "cancelled"
    never.set()
    project.edit("b.txt", "b", "the user's")
    model.add(Reply(shell="cat b.txt >> c.txt"), "Done.")
    editor.turn("apply", text="Go on.")
    assert project.read("c.txt") == "early\nthe user's\n"
    assert "The word is quince." in json.dumps(model.requests[-1].body) and editor.text().startswith("Done.")
