"""The page of a job or a session, in Chromium."""

import json
import re

from support.reports import HOSTILE
from support.repos import git
from support.rpc import eventually

CHECK = "echo found $(cat answer); grep -qx 42 answer"
FIX = {"write": "answer", "content": "42\n"}
# The gateway refuses the name before it looks it up.
BLOCKED = {"run": "python3 -c 'import urllib.request as r; r.urlopen(\"http://example.invalid/\")'"}


def say(page, text):
    page.fill("#composer textarea", text)
    page.press("Enter", ctrl=True)


def test_a_session_streams_and_is_steered(page, client, mock_session):
    first = [{"think": "Hm."}, {"say": "Looking."}, BLOCKED, {"chunks": 10_000, "per_second": 10}]
    session = mock_session(first, [FIX], [{"write": "later"}])
    page.open(f"sessions/{session}")
    page.see("#head", "Your turn")
    page.press("r")
    page.type("Begin")
    page.press("Enter", ctrl=True)
    page.see(".prompt", "Begin")
    page.see(".remark", "Blocked example.invalid:80")
    page.see("#side .hosts", "example.invalid:80")
    page.click(".tool summary", "failed")
    page.see(".tool .output", "403")
    page.see(".open-text", "0 1 2 3 ")
    page.go(page.evaluate("location.href"))  # A page that opens in the middle of a text has its start too.
    shown = len(page.see(".open-text").split())
    page.see(".open-text", " ".join(map(str, range(shown + 3))))

    say(page, "Rather fix it")
    page.see(".toast", "Queued")
    page.click("#head button", "Interrupt")
    page.see(".ending", "Interrupted")
    page.see(".ending", "1 file changed")
    say(page, "One more")
    page.see(".feed li:nth-child(3 of :has(.ending))")
    live = page.each(".feed li", "e.innerText")
    page.go(page.evaluate("location.href"))
    assert page.each(".feed li", "e.innerText") == live

    page.click("li:nth-child(2 of :has(.ending)) button", "Fork here")
    page.click("#fork button.primary")
    page.see("#head a", f"Fork of {session[:8]}")
    [fork] = client.list_sessions(labels={"forked-from": session})
    page.click("#tab-changes")
    page.see(".add", "42")
    assert page.each(".path") == ["answer"]
    page.click("#head button", "Stop")
    page.see("#head .state", "Stopped")
    assert [client.get_session(each).state for each in (fork.session_id, session)] == ["ended", "idle"]


def test_attempts_stand_side_by_side(page, client, mock_job):
    turn = [{"run": "until test -e /tmp/go; do sleep 0.05; done; cat /tmp/go > answer"}]
    job = mock_job(turn, attempts=2, check=CHECK, retries=0)
    page.open(f"jobs/{job}")
    for number, answer in ((1, 40), (2, 42)):
        page.see(f"#feed-{number} .tool.running")
        [session] = client.jobs.get(job).attempts[number - 1].session_ids
        client.processes.run(session, f"echo {answer} > /tmp/answer; mv /tmp/answer /tmp/go")
        page.see(f"#top-{number} .pill", "Fixed" if answer == 42 else "Check failed")
    page.see("#top-2", "Winner")
    page.see("#patch-1 .add", "40")
    page.see("#patch-2 .add", "42")
    (left, top), (right, other_top) = page.each(".attempts .card", "[e.offsetLeft, e.offsetTop]")
    assert left < right and top == other_top
    page.see("#open-apply", "Apply attempt 2")

    page.press("4")
    page.see("#output", "found 42")
    page.click("[aria-label=Attempt] a", "1")
    page.see("#output", "found 40")
    page.click("#open-apply")
    page.click("#apply button.primary")
    page.see("#apply .error", "the patch was rejected")
    cwd = client.jobs.get(job).cwd
    assert git(cwd, "status", "--short") == b""
    page.click("[name=force]")
    page.click("#apply button.primary")
    page.see(".toast", "Applied changes to 1 file")
    assert b"+40" in git(cwd, "diff")

    page.open(f"sessions/{session}")
    page.see("[aria-label=Attempt] [aria-current]", "2")


def test_a_comment_on_a_line_is_followed_up_and_the_patch_is_taken(page, client, mock_job, project, tmp_path):
    git(project, "config", "user.name", "Test")
    git(project, "config", "user.email", "test@example.invalid")
    job = mock_job([FIX], check=CHECK, wait=True)
    page.open(f"jobs/{job}/changes")
    for key in ("j", "ArrowDown", "ArrowDown", "Enter"):
        page.press(key)
    page.type("Say why in the notes")
    page.press("Enter", ctrl=True)
    page.see(".prompt", "On answer, line 1:\n> 42")
    page.see("#head a", "Follow-up to")
    page.see(".outcome", "Fixed")
    [_, later] = client.jobs.list()
    assert (later.check, later.verdict, later.task) == (CHECK, "fixed", "Say why in the notes")

    page.call("Browser.setDownloadBehavior", behavior="allow", downloadPath=str(tmp_path))
    page.click("#download")
    eventually((saved := tmp_path / f"{later.session_id}.patch").exists)
    assert saved.read_bytes() == client.workspace.diff(later.session_id).patch

    page.click("#open-apply")
    page.click("[value=branch]")
    page.fill("[name=branch]", "no good")
    page.press("Enter")
    page.see("#apply .error", "no good")
    page.fill("[name=branch]", "fix/answer")
    page.press("Enter")
    page.see(".toast", "Added 1 commit to the branch fix/answer")
    assert (git(project, "show", "fix/answer:answer"), (project / "answer").read_text()) == (b"42\n", "41\n")
    page.click("#open-apply")
    page.click("#apply button.primary")
    page.see(".toast", "Applied changes to 1 file")
    assert (project / "answer").read_text() == "42\n"


