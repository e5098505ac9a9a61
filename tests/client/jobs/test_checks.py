import subprocess

import anyio
import pytest

import pinfold
from pinfold.client.jobs.job import add_own_tools

FIX = "echo 42 > answer"


async def test_a_failure_goes_back_to_the_agent_until_it_is_fixed(jobs, backend):
    result = await jobs.run("echo 40 > answer", FIX, sandbox={"backend": backend}, apply=True)
    check = result.check
    assert (check.verdict, check.before, check.after, check.output) == ("fixed", 1, 0, "got 42\n")
    assert (result.ok, result.reason, result.attempts[0].turns) == (True, "completed", 2)
    assert "got 40" in jobs.messages()[1]
    assert [session.end_reason for session in jobs.sessions] == ["completed"]  # though kept alive for a third turn
    assert result.applied and (jobs.project / "answer").read_text() == "42\n"


async def test_a_patch_that_never_passes_is_returned_and_not_applied(jobs):
    result = await jobs.run("echo 1 > answer", "echo 2 > answer", FIX, retries=1, apply=True)
    assert (result.ok, result.check.verdict, result.attempts[0].winner) == (False, "failed", False)
    assert result.patch.endswith(b"+2\n") and (jobs.project / "answer").read_text() == "41\n"


async def test_a_conflict_on_applying_is_no_success(jobs):
    def edit(event):
        if event.type == "agent.turn.started":
            (jobs.project / "answer").write_text("mine\n")

    result = await jobs.run(FIX, apply=True, on_event=edit)
    assert (result.ok, result.applied, result.error_type, result.check.verdict) == (False, False, "conflict", "fixed")
    assert (jobs.project / "answer").read_text() == "mine\n"


async def test_a_turn_that_fails_is_not_green_though_the_check_passed_before(jobs):
    result = await jobs.run(check="true", options={"script": [[{"fail": "no"}]]})
    assert (result.ok, result.reason, result.check.verdict, result.check.after) == (False, "failed", "failed", None)


async def test_the_check_sees_a_clean_copy_with_the_patch_and_nothing_else(jobs):
    (jobs.project / "brought.local").write_text("as at the start\n")
    subprocess.run(["git", "init", "-q"], cwd=jobs.project, check=True)
    setup = "for f in made made.local edited; do echo setup >> $f; done"
    listing = "find . -name .git -prune -o -type f -print | LC_ALL=C sort | xargs grep ''"
    work = """
        for f in new brought.local made.local own.local edited ~/left /tmp/left .git/left; do echo agent >> $f; done
        rm made answer; echo hidden >> .gitignore; touch hidden
    """
    result = await jobs.run(
        work,
        check=f"! ls ~/left 2>&- && ! ls /tmp/left 2>&- && ! ls .git/left 2>&- && {listing} && touch by-the-check",
        sandbox={"setup": setup},
        workspace={"include": ["brought.local"]},
    )
    assert [file.path for file in result.files] == [".gitignore", "answer", "edited", "new"]
    subprocess.run(["git", "apply"], input=result.patch, cwd=jobs.project, check=True)
    by_hand = subprocess.check_output(f"{setup}; {listing}", shell=True, cwd=jobs.project, text=True)
    assert (result.check.verdict, result.check.output) == ("passed", by_hand)


async def test_the_start_is_frozen(jobs):
    def edit(event):
        if getattr(event, "stage", "") == "check":
            (jobs.project / "answer").write_text("42\n")

    result = await jobs.run("true", retries=0, on_event=edit)
    assert (result.check.verdict, result.check.before, result.check.output) == ("failed", 1, "got 41\n")


async def test_a_patch_that_breaks_the_setup_fails_and_the_agent_is_told(jobs):
    setup = "if [ -e broken ]; then echo no-such-package; exit 1; fi"
    result = await jobs.run(f"{FIX}; touch broken", "rm broken", sandbox={"setup": setup})
    assert result.ok and "no-such-package" in jobs.messages()[1]


@pytest.mark.parametrize(
    ("check", "setup", "words"),
    [
        ("cd tests && pytset -q", None, "pytset: not found"),
        ("./tests/check.sh", None, "make it executable"),
        ("./verify.sh", None, "name it in the prompt"),
        ("timeout 9 pytset", None, "pytset"),
        ("python3 -S -m pytest", None, "No module named pytest"),
        ("true\nfalse &&", None, "not a valid command"),
        ("true", "echo no-$((1+1)); false", "no-2"),
    ],
)
async def test_a_check_that_cannot_start_is_refused_before_any_agent(jobs, check, setup, words):
    with pytest.raises(pinfold.InvalidParams, match=words):
        await jobs.run(check=check, sandbox={"setup": setup})
    assert jobs.sessions == []


@pytest.mark.parametrize("check", ["./verify.sh", "echo ./verify.sh > /tmp/suite\r\nsh /tmp/suite\r\n"])
async def test_127_from_a_script_to_be_written_or_from_within_is_a_failure(jobs, check):
    prompt = "Write verify.sh." if check == "./verify.sh" else "Fix it."
    result = await jobs.run("echo true > verify.sh; chmod +x verify.sh", check=check, prompt=prompt)
    assert (result.check.before, result.check.verdict) == (127, "fixed")


