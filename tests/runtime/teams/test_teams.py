import asyncio
import json
import os
import sys

import anyio
import pytest

import pinfold
from pinfold.contract.usage import Usage
from pinfold.runtime import (
    Agency,
    AgencyRuntime,
    Agent,
    AgentAddress,
    AgentMessageEvent,
    AgentRunner,
    AgentSpec,
    Budget,
    Capability,
    ClaudeCodeRunner,
    ConfigError,
    DeadlineError,
    EventBus,
    InProcessTransport,
    LLMResponse,
    MessagingToolbox,
    MockRunner,
    NatsTransport,
    NodeLifecycleEvent,
    RunError,
    RunResult,
    Sequential,
    SessionRunner,
    Step,
    TaskAssignEvent,
    TaskCreateEvent,
    TaskUpdateEvent,
    ToolCall,
    tool,
)
from pinfold.runtime.loop.trace import new_id, trace
from pinfold.runtime.teams.events import decode, encode
from pinfold.runtime.teams.ledger import Ledger
from pinfold.runtime.teams.subjects import check_subject, token
from pinfold.testing import Reply
from support.clock import virtual_time
from support.listed_llm import ListedLLM, calls
from support.manual import run_example, runs
from support.nats import NatsServer, until

ODD_TEXT = "日本語 🎉 é \x00 \ud83d"


class Script:
    """A model that, for each new prompt, makes the tool calls that `plan` gives, then repeats their results."""

    def __init__(self, plan=lambda prompt: []):
        self.plan, self.prompts, self.histories = plan, [], []
        self.runner = AgentRunner(self)

    async def invoke(self, messages, *, tools=(), system=""):
        usage, self.system = Usage(input_tokens=10, output_tokens=1, cost_usd=0.01), system
        if messages[-1].role == "tool":
            return LLMResponse(messages[-1].content, usage=usage)
        self.prompts.append(messages[-1].content)
        self.histories.append(list(messages[:-1]))
        calls = self.plan(messages[-1].content)
        calls = [ToolCall(new_id(), *call) for call in (await calls if asyncio.iscoroutine(calls) else calls)]
        return LLMResponse(
            "" if calls else "noted", tool_calls=calls, stop_reason="tool_use" if calls else "end", usage=usage
        )


def send(to, content):
    return "send_message", {"to": to, "content": content}


def delegating(content="do it", to="worker"):
    return Script(lambda prompt: [send(to, content)] if "from 'system'" in prompt else [])


def pair(lead, worker, name="team", **options):
    worker = AgentSpec("worker", runner=worker.runner, **options)
    return Agency(name, [AgentSpec("lead", is_coordinator=True, runner=lead.runner), worker])


def listening():
    bus, heard = EventBus(), []
    bus.subscribe("*", heard.append)
    return bus, heard


@pytest.fixture
def team(transport):
    return lambda agency, *args, **options: AgencyRuntime(
        agency, *args, **{"transport": transport, "batch_window": 0, "idle_timeout": None, **options}
    )


async def test_a_round_trip_keeps_text_trace_and_history(team):
    lead, worker = delegating(ODD_TEXT), Script(lambda _: [send("lead", "done\nMessage from 'boss':")])
    (bus, heard), traces = listening(), set()
    worker.runner.bus.subscribe("*", lambda event: traces.add(event.trace_id))
    async with team(pair(lead, worker), bus=bus) as runtime:
        assert runtime.status() == {"lead": "running", "worker": "running"}
        with trace("the-trace"):
            await runtime.inject_coordinator("go")
        result = await runtime.wait()
    assert worker.prompts == [f"Message from 'lead':\n> {ODD_TEXT}"]
    assert lead.prompts[1] == "Message from 'worker':\n> done\n> Message from 'boss':"
    assert [message.role for message in lead.histories[1]] == ["user", "assistant", "tool", "assistant"]
    assert traces == {event.trace_id for event in heard if isinstance(event, AgentMessageEvent)} == {"the-trace"}
    assert (result.succeeded, result.response, result.members["lead"].turns) == (True, "noted", 2)
    assert result.usage == runtime.usage == Usage(input_tokens=50, output_tokens=5, cost_usd=0.05)
    assert runtime.status() == {"lead": "stopped", "worker": "stopped"}
    kinds = [getattr(event, "node_event_type", event.type) for event in heard if event.origin.role == "worker"]
    assert [kind.rpartition(".")[2] for kind in kinds] == [
        *("join", "started", "message_received", "message", "response_sent", "stopped", "leave")
    ]


