"""The tool loop."""

import time
from functools import partial
from typing import Any, Unpack

import anyio.lowlevel

from pinfold.contract.usage import Usage
from pinfold.runtime import events
from pinfold.runtime.budget import Meter, metered, require_budget
from pinfold.runtime.errors import BudgetError, ConfigError, RunError
from pinfold.runtime.llm import LLM, LLMResponse, Message
from pinfold.runtime.loop.blocking import Runner
from pinfold.runtime.loop.bus import AgentEventBus, EventBus
from pinfold.runtime.loop.calling import describe, until_signal
from pinfold.runtime.loop.gates import refuse_mistyped_names
from pinfold.runtime.loop.model import Model, check_reply, json_in
from pinfold.runtime.loop.options import check_run, opening_messages
from pinfold.runtime.loop.reporter import Reporter, Span, bus_or_new
from pinfold.runtime.loop.stream import Listener, RunStream
from pinfold.runtime.loop.toolbox import Toolbox, report_to_caller
from pinfold.runtime.loop.turn import Turn
from pinfold.runtime.run import AgentLike, OutputT, RunOptions, RunResult, ToolCallRecord, result_message
from pinfold.runtime.schemas import Parser, output_schema

MAX_ITERATIONS = 10
_CUT_SHORT = {"max_tokens": "the reply was cut off at the model's limit of tokens", "refusal": "the model refused"}


class AgentRunner(Runner):
    """Calls the model, runs the tools that it asks for, and repeats until it answers. One serves many runs at once."""

    def __init__(self, llm: LLM, bus: EventBus | None = None, *, deps: Any = None) -> None:
        """`deps` are for the runs that name none, such as a workflow's or a team's."""
        self._model, self._deps = Model(llm), deps
        self.bus = bus_or_new(bus)

    async def run(self, agent: AgentLike, message: str, **options: Unpack[RunOptions[OutputT]]) -> RunResult[OutputT]:
        return await Run(self._model, self.bus, agent, message, {"deps": self._deps, **options}).execute()

    def stream(self, agent: AgentLike, message: str, **options: Unpack[RunOptions[OutputT]]) -> RunStream[OutputT]:
        """The events of this run alone. The bus gets them too."""
        return RunStream(Run(self._model, self.bus, agent, message, {"deps": self._deps, **options}).execute)


