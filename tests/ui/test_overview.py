"""The first page, in Chromium."""

import subprocess
import sys

import pytest

from pinfold.testing import Reply
from support.repos import write_files
from support.rpc import eventually

ASK = {"default": "ask"}


def tasks(page, *wanted):
    page.until(f"[...document.querySelectorAll('[data-row]')].map(e => e.textContent).join() === '{','.join(wanted)}'")


def test_it_follows_the_daemon_and_is_searched_by_keyboard(page, client, mock_job, mock_session):
    page.open()
    page.see(".empty", "No jobs yet")
    fixed = mock_job([{"write": "answer", "content": "42\n"}], prompt="Find the answer", check="grep -x 42 answer")
    assert page.see("tr:has(.pill)", "Fixed").split()[:3] == ["Find", "the", "answer"]
    mock_session([], prompt="Chat", keep_alive=True)
    page.see("tbody tr", "Your turn")
    mock_job([{"sleep": 600}], prompt="Take long")
    tasks(page, "Chat", "Take long", "Find the answer")
    eventually(lambda: page.each("#states a", "e.innerText") == ["All 3", "Your turn 1", "Working 1", "Ended 1"])

    page.click("#states a", "Working")
    tasks(page, "Take long")
    page.press("/")
    page.type("ANSWER")
    page.see(".empty", "Nothing matches")
    page.click("#states a", "All")
    tasks(page, "Find the answer")
    page.go(page.evaluate("location.href"))
    assert page.each("[data-row], [name=q]", "e.value ?? e.textContent") == ["ANSWER", "Find the answer"]

    page.open()
    page.evaluate("document.querySelector('[name=verdict]').focus()")
    page.press("F")
    tasks(page, "Find the answer")
    page.press("Escape")
    page.press("j")
    page.press("Enter")
    page.see("#head h1", "Find the answer")
    client.jobs.delete(fixed)
    page.see(".empty", "Not found")


def test_calls_that_wait_come_first_and_are_answered_there(page, client, mock_job):
    job = mock_job([{"run": "echo 1 > first"}, {"run": "echo 2 > second"}], policy=ASK)
    mock_job([{"sleep": 600}], prompt="A later one")
    page.open()
    page.see("main > :nth-child(2) .question", "echo 1 > first")
    tasks(page, "Fix it", "A later one")
    assert page.evaluate("document.title") == "(1) Overview · Pinfold"
    page.fill(".question [name=reason]", "Not that file")
    mock_job(prompt="Another", wait=True)
    page.see("[data-row]", "Another")
    page.press("Enter")  # The field has kept its text and its focus.
    page.see(".question", "echo 2 > second")
    page.click(".question button", "Allow")
    page.see_no(".question")
    events = list(client.stream_job(job, types=["agent.tool.rejected"]))
    assert ["Not that file" in event.reason for event in events] == [True]
    assert [file.path for file in client.jobs.get(job).result.files] == ["second"]


def test_a_job_is_started_with_the_consoles_key_and_its_spend_is_drawn(page, client, console, project):
    console.model.add(
        Reply("I will **fix** it.", shell="echo 42 > answer", when="Make it 42", input_tokens=50_000),
        Reply("Done.", when="Make it 42"),
    )
    write_files(project, {"pinfold.toml": 'check = "grep -x 42 answer"\nbudget_usd = 1\n'})
    page.open()
    page.press("n")
    page.fill("[name=prompt]", "Make it 42")
    page.fill("[name=folder]", f"{project}-gone")
    page.click("button", "Start the job")
    page.see(".error", "there is no folder")
    page.fill("[name=folder]", str(project))
    page.click("[value=claude-code]")
    page.click("[name=ask]")
    page.click("summary", "Budget")
    page.fill("[name=budget]", "$3")
    page.press("Enter")

    page.see(".said strong", "fix")
    page.see("#dock .question", "echo 42 > answer")
    console.daemon.kill()  # The next daemon lacks the key, and the console offers it again.
    console.daemon.start()
    page.see("#link", "Live")
    eventually(lambda: not client.jobs.list()[0].needs_secrets)
    page.click(".question button", "Allow")
    page.see(".outcome", "Fixed")
    [job] = client.jobs.list()
    assert (job.cap_usd, job.check) == (3, "grep -x 42 answer")
    assert page.see("#cost") == f"${job.usage.cost_usd:.4f} of $3"

    page.press("o")
    page.see(".amount", f"${job.usage.cost_usd:.2f}")
    page.click("#spend a", "30 days")
    page.see("#spend h2", "30 days")
    page.see(".legend", "claude-code")
    ceiling = float(page.each(".level")[0].removeprefix("$"))
    drawn = sum(page.each("rect.series-0", "parseFloat(e.getAttribute('height'))")) / 100 * ceiling
    assert drawn == pytest.approx(job.usage.cost_usd, rel=0.01)


def test_a_job_that_cannot_start_says_why_and_loses_no_typing(page, client, project):
    write_files(project, {"pinfold.toml": 'allow_hosts = ["example.invalid"]\n'})
    page.open("new")
    page.click("[value=mock]")
    page.fill("[name=folder]", str(project))
    page.fill("[name=prompt]", "-")
    page.press("Enter", ctrl=True)
    assert "pinfold trust" in page.see(".error", "is not approved")
    assert client.jobs.list() == []
    (project / "pinfold.toml").unlink()
    page.fill("[name=prompt]", "Two\nlines")
    page.fill("[name=check]", "no-such-program")
    page.click("summary", "Budget")
    page.fill("[name=attempts]", "two")
    page.press("Enter")
    page.see(".error", "attempts")
    page.fill("[name=attempts]", "1")
    page.press("Enter")
    page.see("#error", "no-such-program")
    page.click("#again")
    page.see(".sheet button", "Start the job")
    filled = page.each("[name=prompt], [name=folder], :checked, [name=check]", "e.value")
    assert filled == ["Two\nlines", str(project), "mock", "no-such-program"]
    page.fill("[name=check]", " ")
    page.fill("[name=prompt]", "-")
    page.press("Enter", ctrl=True)
    page.see(".said", "Mock turn 1: -")


def test_the_daemon_is_started_from_the_page_and_a_job_gets_its_key_back(page, client, console):
    api = console.model.model_api("claude-code")
    job = client.jobs.create(prompt="From a shell", model_api=api, sandbox={"setup": "sleep 600"})
    page.open()
    console.daemon.kill()
    try:
        page.see("#daemon-down")
        page.open(f"jobs/{job.job_id}")
        page.see(".empty", "Waiting for the daemon")
        page.click("#daemon-down button")
        page.see("#head", "Needs its key")
        page.press("o")
        page.click("#waiting button", "Offer the console's keys")
        page.see(".toast", "has its key again")
        page.see_no("#waiting .question")
    finally:
        subprocess.run([sys.executable, "-m", "pinfold", "daemon", "stop"], env=console.env, capture_output=True)
        console.daemon.start()