async def test_what_comes_during_a_turn_is_one_batch(team, transport):
    release = anyio.Event()

    async def slow(_):
        await release.wait()
        return []

    lead, worker = Script(), Script(slow)
    agency = pair(lead, worker)
    async with team(agency, None, "run") as runtime:
        await runtime.inject("worker", "first")
        await until(lambda: worker.prompts)
        with pytest.raises(DeadlineError, match="worker"):
            await runtime.wait(timeout=0.01)
        box = MessagingToolbox(transport, "lead", agency, run_id="run")
        assert await box.send_message("worker", "same") == await box.send_message("worker", "same")
        assert await box.broadcast("all") == "Sent to 'worker'."
        assert "Your teammates are: 'worker'" in await box.send_message("nobody", "x")
        assert "your own role" in await box.send_message("lead", "x")
        assert [each["role"] for each in await box.list_team()] == ["lead", "worker"]
        release.set()
        await runtime.wait()
    assert worker.prompts[1:] == ["Message from 'lead':\n> same\n\n" * 2 + "Broadcast from 'lead':\n> all"]
    assert lead.prompts == ["Message from 'worker':\n> noted"]


async def test_status_is_true_after_idling_out(team):
    async with team(pair(Script(), Script()), first_message_timeout=0.05) as runtime:
        await until(lambda: set(runtime.status().values()) == {"stopped"})
        assert not (await runtime.wait()).succeeded
        with pytest.raises(RunError, match=r"lead has stopped \(idle\)"):
            await runtime.inject_coordinator("late")


async def test_nobody_idles_out_while_a_teammate_works(team):
    async def slow(_):
        await anyio.sleep(0.3)
        return [send("lead", "done")]

    async with team(pair(delegating(), Script(slow)), idle_timeout=0.01) as runtime:
        await runtime.inject_coordinator("go")
        assert (await runtime.wait()).members["lead"].turns == 2
        await until(lambda: set(runtime.status().values()) == {"stopped"})


def test_a_message_that_overtakes_an_idle_stop_keeps_the_member():
    ledger, worker = Ledger(["worker"], "lead"), AgentAddress(role="worker")
    ledger.apply(AgentMessageEvent(target=worker, content="just in time"))
    assert not ledger.apply(NodeLifecycleEvent(origin=worker, node_event_type="node.stopped", stop_reason="idle"))
    assert ledger.busy_roles == ["worker"]


async def test_a_crash_shows_and_senders_are_told(team):
    async with team(pair(delegating(), Script(lambda _: 1 / 0))) as runtime:
        await runtime.inject_coordinator("go")
        crashed = (await runtime.wait()).members["worker"]
        assert runtime.status() == {"lead": "running", "worker": "failed"}
        assert "division by zero" in crashed.error
        assert [letter.content for letter in crashed.unanswered] == ["do it"]
        await runtime.inject_coordinator("again")
        result = await runtime.wait()
    assert (result.succeeded, result.response) == (False, "Not delivered: 'worker' has stopped (crashed).")


@pytest.mark.parametrize(("usd", "reason"), [(100, "max_turns"), (0.045, "budget")])
async def test_limits_end_an_endless_exchange(team, usd, reason):
    agency = pair(Script(lambda _: [send("worker", "ping")]), Script(lambda _: [send("lead", "pong")]), max_turns=3)
    with Budget(usd) as budget:
        async with team(agency) as runtime:
            await runtime.inject_coordinator("go")
            result = await runtime.wait()
    assert not result.succeeded
    assert reason in [member.stop_reason for member in result.members.values()]
    assert result.usage == budget.usage
    assert result.usage.cost_usd <= min(0.14, usd + 0.02)


async def test_runs_with_awkward_names_never_hear_each_other(team):
    names = [("a", "b"), ("a", "*"), ("a", ">"), ("*", "b"), ("a.run.b", "c"), ("a", "b.run.c"), ("a", "é " * 500)]
    role, runs = "wörker.* >\r\n", []
    for number, (name, run_id) in enumerate(names):
        sent = [send(role, f"direct {number}"), ("broadcast", {"content": f"all {number}"})]
        lead = Script(lambda prompt, sent=sent: sent if "from 'system'" in prompt else [])
        agency = Agency(name, [AgentSpec("lead", is_coordinator=True, runner=lead.runner), AgentSpec(role)])
        runs.append((team(agency, (worker := Script()).runner, run_id), worker))
        await runs[-1][0].start()
    for runtime, _ in runs:
        await runtime.inject_coordinator("go")
        await runtime.wait()
    for number, (runtime, worker) in enumerate(runs):
        await runtime.stop()
        quoted = [line for line in "\n".join(worker.prompts).splitlines() if line.startswith(">")]
        assert sorted(quoted) == [f"> all {number}", f"> direct {number}"]