class Run:
    def __init__(self, model: Model, bus: EventBus, agent: AgentLike, message: str, options: RunOptions) -> None:
        check_run(agent, message, options, takes_images=True)
        self._model, self._bus, self._agent, self._options = model, bus, agent, options
        self._limit = options.get("max_iterations", MAX_ITERATIONS)
        self._messages = opening_messages(message, options)
        self._box = Toolbox.for_run(agent, options)
        if isinstance(bus, AgentEventBus):
            refuse_mistyped_names(bus._gates, self._box.tools)
        keywords: dict[str, Any] = {
            "tools": list(self._box.tools.values()),
            "system": agent.system_prompt() or None,
            "model": agent.model,
            "temperature": getattr(agent, "temperature", None),
        }
        self._parse_output: Parser | None = None
        if options.get("output_schema") is not None:
            keywords["output_schema"], self._parse_output = output_schema(options["output_schema"])
        self._keywords = {name: value for name, value in keywords.items() if value is not None}
        self._model_name = model.name(self._keywords)
        self._records: list[ToolCallRecord] = []
        self._usage = Usage()
        self._iterations = self._chunks = 0
        self._response = ""
        self._output: Any = None
        self._ending: tuple[str, str | None] = ("stop", None)  # the finish reason and the error, were it to end now

    async def execute(self, listener: Listener | None = None) -> RunResult:
        self._began = time.perf_counter()
        self._reporter = reporter = Reporter(self._bus, listener, self._options.get("trace_id"))
        self._box.join(reporter.run_id, reporter.trace_id)
        config = {"model": self._model_name, "tools": list(self._box.tools), "max_iterations": self._limit}
        try:
            await reporter.emit(
                events.MessageStartEvent, reporter.root, agent_name=self._agent.name, agent_config=config
            )
            await until_signal(self._options.get("signal"), self._loop)
        except BaseException as error:
            self._ending = ("error", describe(error))
            if isinstance(error, RunError):
                error.partial = self.result()
            await reporter.fail(error)
            raise
        finally:
            report_to_caller(self._records)
        if self._box.dispose_errors and self._ending[0] == "stop":
            self._ending = ("error", "; ".join(self._box.dispose_errors))
        await reporter.emit(
            events.MessageCompleteEvent,
            reporter.root,
            agent_name=self._agent.name,
            response=self._response,
            usage=self._usage,
            model=self._model_name,
            finish_reason=self._ending[0],
        )
        return self.result()

    def result(self) -> RunResult:
        """Also of a run that has raised."""
        reason, problem = self._ending
        return RunResult(
            self._response,
            finish_reason=reason,
            error=problem,
            output=self._output if reason == "stop" else None,
            usage=self._usage,
            iterations=self._iterations,
            tool_calls=self._records,
            messages=self._messages,
            duration=time.perf_counter() - self._began,
        )

    async def _loop(self) -> None:
        async with self._box:
            going = True
            while going:
                await anyio.lowlevel.checkpoint()  # a model and tools that never wait must not hold up cancellation
                try:
                    require_budget()
                    going = await self._iterate()
                except BudgetError as error:  # also from the model, if another run has spent it meanwhile
                    going, self._ending = False, ("budget", str(error))

    async def _iterate(self) -> bool:
        """Whether another iteration follows."""
        reporter, span, number = self._reporter, self._reporter.root.child(), self._iterations
        self._iterations += 1
        known = len(self._records)
        try:
            await reporter.emit(events.IterationStartEvent, span, iteration=number, max_iterations=self._limit)
            going = await self._act_on(await self._ask_model(span.child()), span) and self._iterations < self._limit
        except BaseException:
            await reporter.emit_last(
                events.IterationEndEvent, span, iteration=number, tool_calls_count=0, has_more=False
            )
            raise
        count = len(self._records) - known
        await reporter.emit(events.IterationEndEvent, span, iteration=number, tool_calls_count=count, has_more=going)
        return going

    async def _act_on(self, reply: LLMResponse, span: Span) -> bool:
        """Whether the model has more to do."""
        if reply.stop_reason in _CUT_SHORT:  # its tool calls may be cut too, so none is run or kept
            self._response = reply.text
            self._messages.append(Message("assistant", reply.text))
            self._ending = (reply.stop_reason, _CUT_SHORT[reply.stop_reason])
            return False
        self._messages.append(
            Message("assistant", reply.text, tool_calls=reply.tool_calls, vendor_data=reply.vendor_data)
        )
        if (
            reply.text and not reply.text.isspace()
        ):  # a model may answer beside its last tool call, and then add nothing
            self._response = reply.text
        if reply.tool_calls:
            await self._run_tools(Turn(reply.tool_calls, self._box, self._reporter), span)
            self._ending = ("max_iterations", f"the model had not finished after {self._limit} iterations")
            return True
        self._ending = ("stop", None)
        if self._parse_output is not None:
            return not self._accept_output(self._parse_output, reply.text)
        if not self._response and not self._records:
            self._ending = ("empty", "the model gave no answer and called no tool")
        return False

    async def _run_tools(self, turn: Turn, span: Span) -> None:
        try:
            await turn.run(span)
        finally:
            self._records += (records := turn.records)
            self._messages += map(result_message, records)

    def _accept_output(self, parse: Parser, text: str) -> bool:
        try:
            self._output = parse(json_in(text))
        except ConfigError:
            raise
        except ValueError as error:
            self._ending = ("invalid_output", f"the answer does not meet the schema: {error}")
            if self._iterations < self._limit:
                again = f"Your answer does not meet the schema: {error}\nAnswer again, with the JSON alone."
                self._messages.append(Message("user", again))
            return False
        return True

    async def _ask_model(self, span: Span) -> LLMResponse:
        reporter, keywords, chunks_before = self._reporter, self._keywords, self._chunks
        if streaming := reporter.is_heard(events.MessageChunkEvent):
            keywords = {**keywords, "on_delta": partial(self._emit_chunk, span)}
        began, meter = time.perf_counter(), Meter()
        try:
            await reporter.emit(
                events.LLMCallStartEvent,
                span,
                model=self._model_name,
                provider_name=self._model.provider_name,
                message_count=len(self._messages),
                has_tools=bool(self._box.tools),
            )
            began = time.perf_counter()
            with metered() as meter:
                reply = await self._model.invoke(self._messages, keywords)
                meter.cover(reply.usage)
            check_reply(reply)
            duration = time.perf_counter() - began
            if reply.reasoning:
                await reporter.emit(events.ReasoningEvent, span, content=reply.reasoning)
            if streaming and self._chunks == chunks_before:  # a model that cannot stream
                await self._emit_chunk(span, reply.text)
        except BaseException:
            failed = {"usage": meter.usage, "duration": time.perf_counter() - began, "finish_reason": "error"}
            await reporter.emit_last(events.LLMCallEndEvent, span, model=self._model_name, **failed)
            raise
        finally:
            self._usage += meter.usage
        self._model_name = reply.model or self._model_name
        reason = reply.stop_reason if reply.stop_reason in _CUT_SHORT else "tool_calls" if reply.tool_calls else "stop"
        await reporter.emit(
            events.LLMCallEndEvent,
            span,
            model=self._model_name,
            usage=meter.usage,
            duration=duration,
            has_tool_calls=bool(reply.tool_calls),
            finish_reason=reason,
        )
        return reply

    async def _emit_chunk(self, span: Span, delta: str) -> None:
        if delta:
            index, self._chunks = self._chunks, self._chunks + 1
            await self._reporter.emit(events.MessageChunkEvent, span, block_id=span.id, delta=delta, chunk_index=index)
