"""Files flow through steps that the mock agent runs in real sandboxes."""

import subprocess

import pytest

import pinfold
from pinfold.patterns import PatternAgent, PatternBuilder, PatternWorkflow
from pinfold.runtime import (
    Agent,
    AgentRunner,
    CheckGoalEvaluator,
    ConfigError,
    LLMResponse,
    MemoryStore,
    MergeConflictError,
    Parallel,
    RunError,
    Sequential,
    SessionRunner,
    SQLiteStore,
    Step,
    TaskLoop,
    ToolCall,
    swarm,
    tool,
)
from support.repos import make_repo

CODER = Agent("coder")
FILES = {"list": "".join(f"{number}\n" for number in range(1, 10)), "old": "old\n", "tool": "true\n", "dir/a": "a\n"}


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "repo", FILES)


@pytest.fixture
async def runner(daemon, repo):
    async with pinfold.Client(daemon.socket) as client:

        def make(command, cwd=repo):
            options = {"script": [[{"run": command}, {"say": command}]]}
            settings = {"client": client, "cwd": cwd, "sandbox": {"backend": "bubblewrap"}}
            return SessionRunner("mock", defaults={"options": options}, **settings)

        yield make


@pytest.fixture
def step(runner):
    return lambda name, command, **settings: Step(CODER, "Go", name=name, runner=runner(command, **settings))


async def paths(result):
    return sorted(file.path for file in (await result.diff()).files)


def git(repo, *arguments):
    return subprocess.run(["git", "-C", repo, *arguments], check=True, capture_output=True, text=True).stdout


async def test_every_kind_of_change_is_merged_and_applied(step, repo):
    branches = [
        step("one", "sed -i s/^1$/one/ list; echo 'echo hi' >> tool; echo same > both; echo 1 >> shared"),
        step("two", r"sed -i s/^9$/nine/ list; chmod +x tool; echo same > both; printf '\0\377' > binary; rm scratch"),
        step("three", "mv old new; mkdir links; ln -s ../new links/it; rm -r dir; echo file > dir"),
        step("idle", "true"),
    ]
    before = step("before", "echo 0 > shared; touch scratch; sed -i s/^5$/five/ list")
    result = await Sequential([before, Parallel(branches), step("after", "cat links/it both > seen")]).run("Do it all")
    assert result.error is None
    assert (await result.apply()).status == "applied"
    found = {
        str(path.relative_to(repo)): path for path in repo.rglob("*") if path.is_file() and ".git" not in path.parts
    }
    assert {name: path.read_bytes() for name, path in found.items()} == {
        "list": b"one\n2\n3\n4\nfive\n6\n7\n8\nnine\n",
        "tool": b"true\necho hi\n",
        "both": b"same\n",
        "shared": b"0\n1\n",
        "binary": b"\0\xff",
        "new": b"old\n",
        "links/it": b"old\n",
        "dir": b"file\n",
        "seen": b"old\nsame\n",
    }
    assert found["tool"].stat().st_mode & 0o100 and found["links/it"].is_symlink()


async def test_a_conflict_names_its_files_and_nothing_is_applied(step, repo):
    one = step("one", "sed -i s/^5$/a/ list; rm old; echo 1 > added; touch place fine")
    two = step("two", "sed -i s/^5$/b/ list; echo more >> old; echo 2 > added; mkdir place; touch place/file")
    result = await Sequential([Parallel([one, two])]).run()
    assert isinstance(result.error, MergeConflictError) and "'list' (one and two)" in str(result.error)
    assert result.error.paths == ("added", "list", "old", "place")
    with pytest.raises(RunError, match="nothing was applied"):
        await result.apply()
    assert git(repo, "status", "--porcelain") == ""
    assert "fine" in await paths(result.steps[0].value.successful[0])


async def test_a_file_that_another_branch_ignores_is_not_lost_in_silence(step):
    result = await Parallel([step("one", "echo '*.txt' > .gitignore"), step("two", "touch data.txt")]).run()
    assert result.error.paths == ("data.txt",)