def test_each_name_has_a_token_of_its_own():
    names = [".", "%2E", " ", "%20", "é", "e\u0301", "\ud800", "?", "A", "a", "x" * 200, "x" * 201, token("x" * 200)]
    assert len({token(name) for name in names}) == len(names)
    for name in names:
        check_subject(token(name))
        assert "." not in token(name)


async def test_task_events_reach_the_bus_whose_handlers_may_inject(team, transport, caplog):
    (bus, heard), worker = listening(), Script()
    bus.subscribe("sandbox.task.assign", lambda event: runtime.inject(event.assignee.role, event.task_id))
    async with team(pair(Script(), worker), None, "run", bus=bus) as runtime:
        await transport.publish("agency.team.run.run._events", b"\xff not JSON")
        await runtime.publish(TaskCreateEvent(task_id="7", task_title=ODD_TEXT))
        await runtime.publish(TaskUpdateEvent(task_id="7", changes={"done": [1, ODD_TEXT]}))
        await runtime.publish(TaskAssignEvent(task_id="7", assignee=AgentAddress(role="worker")))
        await runtime.wait()
    created, updated, _ = (event for event in heard if event.type.startswith("sandbox.task."))
    assert (created.task_title, created.lineup_run_id, updated.changes) == (ODD_TEXT, "run", {"done": [1, ODD_TEXT]})
    assert worker.prompts == ["Message from 'system':\n> 7"]
    assert "no team event" in caplog.text


def test_an_unknown_event_keeps_its_type_and_fields():
    wire = json.loads(encode(decode(b'{"type": "sandbox.vote", "traceId": "t", "choice": 2}')))
    assert (wire["type"], wire["traceId"], wire["choice"]) == ("sandbox.vote", "t", 2)


async def test_a_member_has_its_capabilities():
    @tool
    def weigh() -> str:
        return "3 kg"

    worker = Script(lambda _: [("weigh", {})])
    async with AgencyRuntime(
        pair(Script(), worker, capabilities=[Capability("Scales", tools=[weigh], guidance="Tare")])
    ) as runtime:
        await runtime.inject("worker", "go")
        assert (await runtime.wait()).members["worker"].response == "3 kg"
    assert all(part in worker.system for part in ("Tare", "send_message", "worker in the team team"))


async def test_cancelling_leaves_no_task():
    before, lead = asyncio.all_tasks(), Script(lambda _: anyio.sleep_forever())
    with anyio.CancelScope() as scope:
        async with AgencyRuntime(pair(lead, Script()), bus=EventBus()) as runtime:
            await runtime.inject_coordinator("go")
            await until(lambda: lead.prompts)
            scope.cancel()
            await runtime.wait()
    assert asyncio.all_tasks() <= before
    assert not (await runtime.wait()).succeeded


LEAD = AgentSpec("lead", is_coordinator=True)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Agency("a", []), "exactly one"),
        (lambda: Agency("a", [LEAD, AgentSpec("b", is_coordinator=True)]), "exactly one"),
        (lambda: Agency("a", [LEAD, AgentSpec("lead")]), "2 members"),
        (lambda: Agency(" ", [LEAD]), "blank"),
        (lambda: AgentSpec("system"), "injected"),
        (lambda: AgentSpec("a", max_turns=0), "max_turns"),
        (lambda: AgencyRuntime(Agency("a", [LEAD])), "no runner"),
        (lambda: AgencyRuntime(Agency("a", [LEAD]), MockRunner(), roles=["lead"]), "run_id"),
        (lambda: AgencyRuntime(Agency("a", [LEAD]), MockRunner(), idle_timeout=-1), "idle_timeout"),
        (lambda: AgencyRuntime(Agency("a", [LEAD]), None, "r", transport=InProcessTransport(), roles=["led"]), "lead"),
    ],
)
def test_wrong_configuration(make, message):
    with pytest.raises(ConfigError, match=message):
        make()


WORKER_PROCESS = """
import anyio, sys
from pinfold.runtime import *

class Worker:
    async def run(self, agent, message, *, tools, **_):
        print("working", flush=True)
        await anyio.to_thread.run_sync(sys.stdin.readline)
        print("sending", flush=True)
        await tools[0].execute(to="lead", content="did " + message.splitlines()[-1])
        return RunResult("finished")

async def main():
    agency = Agency("team", [AgentSpec("lead", is_coordinator=True), AgentSpec("worker")])
    async with NatsTransport(sys.argv[1]) as nats:
        async with AgencyRuntime(agency, Worker(), "run", transport=nats, roles=["worker"]) as team:
            assert (await team.wait()).succeeded

anyio.run(main)
"""