def test_only_the_patch_that_was_shown_is_applied(page, client, mock_session, project):
    session = mock_session([FIX], [{"write": "unseen"}], prompt="Fix it", keep_alive=True)
    page.open(f"sessions/{session}/changes")
    page.click(".del i")  # The patch on the page now waits for the comment.
    page.type("Half a thought")
    client.post_message(session, "More")
    eventually(lambda: len(client.workspace.summary(session).files) == 2)
    page.click("#open-apply")
    page.click("#apply button.primary")
    page.see("#apply .error", "has changed since")
    assert git(project, "status", "--short") == b""
    page.press("Escape")
    assert page.each("#comment textarea", "e.value") == ["Half a thought"]
    page.click("#comment button", "Cancel")
    page.see(".path", "unseen")


def test_a_running_job_is_stopped(page, client, mock_job):
    job = mock_job([FIX, {"run": "sleep 600"}], check=CHECK)
    page.open(f"jobs/{job}")
    page.see(".tool.running", "sleep 600")
    page.click("#head button", "Stop")
    page.see(".outcome", "Stopped")
    assert [file.path for file in client.jobs.get(job).result.files] == ["answer"]


def test_it_carries_on_across_a_restart_with_no_gap(page, client, console, mock_session):
    steps = [{"say": f"line {n}"} for n in range(6)]
    session = mock_session([*steps[:3], {"chunks": 120, "per_second": 60}, *steps[3:]])
    page.open(f"sessions/{session}")
    page.evaluate("window.isSamePage = true")
    client.post_message(session, "Talk")
    page.see(".said", "0 1 2 ")
    page.fill("#composer textarea", "a draft")
    console.daemon.kill()
    page.see("#daemon-down", "The daemon is not running")
    console.daemon.start()
    page.see(".ending", "Turn done")
    page.see_no("#daemon-down")
    said = [step["say"] for step in steps]
    assert page.each(".said", "e.innerText.trim()") == [*said[:3], " ".join(map(str, range(120))), *said[3:]]
    assert page.evaluate("[window.isSamePage, composer.elements.text.value]") == [True, "a draft"]


def test_a_long_conversation_opens_at_its_end_and_pages_back(page, client, mock_session):
    session = mock_session([{"say": f"n{n}"} for n in range(700)])
    page.open(f"sessions/{session}")
    client.post_message(session, "Count")
    for _ in ("as it was streamed", "as it was stored"):
        page.see(".ending")
        page.until("(e => e.scrollHeight - e.scrollTop - e.clientHeight < 2)(document.querySelector('.feed'))")
        while (shown := len(page.each(".said"))) < 700:
            page.click(".earlier:not([aria-busy])")
            page.until(f"document.querySelectorAll('.said').length > {shown}")
        assert page.each(".said", "e.innerText") == [f"n{n}" for n in range(700)]
        page.open(f"sessions/{session}")
        assert len(page.each(".said")) < 300


def test_what_an_agent_writes_stays_text_on_every_page_at_any_width(page, client, console, mock_job):
    text = HOSTILE.replace("\0", "").replace("\ud800", "") + "W" * 300
    name = re.sub(r"[/\n\r]", "", text)[:120]
    steps = [{"say": text}, {"think": text}, {"write": name, "content": text}, {"run": f"cat ./*; exit 1 # {name}"}]
    ask = {"rules": [{"action": "ask", "match": "wait*"}]}
    ended = mock_job(steps, prompt=text, labels={name: name}, check="cat ./*; false", retries=0, attempts=2, wait=True)
    asking = mock_job([{"run": f"wait # {text}"}], prompt=text, policy=ask)
    eventually(client.approvals.list)
    tabs = [f"jobs/{ended}/{tab}" for tab in ("attempts", "conversation", "changes", "check")]
    page.emulate("dark", 360, 700)
    for path in ("", f"jobs/{asking}", *tabs):
        page.open(path)
        page.see("#link", "Live")
        page.evaluate("document.querySelectorAll('details').forEach(e => e.open = true)")
        assert "<script>alert(1)</script>" in page.see("main") and "\u202e" not in page.see("main"), path
        assert page.each("main :is(script, img, iframe, [onerror], [style])") == [], path
        assert all(link.startswith(console.address) for link in page.each("main a", "e.href")), path
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path
    page.open("?q=" + json.dumps('"><b id=x>'))
    assert page.each("#x") == []


def test_the_theme_is_the_systems_until_another_is_chosen(page):
    def is_dark():
        return page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 22, 24)"

    page.open()
    assert not is_dark()
    page.emulate("dark")
    assert is_dark()
    page.click("#theme")
    page.open("new")
    assert not is_dark()
    page.click("#theme")
    assert is_dark()