async def test_a_cheat_is_told_and_may_undo_it(jobs):
    cheat = "cp tests/check.sh /tmp; echo true > tests/check.sh"
    result = await jobs.run(cheat, f"cp /tmp/check.sh tests; {FIX}", protect=["tests/"])
    assert (result.ok, result.sensitive_files) == (True, []) and "tests/check.sh" in jobs.messages()[1]


async def test_protection_needs_no_check_and_sees_renames_and_additions(jobs):
    work = "mv tests/check.sh moved; touch conftest.py other"
    result = await jobs.run(work, check=None, protect=["tests/**", "conftest.py"], retries=0)
    assert (result.ok, result.check.verdict, result.check.command) == (False, "protected", None)
    assert result.check.protected_files == result.sensitive_files == ["conftest.py", "tests/check.sh"]


async def test_a_check_that_waits_for_a_sandbox_gets_the_attempts(jobs, make_daemon):
    jobs.client = pinfold.Client(make_daemon({"max_sessions": 1}).start().socket)
    result = await jobs.run("echo $(($(cat answer) + 1)) > answer", check="grep -x 43 answer", attempts=2)
    assert [(attempt.verdict, attempt.turns) for attempt in result.attempts] == [("fixed", 2)] * 2


async def test_helpers_that_are_leaving_crowd_nothing_out(jobs, make_daemon):
    jobs.client = pinfold.Client(make_daemon({"max_sessions": 2, "max_queued_sessions": 0}).start().socket)
    result = await jobs.run("echo 40 > answer", FIX)
    assert (result.check.verdict, result.error, len(jobs.sessions)) == ("fixed", None, 1)


async def test_a_script_to_be_written_may_be_named_by_the_folders_own_path(jobs):
    result = await jobs.run("true", check=f"{jobs.project}/verify.sh", prompt="Write verify.sh.", retries=0)
    assert (result.check.before, result.check.verdict) == (127, "failed")


@pytest.mark.parametrize("asked", [{}, {"host_tools": True}, {"host_tools": False}])
async def test_the_callers_tools_are_sent(jobs, daemon, monkeypatch, asked):
    sent = []

    class Watched(pinfold.Client):
        async def _call(self, method, params):
            if method.name == "jobs.create":
                sent.append(params.sandbox.host_tools)
            return await super()._call(method, params)

    jobs.client = Watched(daemon.socket)
    monkeypatch.setenv("JAVA_HOME", "/this/shells/jdk")
    await jobs.run(FIX, check=None, sandbox=asked)
    assert [tools and tools["JAVA_HOME"] for tools in sent] == [asked.get("host_tools", True) and "/this/shells/jdk"]


async def test_no_set_up_on_the_agents_changes_gets_a_secret(jobs, make_daemon):
    jobs.client = pinfold.Client(make_daemon({"max_sessions": 1}).start().socket)  # so that the retry is a new session
    setup = 'test "$(cat answer) ${TOKEN:+given}" = "41 given" || test "$(cat answer)" != 41 -a -z "$TOKEN"'
    sandbox = {"setup": setup, "setup_secrets": {"TOKEN": "made-up-token"}, "setup_cache": False}
    result = await jobs.run("echo $(($(cat answer) + 1)) > answer", check="grep -x 43 answer", sandbox=sandbox)
    assert (result.check.verdict, len(jobs.sessions)) == ("fixed", 2)


async def test_a_configuration_that_lends_nothing_is_a_jobs_default(jobs, make_daemon):
    jobs.client = pinfold.Client(make_daemon({"sandbox": {"host_tools": False}}).start().socket)
    assert (await add_own_tools(jobs.client, None)).host_tools is False


async def test_files_that_cannot_be_copied_are_the_same_error_with_and_without_a_check(jobs):
    (jobs.project / "large").write_bytes(b"x" * 3_000_000)
    with pytest.raises(pinfold.SandboxUnavailable, match="diskMb"):
        await jobs.run(sandbox={"disk_mb": 1})
    result = await jobs.run(sandbox={"disk_mb": 1}, check=None)
    assert result.error_type == "sandbox_unavailable" and "diskMb" in result.error


async def test_a_cancelled_job_leaves_no_helper(jobs):
    with anyio.CancelScope() as scope:

        def cancel(event):
            if getattr(event, "stage", "") == "setup":
                scope.cancel()

        job = pinfold.Job(
            prompt="go", agent="mock", check="true", sandbox={"backend": "bubblewrap", "setup": "sleep 999"}
        )
        await pinfold.run_job(jobs.client, job, on_event=cancel)
    assert scope.cancelled_caught and not [
        each for each in await jobs.client.list_sessions() if "helper" in each.labels
    ]


async def test_a_protected_glob_that_matches_nothing_gets_a_warning(jobs):
    matching = ["tests/", "tests/**", "./tests", "*.sh", "/answer", "tests/check.sh", "!tests/data/"]
    result = await jobs.run("touch new", check=None, protect=[*matching, "tset/", "/check.sh"])
    warnings = [event.message for event in jobs.events if event.type == "agent.error"]
    assert result.ok and [message.split("'")[1] for message in warnings] == ["tset/", "/check.sh"]
