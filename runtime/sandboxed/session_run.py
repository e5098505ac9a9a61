"""One run of a coding agent: what its session is asked for, and what its ending means."""

import time
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Any

import anyio

from pinfold.client.jobs.keys import own_model_api, vendors_by_kind
from pinfold.client.surface import Surface
from pinfold.contract import methods
from pinfold.contract.errors import Conflict, PinfoldError, SessionNotFound
from pinfold.contract.model import Params
from pinfold.contract.sessions import CreateParams, Session
from pinfold.contract.settings import Budget, ModelApi, Policy, SandboxSettings
from pinfold.runtime import events
from pinfold.runtime.budget import remaining_usd, why_spent
from pinfold.runtime.errors import ConfigError, RunError
from pinfold.runtime.llm import Message
from pinfold.runtime.loop.bus import EventBus
from pinfold.runtime.loop.calling import until_signal
from pinfold.runtime.loop.options import check_run
from pinfold.runtime.loop.reporter import Reporter
from pinfold.runtime.loop.stream import Listener
from pinfold.runtime.loop.toolbox import Toolbox, report_to_caller
from pinfold.runtime.run import AgentLike, RunOptions, RunResult
from pinfold.runtime.sandboxed import history
from pinfold.runtime.sandboxed.approvals import AskingPolicy
from pinfold.runtime.sandboxed.following import Follower
from pinfold.runtime.sandboxed.mirror import Mirror
from pinfold.runtime.sandboxed.rejoin import carrying_on, lasting_key, step_labels
from pinfold.runtime.sandboxed.sessions import connected, owned_session
from pinfold.runtime.schemas import Parser, output_schema
from pinfold.runtime.workflows.files import Fork, forks_in_force

_CLOSING_PATIENCE = 10
_STOPPING_TIME = timedelta(seconds=5)
_LEAST_DOLLARS, _MOST_DOLLARS = 1e-10, 1e6  # that a session's cap can be