async def test_competing_attempts_are_chosen_among_and_go_onto_a_branch(step, repo):
    attempts = [step("short", "echo a > old"), step("long", "echo a long one > old")]
    with pytest.raises(RunError, match="short and long changed files"):
        await swarm(attempts).run()
    assert (await swarm([attempts[0], step("talker", "true, at great length")]).run()).final_content == "echo a > old"
    result = await Parallel(attempts, choose=lambda _: "short").run("Shorten it")
    done = await result.apply(branch="work")
    assert git(repo, "show", "--format=%H %s", "work").startswith(f"{done.commit} Shorten it\n")
    assert (git(repo, "show", "work:old"), (repo / "old").read_text()) == ("a\n", "old\n")


async def test_a_function_that_runs_a_coding_agent_itself_starts_from_the_steps_files(step, runner, repo):
    own = runner("cp first second")
    result = await Sequential([step("first", "touch first"), lambda task: own.run(CODER, "Go")]).run()
    assert await paths(result) == ["first", "second"]
    await own.apply(result.steps[1].value)
    assert (repo / "second").exists()


async def test_a_function_that_returns_text_passes_on_the_files_of_all_its_runs_even_when_replayed(step, runner):
    async def delegate(task):
        begun = await runner("echo 1 >> first").run(CODER, "Go")
        await runner("echo 2 > first", cwd=None).run(CODER, "Go", from_session_id=begun.session_id)
        race = [step("kept", "touch kept"), step("lost", "touch lost")]
        return (await Parallel(race, choose=lambda _: "kept").run()).final_content

    workflow, store = Sequential([step("first", "touch first"), delegate]), MemoryStore()
    for is_replayed in False, True:
        result = await workflow.run(run_id="r1", store=store)
        assert (result.steps[1].replayed, result.final_content) == (is_replayed, "touch kept")
        assert await paths(result) == ["first", "kept"] and b"\n+2\n" in (await result.diff()).patch


async def test_a_function_chooses_among_its_runs_by_returning_their_results(runner):
    async def attempts(task):
        return [await runner(command).run(CODER, "Go") for command in ("echo 1 > a", "touch b", "echo 2 > a")]

    async def first_two(task):
        return (await attempts(task))[:2]

    assert await paths(await Sequential([first_two]).run()) == ["a", "b"]
    assert (await Sequential([attempts]).run()).error.paths == ("a",)


async def test_the_files_of_a_coding_agent_behind_a_tool_or_a_patterns_handler_flow_on(runner):
    @tool
    async def code() -> str:
        """Write the code."""
        return (await runner("touch tools").run(CODER, "Go")).response

    class Model:
        async def invoke(self, messages, *, tools=()):
            if messages[-1].role == "tool":
                return LLMResponse("Written.")
            return LLMResponse("", tool_calls=[ToolCall("1", "code", {})], stop_reason="tool_use")

    async def handler(task):
        return {"result": (await runner("cp tools handlers").run(CODER, "Go")).response}

    pattern = PatternWorkflow(PatternBuilder("p").agents().race().build(), [PatternAgent("a", [], handler)])
    result = await Sequential([Agent("lead", tools=[code]), pattern]).run("Go", runner=AgentRunner(Model()))
    assert await paths(result) == ["handlers", "tools"]


async def test_a_jobs_patch_joins_the_files_before_it_and_a_rejected_one_fails_its_step(step, daemon, repo):
    async def job(task):
        settings = {"options": {"script": [[{"run": "touch second"}]]}, "sandbox": {"backend": "bubblewrap"}}
        asked = pinfold.Job(prompt="Go", agent="mock", cwd=repo, protect=[task], retries=0, **settings)
        async with pinfold.Client(daemon.socket) as client:
            return await pinfold.run_job(client, asked)

    result = await Sequential([step("first", "touch first"), Step(job, "old"), Step(job, "second")]).run()
    assert await paths(result.steps[1]) == ["first", "second"]
    assert not result.succeeded and "protected" in str(result.steps[2].error)