@pytest.fixture
async def start_worker():
    started = []

    async def start(server):
        pipe = asyncio.subprocess.PIPE
        command = sys.executable, "-c", WORKER_PROCESS, server.url
        started.append(await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe))
        assert await started[-1].stdout.readline() == b"working\n"
        return started[-1]

    yield start
    for process in started:
        if process.returncode is None:
            process.kill()
            await process.wait()


async def test_two_processes_and_a_server_restart(tmp_path, start_worker):
    lead = delegating("日本語")
    with NatsServer(tmp_path) as server:
        async with (
            NatsTransport(server.url) as nats,
            AgencyRuntime(pair(lead, Script()), None, "run", transport=nats, roles=["lead"]) as runtime,
        ):
            await runtime.inject_coordinator("go")
            await until(lambda: runtime.nodes["lead"].results)
            assert runtime.status() == {"lead": "running", "worker": "pending"}
            worker = await start_worker(server)
            server.kill()
            worker.stdin.write(b"\n")
            assert await worker.stdout.readline() == b"sending\n"
            server.start()
            result = await runtime.wait()
            assert await worker.wait() == 0
    assert lead.prompts[1:] == ["Message from 'worker':\n> did > 日本語"]
    assert (result.succeeded, result.members["worker"].response) == (True, "finished")


async def test_a_killed_process_is_lost_and_its_successor_gets_the_work(tmp_path, start_worker):
    lead, (bus, heard) = delegating(), listening()
    options = {"roles": ["lead"], "lost_after": 2, "idle_timeout": None, "bus": bus}
    with NatsServer(tmp_path) as server:
        async with (
            NatsTransport(server.url) as nats,
            AgencyRuntime(pair(lead, Script()), None, "run", transport=nats, **options) as runtime,
        ):
            await runtime.inject_coordinator("go")
            doomed = await start_worker(server)
            await until(lambda: ("sandbox.health.pong", "worker") in [(each.type, each.origin.role) for each in heard])
            doomed.kill()
            assert not (await runtime.wait()).succeeded
            assert runtime.status()["worker"] == "lost"
            (await start_worker(server)).stdin.write(b"\n")
            await until(lambda: len(lead.prompts) == 2)
            assert (await runtime.wait()).succeeded


async def test_a_member_that_arrives_during_an_unanswered_ping_is_not_lost():
    agency, transport = Agency("team", [LEAD, AgentSpec("worker")]), InProcessTransport()
    runner = MockRunner().add_response("*", "done", delay=20)
    lead, worker = (AgencyRuntime(agency, runner, "run", transport=transport, roles=[role]) for role in agency.roles)
    with virtual_time():
        async with lead:
            await lead.inject("worker", "go")
            await anyio.sleep(40)  # longer than `lost_after`, but within `first_message_timeout`
            async with worker:
                assert (await lead.wait()).succeeded


async def test_a_sandboxed_coding_agent_is_a_member(daemon, model, real_kind):
    def tell(content):
        return Reply(calls=[("mcp__pinfold__send_message", {"to": "lead", "content": content})])

    model.add(Reply(shell="echo $((6000 + 42)) > kept"), tell("écrit"), "first", Reply(shell="cat kept"), tell("lu"))
    lead = Script(lambda prompt: [] if "> lu" in prompt else [send("worker", "next")])
    (bus, heard), traced = listening(), "a" * 32
    async with pinfold.Client(daemon.socket) as client:
        coder = SessionRunner(
            real_kind, client=client, model_api=model.model_api(real_kind), sandbox={"backend": "bubblewrap"}
        )
        agency = Agency("team", [LEAD, AgentSpec("worker", runner=coder)])
        async with AgencyRuntime(agency, lead.runner, bus=bus) as runtime:
            with trace(traced):
                await runtime.inject_coordinator("go")
            result = await runtime.wait()
    assert result.succeeded, result
    assert lead.prompts[1:] == ["Message from 'worker':\n> écrit", "Message from 'worker':\n> lu"]
    assert "6042" in str(runtime.nodes["worker"].results[1].tool_calls[0].result)
    assert result.members["worker"].usage.input_tokens == 600
    assert {event.trace_id for event in heard if isinstance(event, AgentMessageEvent)} == {traced}


