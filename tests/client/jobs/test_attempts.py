import anyio
import pytest

import pinfold
from pinfold.common.globs import Globs
from pinfold.testing import Reply, ScriptedModel

FIX = "echo 42 > answer"


async def compete(jobs, *commands, **fields):
    """One mock attempt for each command. They get them in order once all are at work, so none is stopped before."""
    at_work = []

    async def hand_over():
        numbers = {int((await jobs.client.get_session(each)).labels["attempt"]): each for each in at_work}
        for number, command in enumerate(commands, 1):
            await jobs.client.processes.run(numbers[number], "cat > /tmp/x; mv /tmp/x /tmp/go", stdin=command)

    async with anyio.create_task_group() as tasks:

        def on_event(event):
            if event.type == "agent.tool.start":
                at_work.append(event.session_id)
                if len(at_work) == len(commands):
                    tasks.start_soon(hand_over)

        work = "until [ -e /tmp/go ]; do sleep 0.1; done; sh /tmp/go"
        return await jobs.run(work, attempts=len(commands), on_event=on_event, **{"retries": 0} | fields)


async def test_the_smallest_passing_patch_wins(jobs):
    result = await compete(jobs, f"{FIX}; seq 9 > extra", "echo 4 > answer", FIX)
    assert [(each.verdict, each.winner) for each in result.attempts] == [
        ("fixed", False),
        ("failed", False),
        ("fixed", True),
    ]
    assert (result.session_id, result.patch) == (result.attempts[2].session_id, result.attempts[2].patch)
    assert result.attempts[0].files_in_common == ["answer"]
    assert len(jobs.sessions) == 3 and len({session.labels["job"] for session in jobs.sessions}) == 1


async def test_doing_nothing_does_not_beat_work(jobs):
    result = await compete(jobs, "true", FIX, check="true")
    assert [(each.verdict, each.winner) for each in result.attempts] == [("passed", False), ("passed", True)]


async def test_first_stops_the_others(jobs):
    result = await compete(jobs, "sleep 999", FIX, first=True)
    assert result.ok and [each.reason for each in result.attempts] == ["stopped", "completed"]


async def test_agents_are_dealt_in_turn_and_the_cheapest_of_equals_wins(jobs):
    with ScriptedModel([Reply(shell=FIX), "Done."]) as model:
        result = await jobs.run(
            agent=["codex", "mock"],
            attempts=3,
            model_api={"codex": model.model_api("codex")},
            options={"mock": {"script": [[{"run": FIX}]]}},
            retries=0,
        )
    assert [(each.agent, each.winner) for each in result.attempts] == [
        ("codex", False),
        ("mock", True),
        ("codex", False),
    ]
    assert result.usage.input_tokens == 300 and result.usage.cost_usd > 0


async def test_one_budget_holds_for_all_attempts(jobs):
    with ScriptedModel([Reply(shell="echo more >> answer", output_tokens=100_000, times=None)]) as model:
        settings = {"model": "claude-sonnet-4-5", "model_api": model.model_api("claude-code"), "budget": {"usd": 4}}
        result = await jobs.run(agent="claude-code", attempts=2, **settings)
    assert [each.reason for each in result.attempts] == ["budget"] * 2
    assert result.error == "the job has spent its $4; raise 'budget.usd'"
    assert 4 < result.usage.cost_usd < 6.1  # three or four calls of $1.50; a cap for each would allow six
    assert not result.ok and b"+more" in result.patch


@pytest.mark.parametrize(
    ("usd", "pool_usd", "cause", "cure"),
    [(50, 1, "the pool 'team-50' has spent its $1", "budget.pool"), (1, 50, "the job has spent its $1", "budget.usd")],
)
async def test_a_job_with_a_cap_and_a_pool_blames_the_one_that_is_spent(jobs, usd, pool_usd, cause, cure):
    budget = {"usd": usd, "pool": {"name": f"team-{usd}", "usd": pool_usd}}
    with ScriptedModel([Reply(shell="true", output_tokens=100_000, times=None)]) as model:
        settings = {"model": "claude-sonnet-4-5", "model_api": model.model_api("claude-code"), "budget": budget}
        result = await jobs.run(agent="claude-code", check=None, **settings)
    assert (result.reason, result.problem.cause, result.problem.cure) == ("budget", cause, cure)
    assert result.error.startswith(f"{cause}; ")


async def test_a_missing_key_is_refused_before_any_attempt(jobs):
    with pytest.raises(pinfold.ProviderUnavailable, match="OPENAI_API_KEY"):
        await jobs.run(agent=["mock", "codex"])
    assert (jobs.sessions, jobs.events) == ([], [])


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"check": " "}, "check is empty"),
        ({"prompt": ""}, "prompt is empty"),
        ({"agent": "claude"}, "claude-code"),
        ({"agent": ["mock", "codex"], "attempts": 1}, "one for each agent"),
        ({"retries": -1}, "retries"),
        ({"protect": [""]}, "cannot protect"),
        ({"protect": ["../x"]}, "cannot protect"),
        ({"protect": ["*.{js,ts}"]}, "braces"),
        ({"agent": ["codex", "claude-code"], "model_api": {"api_key": "made-up"}}, "cannot serve both"),
        ({"agent": ["codex", "claude-code"], "model": "a"}, '"codex": "MODEL"'),
        ({"model": {"codex": "gpt-5.5"}}, "not one of the job's agents"),
        ({"workspace": {"mode": "direct"}}, "need copies"),
    ],
)
async def test_nonsense_is_refused(jobs, fields, words):
    with pytest.raises(pinfold.InvalidParams, match=words):
        await jobs.run(**fields)


@pytest.mark.parametrize(
    ("globs", "matched"),
    [
        (["tests/**"], ["tests", "tests/a.py", "tests/data/b"]),
        (["tests/*"], ["tests", "tests/a.py", "tests/data/b"]),
        (["tests/"], ["tests", "tests/a.py", "tests/data/b", "lib/tests/c"]),
        (["./tests"], ["tests", "tests/a.py", "tests/data/b"]),
        (["/my/project/tests/a.py\r"], ["tests/a.py"]),
        (["*.lock"], ["a.lock", "lib/b.lock"]),
        (["./*.lock"], ["a.lock"]),
        (["./tests", "!tests/data/"], ["tests", "tests/a.py"]),
        (["#x"], ["#x"]),
    ],
)
def test_globs(globs, matched):
    paths = ["tests", "tests/a.py", "tests/data/b", "lib/tests/c", "a.lock", "lib/b.lock", "contests", "#x"]
    assert list(filter(Globs(globs, "/my/project").matches, paths)) == matched