class SessionRun:
    def __init__(
        self,
        client: Surface | None,
        params: CreateParams,
        bus: EventBus,
        agent: AgentLike,
        message: str,
        options: RunOptions,
    ) -> None:
        check_run(agent, message, options)
        if not message.strip():
            raise ConfigError("the message is empty; say what the coding agent should do")
        self._history = list(options.get("history") or ())
        self._client, self._params, self._bus = client, params, bus
        self._agent, self._message, self._options = agent, message, options
        self._toolbox = Toolbox.for_run(agent, options)
        self._schema: dict[str, Any] | None = None
        self._parse_output: Parser = lambda output: output
        if (wanted := options.get("output_schema")) is not None:
            self._schema, self._parse_output = output_schema(wanted)
        self._model = agent.model or params.model
        self._limit = options["max_iterations"]

    async def execute(self, listener: Listener | None = None) -> RunResult:
        began, name, kind = time.perf_counter(), self._agent.name, self._params.kind
        self._reporter = reporter = Reporter(self._bus, listener, self._options.get("trace_id"))
        self._toolbox.join(reporter.run_id, reporter.trace_id)
        self._mirror = mirror = Mirror(reporter, self._limit)
        config = {"kind": kind, "model": self._model, "tools": list(self._toolbox.tools), "max_iterations": self._limit}
        try:
            await reporter.emit(events.MessageStartEvent, reporter.root, agent_name=name, agent_config=config)
            result = await until_signal(self._options.get("signal"), self._in_session)
            await mirror.end_iteration(has_more=False)
        except BaseException as error:
            with anyio.move_on_after(_CLOSING_PATIENCE, shield=True):
                await mirror.end_iteration(has_more=False)
            await reporter.fail(error)
            raise
        report_to_caller(result.tool_calls)
        if self._toolbox.dispose_errors and result.succeeded:
            result = replace(result, finish_reason="error", error="; ".join(self._toolbox.dispose_errors), output=None)
        await reporter.emit(
            events.MessageCompleteEvent,
            reporter.root,
            agent_name=name,
            response=result.response,
            usage=result.usage,
            model=self._model or "",
            finish_reason=result.finish_reason,
            session_id=result.session_id,
        )
        # Some model APIs refuse an empty message, and this history may go to one.
        reply = Message("assistant", result.response or f"[no reply: {result.finish_reason}]")
        messages = [*self._history, Message("user", self._message), reply]
        if result.session_id and mirror.iterations:
            messages = history.marked(messages, kind, self._params.cwd, result.session_id)
        return replace(result, iterations=mirror.iterations, messages=messages, duration=time.perf_counter() - began)

    async def _in_session(self) -> RunResult:
        if remaining_usd() == 0:
            return RunResult("", finish_reason="budget", error=why_spent())
        key, is_rejoining = await lasting_key([self._params.kind, self._message, self._options.get("from_session_id")])
        async with connected(self._client) as client, self._toolbox:
            # What a request sets replaces what the daemon's configuration sets, so we start from that.
            configured = (await client.config()).settings
            policy = AskingPolicy(self._policy(configured))
            own: dict[str, Any] = {"policy": policy.for_session}
            if self._client is None and self._params.model_api is None:  # the shared daemon may have other variables
                own["model_api"] = own_model_api((await vendors_by_kind(client)).get(self._params.kind))
            earlier: Follower | None = None
            resumed: str | None = None
            for number in count():
                settings = self._settings(configured) | own | {"idempotency_key": f"{key}-{number}"}
                follower = Follower(client, self._reporter, self._mirror, self._toolbox, policy, self._limit)
                if earlier is not None:
                    follower.carry_on(earlier)
                asked_at = datetime.now(UTC)
                async with AsyncExitStack() as stack:
                    stack.push_async_callback(_catch_up, follower)  # after the session has been stopped
                    session = await self._start(client, settings, stack, resumed)
                    if is_rejoining:
                        await follower.rejoin(session.session_id)
                        await _offer_key(client, session, own.get("model_api", self._params.model_api))
                    await follower.follow(session.session_id)
                if not (is_rejoining and _was_abandoned(session, follower, asked_at)):
                    break
                earlier = follower
                if follower.model_calls or follower.tool_calls:
                    resumed = session.session_id
        self._model = follower.model or self._model
        report_to_caller(follower.tool_calls)
        ending, opening = self._ending(follower), self._opening()
        start, folder = opening.resume_session_id or opening.from_session_id, self._params.cwd or ""
        forks_in_force().append(Fork(self._agent.name, folder, start, session.session_id, ending.succeeded))
        return replace(ending, usage=follower.usage, tool_calls=follower.tool_calls, session_id=session.session_id)

    async def _start(
        self, client: Surface, settings: dict[str, Any], stack: AsyncExitStack, resumed: str | None
    ) -> Session:
        async def start(opening: history.Opening) -> Session:
            chosen = settings | vars(opening)
            if opening.resume_session_id or opening.from_session_id:
                chosen |= {"cwd": None, "workspace": None}
            return await stack.enter_async_context(owned_session(client, **chosen))

        if resumed is not None:
            with suppress(Conflict):  # it was stopped before it had any files
                return await start(history.Opening(carrying_on(self._message), resume_session_id=resumed))
        try:
            return await start(self._opening())
        except SessionNotFound:
            if self._options.get("from_session_id") or not self._history:
                raise
        cure = "to go on from its text alone, give its messages without their vendor_data"
        raise SessionNotFound(f"the session with this history's files was deleted; {cure}")

    def _opening(self) -> history.Opening:
        params, files_of = self._params, self._options.get("from_session_id")
        return history.opening(self._history, self._message, params.kind, params.cwd, files_of)

    def _policy(self, configured: dict[str, Any]) -> Policy:
        shown = Policy.from_python(configured.get("policy", {}))
        changed = {name: value for name, value in shown if value != Policy.model_fields[name].default}
        return Policy.from_python(changed | _given(self._params.policy))

    def _settings(self, configured: dict[str, Any]) -> dict[str, Any]:
        params = self._params
        budget = params.budget or Budget()
        if (left := remaining_usd()) is not None:
            usual = Budget.from_python({"usd": configured.get("budget", {}).get("usd")}).usd
            cap = (usual if budget.usd is None else budget.usd) or _MOST_DOLLARS
            budget = budget.model_copy(update={"usd": min(max(left, _LEAST_DOLLARS), cap)})
        sandbox = params.sandbox or SandboxSettings()
        if sandbox.allow_hosts is None:  # or this agent would reach the hosts of the one whose files it takes
            sandbox = sandbox.model_copy(update={"allow_hosts": configured.get("sandbox", {}).get("allow_hosts") or []})
        tools = [
            {"name": name, "description": tool.description, "input_schema": {"type": "object", **tool.input_schema}}
            for name, tool in self._toolbox.tools.items()
        ]
        return _given(params) | {
            "agent_id": self._agent.name[:1024],
            "labels": step_labels() | (params.labels or {}) or None,
            "model": self._model,
            "system_prompt": self._agent.system_prompt() or None,
            "output_schema": self._schema,
            "client_tools": tools or None,
            "budget": budget,
            "sandbox": sandbox,
        }

    def _ending(self, follower: Follower) -> RunResult:
        turn = follower.turn
        if turn is None:
            raise RunError("the session was deleted before its turn completed")
        reason, error = follower.limit_hit or (turn.finish_reason, turn.error)
        if reason == "failed" and turn.error_type == "invalid_output":
            reason = "invalid_output"
        if reason != "completed":
            return RunResult(turn.response, finish_reason=reason, error=error or f"the session ended as {reason}")
        if self._toolbox.dispose_errors:
            return RunResult(turn.response, finish_reason="error", error="; ".join(self._toolbox.dispose_errors))
        try:
            return RunResult(turn.response, output=self._parse_output(turn.structured_output))
        except ValueError as problem:  # a pydantic model may check more than its schema says
            error = f"the answer does not meet the schema: {problem}"
            return RunResult(turn.response, finish_reason="invalid_output", error=error)


def _was_abandoned(found: Session, follower: Follower, asked_at: datetime) -> bool:
    """Whether an earlier program's session was stopped in mid-turn before we came, or as we came.

    A later stop is somebody's decision, and stands.
    """
    if follower.turn is None or follower.turn.finish_reason != "stopped" or follower.limit_hit:
        return False
    return found.created_at < asked_at and follower.turn.timestamp < asked_at + _STOPPING_TIME


async def _offer_key(client: Surface, session: Session, model_api: ModelApi | None) -> None:
    """The daemon stores no key, so it has lost this one if it was restarted too."""
    if model_api is not None and model_api.secret and session.state != "ended":
        with suppress(PinfoldError):  # the session's events say what is wrong
            await client._request(methods.SESSIONS_SET_MODEL_API, session_id=session.session_id, model_api=model_api)


def _given(params: Params | None) -> dict[str, Any]:
    return {name: value for name, value in params if name in params.model_fields_set} if params else {}


async def _catch_up(follower: Follower) -> None:
    with anyio.move_on_after(_CLOSING_PATIENCE, shield=True), suppress(PinfoldError):
        await follower.catch_up()