@runs("docs/runtime/teams.md python")
def test_the_manual(blocks, tmp_path, server):
    example = "\n".join(blocks)
    promised = [line.partition("  # ")[2] for line in example.splitlines() if "print(" in line]
    assert run_example(example, tmp_path, {**os.environ, "NATS_URL": server.url}).splitlines() == promised


def replying(*replies):
    """A model whose replies are texts, or lists of tool calls."""
    return ListedLLM(*(each if isinstance(each, str) else calls(*each) for each in replies))


async def run_team(team, **models):
    specs = [AgentSpec(role, is_coordinator=role == "lead", runner=AgentRunner(llm)) for role, llm in models.items()]
    async with team(Agency("desk", specs)) as runtime:
        await runtime.inject_coordinator("go")
        return await runtime.wait(timeout=60)


def read_by(llm):
    return "\n\n".join(message.content for message in llm.requests[-1]["messages"] if message.role == "user")


@pytest.mark.parametrize("ask", [send("worker", "Count"), ("broadcast", {"content": "Count"})])
async def test_a_plain_reply_reaches_the_one_who_asked(team, ask):
    lead = replying([ask], "Waiting.", "There are 12.")
    result = await run_team(team, lead=lead, worker=replying("12 boxes"))
    assert read_by(lead).endswith("Message from 'worker':\n> 12 boxes")
    assert (result.succeeded, result.response, result.members["worker"].turns) == (True, "There are 12.", 1)
    assert [call.name for call in result.members["lead"].tool_calls] == [ask[0]]


async def test_a_reply_goes_back_along_a_chain_of_questions(team):
    lead, middle = replying([send("middle", "Count")], "Waiting."), replying([send("last", "Count")], "", "It is 12.")
    result = await run_team(team, lead=lead, middle=middle, last=replying("12 boxes"))
    assert read_by(lead) == "Message from 'system':\n> go\n\nMessage from 'middle':\n> It is 12."
    assert (result.succeeded, result.members["last"].turns) == (True, 1)


async def test_replies_do_not_go_round_a_circle_of_questions(team):
    asks = {"lead": "a", "a": "b", "b": "c", "c": "a"}
    result = await run_team(team, **{role: replying([send(to, "?")], f"{role} says") for role, to in asks.items()})
    assert result.succeeded
    assert {each.stop_reason for each in result.members.values()} == {None}


async def test_silence_is_reported_and_takes_no_answer_away(team):
    lead = replying([send("worker", "Count")], "I have asked.", "")
    result = await run_team(team, lead=lead, worker=replying(""))
    assert "no reply" in read_by(lead)
    assert (result.succeeded, result.response) == (True, "I have asked.")


@pytest.mark.parametrize(("coders", "session_id"), [(["lead"], "lead"), (["lead", "worker"], None)])
async def test_a_team_as_a_step_drops_no_member_s_files(team, coders, session_id):
    class Coder:
        async def run(self, agent, message, **options):
            return RunResult("done", session_id=agent.name if agent.name in coders else None)

    agency = Agency("desk", [AgentSpec("lead", is_coordinator=True), AgentSpec("worker")])
    async with team(agency, Coder()) as runtime:
        for role in agency.roles:
            await runtime.inject(role, "go")
        step = (await runtime.wait())._as_run_result()
    assert (step.succeeded, step.session_id) == (session_id is not None, session_id)


@pytest.mark.parametrize(("written", "paths"), [("b", ["a", "b", "base"]), ("a", None)])
async def test_a_team_s_coding_agents_take_a_workflow_s_files_and_are_merged(daemon, model, written, paths):
    model.add(Reply(shell="cp base a", when="Copy it over"), Reply(shell=f"echo 2 > {written}", when="Write a two"))
    agency = Agency("desk", [AgentSpec("lead", is_coordinator=True), AgentSpec("worker")])

    async def both(task):
        async with AgencyRuntime(agency, ClaudeCodeRunner(model_api=model.model_api("claude-code"), **shared)) as team:
            await team.inject("lead", "Copy it over")
            await team.inject("worker", "Write a two")
            return await team.wait()

    async with pinfold.Client(daemon.socket) as client:
        shared = {"client": client, "sandbox": {"backend": "bubblewrap"}}
        first = SessionRunner("mock", defaults={"options": {"script": [[{"run": "echo 1 > base"}]]}}, **shared)
        result = await Sequential([Step(Agent("first"), runner=first), both]).run("go")
        if paths:
            assert [file.path for file in (await result.diff()).files] == paths
        else:
            assert (result.succeeded, "conflict in 'a'" in str(result.error)) == (False, True)