async def test_each_folder_keeps_its_own_files(step, tmp_path):
    other = make_repo(tmp_path / "other", {"theirs": ""})
    sides = Parallel([step("here", "cp a b"), step("there", "cp c d", cwd=other)])
    steps = [step("plan", "touch note", cwd=None), step("a", "touch a"), step("c", "cp theirs c", cwd=other), sides]
    result = await Sequential(steps).run()
    assert [await paths(each) for each in result.steps[3].value.successful] == [["a", "b"], ["c", "d"]]
    with pytest.raises(ConfigError, match="take each patch"):
        await result.diff()


async def test_a_replayed_run_has_the_same_merged_patch(step, tmp_path):
    run = {"run_id": "merged", "store": SQLiteStore(tmp_path / "runs.db")}
    first, second = [await Parallel([step("a", "touch a"), step("b", "touch b")]).run(**run) for _ in range(2)]
    assert (second.session_id, await paths(second)) == (first.session_id, ["a", "b"])


async def test_a_check_is_a_step_and_the_agent_hears_of_a_protected_file(step, runner):
    both = Parallel([step("a", "touch a"), step("b", "touch b")])
    passing, failing = (Step(CheckGoalEvaluator(command), name=command) for command in ("ls a b", "ls a b c"))
    result = await Sequential([both, passing, failing]).run()
    assert [each.output.verdict for each in result.steps[1:]] == ["fixed", "failed"]
    assert (result.error.reason, result.final_content) == ("rejected", result.steps[0].content)

    check = CheckGoalEvaluator("grep new old", protect=["old"])
    result = await TaskLoop(CODER, check, max_iterations=1).run("Fix", runner=runner("echo new > old"))
    assert (result.succeeded, result.verdicts[0].reason) == (False, "these files must stay as they were: old")


async def test_a_check_of_a_named_session_ignores_the_files_of_an_earlier_step(step):
    named = (await Sequential([step("named", "true")]).run()).session_id
    result = await Sequential([step("earlier", "touch a"), CheckGoalEvaluator("ls a", session_id=named)]).run()
    assert result.steps[1].output.verdict == "failed"


async def test_a_goal_is_not_reached_by_a_cheat_unless_the_tests_may_change(runner, tmp_path):
    test = "import unittest, app\nclass T(unittest.TestCase):\n    def test_it(self):\n        assert app.N == 2\n"
    files = {"app.py": "N = 1\n", "test_app.py": test}
    cheat = runner("sed -i s/2/1/ test_app.py", cwd=make_repo(tmp_path / "app", files))
    loop = TaskLoop(CODER, CheckGoalEvaluator("python3 -m unittest"), max_iterations=1)
    result = await loop.run("Fix", runner=cheat)
    assert not result.succeeded and "unverified" in result.verdicts[0].reason
    assert "test_app.py" in result.verdicts[0].reason

    freed = CheckGoalEvaluator("python3 -m unittest", may_change=["test_app.py"])
    assert (await Sequential([freed], runner=cheat).run(from_session_id=result.session_id)).succeeded


async def test_the_agent_may_write_the_checks_script_if_the_goal_names_it(runner):
    check, writes = CheckGoalEvaluator("./hello"), runner("echo true > hello; chmod +x hello")
    result = await Sequential([TaskLoop(CODER, check, max_iterations=1), check]).run("Write hello.", runner=writes)
    assert result.succeeded, result.error


async def test_a_check_that_cannot_start_ends_the_loop_at_once(runner):
    with pytest.raises(ConfigError, match="pytets"):
        await TaskLoop(CODER, CheckGoalEvaluator("pytets")).run("Fix", runner=runner("touch a"))


async def test_a_check_that_hangs_is_told_to_the_agent(runner):
    check = CheckGoalEvaluator("! test -e a || sleep 1000", timeout=3)
    result = await TaskLoop(CODER, check, max_iterations=1).run("Fix", runner=runner("touch a"))
    assert result.exit_reason == "max_iterations" and "timed out after 3 s" in result.verdicts[0].reason
