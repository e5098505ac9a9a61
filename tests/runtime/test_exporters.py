"""The tracing exporters are judged by what their real SDKs send to a receiver."""

import gzip
import json
import logging
import sys
import threading
import uuid
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anyio
import pytest

import pinfold
from pinfold.runtime import (
    Agent,
    AgentEventBus,
    AgentRunner,
    AnthropicLLM,
    BaseExporter,
    ClaudeCodeRunner,
    ConfigError,
    ConsoleExporter,
    EventProfile,
    LangfuseExporter,
    LLMError,
    OTelExporter,
    SafetyGate,
    Tool,
    ToolCallEndEvent,
    create_console_exporter,
)
from pinfold.testing import Reply
from support.manual import examples, run_example

MODEL = "claude-sonnet-4-6"


@dataclass
class Received:
    name: str
    path: str
    """The names from the root down."""
    attributes: dict
    raw: object

    @property
    def failed(self):
        return self.raw.status.code == self.raw.status.STATUS_CODE_ERROR


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        self.bodies = bodies = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                bodies.append(gzip.decompress(body) if self.headers["content-encoding"] == "gzip" else body)
                self.send_response(200)
                self.send_header("content-length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"

    def spans(self):
        """In the order of their starts."""
        from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

        self.flush()
        groups = [group for body in self.bodies for group in ExportTraceServiceRequest.FromString(body).resource_spans]
        spans = {span.span_id: span for group in groups for scope in group.scope_spans for span in scope.spans}

        def path(span):
            parent = spans.get(span.parent_span_id)
            assert parent is None or parent.trace_id == span.trace_id
            return f"{path(parent)} > {span.name}" if parent else span.name

        def value(held):
            content = getattr(held, held.WhichOneof("value"))
            return [value(each) for each in content.values] if held.HasField("array_value") else content

        ordered = sorted(spans.values(), key=lambda span: (span.start_time_unix_nano, len(path(span))))
        return [Received(s.name, path(s), {pair.key: value(pair.value) for pair in s.attributes}, s) for s in ordered]


@pytest.fixture
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def provider():
    from opentelemetry.sdk.trace import TracerProvider

    return TracerProvider(shutdown_on_exit=False)


@pytest.fixture
def otel(receiver, provider):
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{receiver.url}/v1/traces")))
    receiver.flush = provider.force_flush
    yield lambda bus=None, **settings: OTelExporter(bus, tracer_provider=provider, **settings)
    provider.shutdown()


@pytest.fixture
def langfuse(receiver, provider):
    from langfuse import Langfuse

    clients = []

    def make(bus=None, client_settings=(), **settings):
        keys = {"public_key": f"pk-{uuid.uuid4()}", "secret_key": "sk-made-up"}
        clients.append(Langfuse(**keys, base_url=receiver.url, tracer_provider=provider, **dict(client_settings)))
        receiver.flush = clients[-1].flush
        return LangfuseExporter(bus, client=clients[-1], **settings)

    yield make
    for client in clients:
        client.shutdown()
    provider.shutdown()


@pytest.fixture(params=["otel", "langfuse"])
def tracing(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def bus():
    bus = AgentEventBus()
    bus.add_gate(SafetyGate(["rm"]))
    return bus


@pytest.fixture
def runner(model, bus):
    return AgentRunner(AnthropicLLM(MODEL, **model.model_api("anthropic"), max_retries=0), bus)


def broken():
    raise ValueError("secret error")


TOOLS = [Tool("look", execute=lambda **_: "secret result"), Tool("rm", execute=print), Tool("broken", execute=broken)]


async def eventful_run(runner, model, **options):
    calls = [("look", {"at": "secret argument"}), ("rm", {"path": "secret path"})]
    first = Reply(reasoning="secret thought", calls=calls, cached_input_tokens=40)
    model.add(first, Reply(calls=[("broken", {})]), "secret answer")
    return await runner.run(Agent("helper", tools=TOOLS), "secret prompt", **options)


def named(spans, name):
    return next(span for span in spans if span.name == name)


def failure(span):
    return span.attributes.get("error.type") or span.attributes.get("langfuse.observation.status_message")


async def test_otel_gets_a_tree_in_the_genai_conventions(otel, receiver, bus, runner, model):
    from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

    with otel(bus):
        result = await eventful_run(runner, model)
    spans, run = receiver.spans(), "invoke_agent helper"
    assert [span.path.removeprefix(run) for span in spans] == [
        "",
        " > iteration 0",
        f" > iteration 0 > chat {MODEL}",
        " > iteration 0 > execute_tool rm",
        " > iteration 0 > execute_tool look",
        " > iteration 1",
        f" > iteration 1 > chat {MODEL}",
        " > iteration 1 > execute_tool broken",
        " > iteration 2",
        f" > iteration 2 > chat {MODEL}",
    ]
    root, chat = spans[0], spans[2]
    assert (root.raw.parent_span_id, chat.raw.kind) == (b"", chat.raw.SPAN_KIND_CLIENT)
    assert root.attributes["gen_ai.usage.input_tokens"] == 300
    assert root.attributes["pinfold.cost_usd"] == result.usage.cost_usd
    assert {name: value for name, value in chat.attributes.items() if name.startswith("gen_ai.")} == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.request.model": MODEL,
        "gen_ai.response.model": MODEL,
        "gen_ai.response.finish_reasons": ["tool_calls"],
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.cache_read.input_tokens": 40,
        "gen_ai.usage.output_tokens": 20,
    }
    assert {name for span in spans for name in span.attributes if name.startswith("gen_ai.")} <= {
        name for name in vars(gen_ai_attributes).values() if isinstance(name, str)
    }
    assert [failure(span) for span in spans if span.failed] == ["rejected", "tool_error"]
    assert named(spans, "execute_tool rm").attributes["pinfold.gate_category"] == "safety"
    assert b"secret" not in b"".join(receiver.bodies)


async def test_otel_sends_content_when_asked(otel, receiver, bus, runner, model):
    with otel(bus, capture_content=True):
        await eventful_run(runner, model)
    spans = receiver.spans()
    look = named(spans, "execute_tool look").attributes
    assert json.loads(look["gen_ai.tool.call.arguments"]) == {"at": "secret argument"}
    assert look["gen_ai.tool.call.result"] == "secret result"
    assert json.loads(spans[0].attributes["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [{"type": "text", "content": "secret answer"}], "finish_reason": "stop"}
    ]
    assert named(spans, "reasoning").attributes["pinfold.reasoning"] == "secret thought"
    assert "secret error" in named(spans, "execute_tool broken").raw.status.message


async def test_langfuse_gets_agents_generations_and_tools(langfuse, receiver, bus, runner, model):
    trace_id = uuid.uuid4()
    with langfuse(bus):
        result = await eventful_run(runner, model, trace_id=str(trace_id))
    spans = receiver.spans()

    def of(span, name):
        return span.attributes.get(f"langfuse.observation.{name}")

    assert [(span.path, of(span, "type")) for span in spans[:6]] == [
        ("helper", "agent"),
        ("helper > iteration 0", "span"),
        (f"helper > iteration 0 > {MODEL}", "generation"),
        (f"helper > iteration 0 > {MODEL} > reasoning", "event"),
        ("helper > iteration 0 > rm", "tool"),
        ("helper > iteration 0 > look", "tool"),
    ]
    assert {span.raw.trace_id for span in spans} == {trace_id.bytes}
    assert (spans[0].attributes["langfuse.trace.name"], of(spans[0], "output")) == ("helper", "secret answer")
    assert json.loads(of(spans[2], "usage_details")) == {"input": 60, "input_cached_tokens": 40, "output": 20}
    costs = [json.loads(of(span, "cost_details"))["total"] for span in spans if of(span, "cost_details")]
    assert sum(costs) == pytest.approx(result.usage.cost_usd)
    rejected, look = spans[4:6]
    assert (of(rejected, "level"), failure(rejected)) == ("WARNING", "rejected")
    assert "rm" in of(rejected, "metadata.reason")
    assert (json.loads(of(look, "input")), of(look, "output")) == ({"at": "secret argument"}, "secret result")
    assert of(named(spans, "broken"), "level") == "ERROR"


@pytest.mark.parametrize("settings", [{"capture_content": False}, {"client_settings": {"mask": lambda **_: "masked"}}])
async def test_langfuse_can_keep_all_content_back(langfuse, receiver, bus, runner, model, settings):
    with langfuse(bus, **settings):
        await eventful_run(runner, model)
    assert failure(named(receiver.spans(), "rm")) == "rejected"
    assert b"secret" not in b"".join(receiver.bodies)


async def test_langfuse_keeps_to_its_clients_sampling(langfuse, receiver, provider, bus, runner):
    from opentelemetry.sdk.trace.sampling import TraceIdRatioBased

    provider.sampler = TraceIdRatioBased(0)  # what the client makes of `sample_rate`
    with langfuse(bus):
        await runner.run(Agent("helper"), "Hi")
    assert receiver.spans() == []


async def test_runs_nest_under_the_current_span_and_delegates_under_their_call(
    otel, receiver, provider, bus, runner, model
):
    async def delegate():
        return (await runner.run(Agent("inner"), "Hi")).response

    model.add(Reply(calls=[("ask", {})]))
    with otel(bus), provider.get_tracer("test").start_as_current_span("request"):
        await runner.run(Agent("outer", tools=[Tool("ask", execute=delegate)]), "Hi")
    path = "request > invoke_agent outer > iteration 0 > execute_tool ask > invoke_agent inner"
    assert named(receiver.spans(), "invoke_agent inner").path == path


async def test_a_run_that_fails_hits_a_limit_or_is_cancelled_is_closed_as_an_error(
    tracing, receiver, bus, runner, model
):
    async def cancel():
        scope.cancel()
        await anyio.sleep_forever()

    tracing(bus).start()  # never stopped, so that only the runs' own events close their spans
    agent = Agent("helper", tools=[*TOOLS, Tool("cancel", execute=cancel)])
    model.add(Reply(status=400), Reply(calls=[("look", {})]), Reply(calls=[("cancel", {})]))
    with pytest.raises(LLMError):
        await runner.run(agent, "Hi")
    await runner.run(agent, "Hi", max_iterations=1)
    with anyio.CancelScope() as scope:
        await runner.run(agent, "Hi")
    spans = receiver.spans()
    roots = [span for span in spans if span.path == span.name]
    assert [(failure(span), span.failed) for span in roots] == [
        ("LLMError", True),
        ("max_iterations", True),
        ("cancelled", True),
    ]
    assert any(span.name.endswith("cancel") and span.failed for span in spans)


async def test_stopping_midway_closes_what_is_open(tracing, receiver, bus, runner, model):
    async def stop():
        exporter.stop()

    model.add(Reply(calls=[("stop", {})]))
    with tracing(bus) as exporter:
        await runner.run(Agent("helper", tools=[Tool("stop", execute=stop)]), "Hi")
    assert [failure(span) for span in receiver.spans()] == ["unfinished", "unfinished", None, "unfinished"]


@pytest.mark.parametrize("result", ["lone \ud800", {(1, 2): b"\xff"}, {"a": ["\ud800", {1}]}, object()], ids=type)
async def test_an_odd_result_loses_no_span(tracing, receiver, bus, result):
    call = {"tool_call_id": "\ud800", "tool_name": "odd\ud800", "tool_kind": "other", "arguments": {}}
    with tracing(bus, capture_content=True):
        await bus.publish(ToolCallEndEvent.model_construct(**call, result=result, duration=2))
    [span] = receiver.spans()
    assert span.raw.end_time_unix_nano - span.raw.start_time_unix_nano == 2e9
    assert span.attributes.keys() & {"gen_ai.tool.call.result", "langfuse.observation.output"}


@pytest.fixture
async def client(daemon):
    async with pinfold.Client(daemon.socket) as connected:
        yield connected


async def test_a_stored_session_of_a_real_agent_keeps_its_shape_and_times(tracing, receiver, rpc, client, model):
    model.add(Reply(shell="touch kept"), Reply(shell="rm kept"), "Done.")
    policy = {"rules": [{"match": "rm kept", "action": "deny"}]}
    session = rpc.agent("claude-code", model, prompt="Go.", model=MODEL, policy=policy)
    session.events()
    stored = await client.list_events(session.id)
    await tracing(capture_content=True).export(client.stream_events(session.id))
    spans = receiver.spans()
    paths = [s.path.replace("invoke_agent ", "").replace("execute_tool ", "").replace("chat ", "") for s in spans]
    turn = "session claude-code > claude-code"
    assert paths[:2] == ["session claude-code", turn]
    assert sorted(paths[2:]) == [f"{turn} > Bash"] * 2 + [f"{turn} > {MODEL}"] * 3
    assert [failure(span) for span in spans if failure(span)] == ["rejected"]
    assert spans[0].raw.start_time_unix_nano / 1e9 == pytest.approx(stored[0].timestamp.timestamp(), abs=1e-3)
    assert spans[0].raw.end_time_unix_nano / 1e9 == pytest.approx(stored[-1].timestamp.timestamp(), abs=1e-3)
    assert all(session.id in span.attributes.values() for span in spans)
    chat = spans[2].attributes
    assert (
        chat.get("gen_ai.provider.name") or json.loads(chat["langfuse.observation.metadata.provider"])
    ) == "anthropic"
    assert "Go." in str(spans[1].attributes)


async def test_a_sandboxed_run_on_the_bus_is_one_closed_tree(otel, receiver, bus, client, model):
    model.add(Reply(shell="true"), "Done.")
    settings = {"model_api": model.model_api("claude-code"), "sandbox": {"backend": "bubblewrap"}}
    otel(bus).start()
    result = await ClaudeCodeRunner(bus=bus, client=client, **settings).run(Agent("coder", model=MODEL), "Go.")
    await client.delete_session(result.session_id)
    spans = receiver.spans()
    assert named(spans, "execute_tool Bash").path == "invoke_agent coder > iteration 0 > execute_tool Bash"
    assert named(spans, f"chat {MODEL}").attributes["gen_ai.provider.name"] == "anthropic"
    assert [span.name for span in spans if span.failed or span.path == span.name] == ["invoke_agent coder"]


async def test_a_turn_that_times_out_never_looks_finished(otel, receiver, rpc, client):
    session, lines = rpc.mock([{"run": "sleep 60"}], prompt="Go.", budget={"timeoutMs": 1000}), []
    await ConsoleExporter(logger=lines.append).export(client.stream_events(session.id))
    await otel().export(client.stream_events(session.id))
    assert [line.split(":")[0] for line in lines[-2:]] == [
        "[mock] did not finish (timeout)",
        "[session] ended (timeout)",
    ]
    assert [failure(span) for span in receiver.spans()[:2]] == ["timeout", "timeout"]


async def test_a_cancelled_export_closes_its_spans(otel, receiver, rpc, client):
    session = rpc.mock([{"run": "sleep 60"}], prompt="Go.")

    async def until_the_tool_runs():
        async for event in client.stream_events(session.id):
            yield event
            if event.type == "agent.tool.start":
                scope.cancel()

    with anyio.CancelScope() as scope:
        await otel().export(until_the_tool_runs())
    assert [failure(span) for span in receiver.spans()] == ["unfinished"] * 3


async def test_the_console_tells_a_run_once_and_only_while_started(bus, runner, model):
    lines = []
    exporter = create_console_exporter(bus, logger=lines.append)
    exporter.start()
    exporter.start()
    await eventful_run(runner, model)
    exporter.stop()
    await runner.run(Agent("unheard"), "Hi")
    starts = [
        "started",
        'tool rm {"path": "secret path"} was rejected: ',
        'tool look {"at": "secret argument"}',
        "tool look gave secret result",
        "tool broken {}",
        "tool broken failed: ",
        "| secret answer",
        "finished: 300 tokens in, 60 out, $0.0017",
    ]
    assert all(line.startswith(f"[helper] {start}") for line, start in zip(lines, starts, strict=True)), lines


async def test_an_agents_text_stays_text_on_the_console(bus, runner, model, capsys):
    model.add("\x1b[2Jone\r\n::error::two\rx\u202e\n[helper] finished ##[group]")
    with ConsoleExporter(bus):
        await runner.run(Agent("helper"), "Hi")
    assert capsys.readouterr().out.splitlines()[1:-1] == [
        r"[helper] | \x1b[2Jone",
        r"[helper] | ::error::two\rx\u202e",
        r"[helper] | [helper] finished #\#[group]",
    ]


async def test_a_verbose_console_writes_to_a_logger(bus, runner, model, caplog):
    model.add(Reply("100%s", reasoning="Hm."))
    with (
        caplog.at_level(logging.INFO, "agents"),
        ConsoleExporter(bus, logger=logging.getLogger("agents"), verbose=True),
    ):
        await runner.run(Agent("helper"), "Hi")
    assert {"[helper] iteration 1 of at most 10", "[helper] | Hm.", "[helper] | 100%s"} <= set(caplog.messages)


async def test_an_exporter_of_ones_own_gets_its_profile_from_a_session(rpc, client):
    seen = []

    class Own(BaseExporter):
        profile = EventProfile.TOOLS

        async def handle(self, event):
            seen.append(event.type)

    await Own().export(client.stream_events(rpc.mock([{"run": "true"}, {"say": "Hi"}], prompt="Go.").id))
    assert {"agent.tool.end", "agent.turn.completed"} <= set(seen)
    assert not {"agent.message.chunk", "agent.message.start"} & set(seen)


@pytest.mark.parametrize(
    ("make", "cure"),
    [
        (lambda: ConsoleExporter("bus"), "AgentEventBus"),
        (lambda: ConsoleExporter().start(), "use `export`"),
        (lambda: ConsoleExporter(logger="stdout"), "logger is"),
        (lambda: anyio.run(ConsoleExporter().export, "session-id"), "stream_events"),
        (lambda: OTelExporter(tracer_provider="url"), "TracerProvider"),
        (lambda: OTelExporter(capture_content="false"), "True or False"),
        (lambda: LangfuseExporter(client="key"), "langfuse.Langfuse"),
        (LangfuseExporter, "LANGFUSE_PUBLIC_KEY"),
    ],
)
def test_misuse_names_its_cure(make, cure, monkeypatch):
    monkeypatch.delenv("LANGFUSE_PUBLIC_KEY", raising=False)
    with pytest.raises(ConfigError, match=cure):
        make()


@pytest.mark.parametrize(
    ("cls", "module", "extra"), [(OTelExporter, "opentelemetry", "otel"), (LangfuseExporter, "langfuse", "langfuse")]
)
def test_a_missing_sdk_names_its_extra(cls, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigError, match=rf"pinfold\[{extra}\]"):
        cls()


def test_the_manuals_examples_run(tmp_path):
    assert [run_example(example, tmp_path) for example in examples("runtime/exporters.md")] == [
        "[greeter] started\n[greeter] | Hello.\n[greeter] finished: 0 tokens in, 0 out, $0.0000\n",
        "execute_tool shell\ninvoke_agent mock\nsession mock\n",
        "Hello.",
    ]
