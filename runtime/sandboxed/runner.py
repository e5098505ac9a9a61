"""Runners whose every run is a coding agent's session, in a sandbox of its own."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from pinfold.contract.model import Params
from pinfold.runtime.checks import require_count, require_known
from pinfold.runtime.errors import ConfigError
from pinfold.runtime.loop.bus import EventBus
from pinfold.runtime.loop.reporter import bus_or_new
from pinfold.runtime.loop.stream import RunStream
from pinfold.runtime.run import AgentLike, RunOptions, RunResult
from pinfold.runtime.sandboxed.sessions import check_client, connected, session_params

if TYPE_CHECKING:
    from pinfold.client.groups import Diff
    from pinfold.client.surface import Surface
    from pinfold.runtime.sandboxed.session_run import SessionRun

_MAX_ITERATIONS = 200  # a coding agent takes far more steps than a model with a few tools
_DEFAULTS = ("model", "max_iterations", "policy", "options", "workspace", "labels", "company_id", "issue_id")


class SessionSettings(TypedDict, total=False):
    bus: EventBus
    client: "Surface"
    """Left out: the shared daemon, which is started if need be."""
    cwd: str | os.PathLike[str]
    sandbox: Mapping[str, Any] | Params
    model_api: Mapping[str, Any] | Params
    budget: Mapping[str, Any] | Params
    """Caps on each session."""
    defaults: Mapping[str, Any]
    """`model`, `max_iterations`, and a session's `policy`, `options`, `workspace` and tags."""


class SessionRunner:
    """Each run is one session, which has ended when the run returns. Its files and its patch stay with the daemon."""

    def __init__(self, kind: str, **settings: Unpack[SessionSettings]) -> None:
        require_known(settings, SessionSettings.__annotations__, type(self).__name__)
        given: dict[str, Any] = {name: value for name, value in settings.items() if value is not None}
        if not isinstance(defaults := given.pop("defaults", {}), Mapping):
            raise ConfigError(f"the defaults must be a dict, not {type(defaults).__name__}")
        require_known(defaults, _DEFAULTS, "`defaults`")
        given |= defaults
        self.bus = bus_or_new(given.pop("bus", None))
        self._client: Surface | None = given.pop("client", None)
        check_client(self._client)
        self._max_iterations = given.pop("max_iterations", _MAX_ITERATIONS)
        require_count(self._max_iterations, "max_iterations")
        if kind == "none":
            raise ConfigError("a session of kind 'none' has no agent to run; name one, such as claude-code")
        self._params = session_params(kind, given)
        if self._params.workspace and self._params.workspace.mode == "direct":
            raise ConfigError("a runner works on a copy, so that runs can overlap and fork; apply its diff() instead")

    @property
    def _definition(self) -> object:
        """What a resumed workflow must find unchanged."""
        return [self._params.kind, self._params.cwd]

    async def run(self, agent: AgentLike, message: str, **options: Unpack[RunOptions]) -> RunResult:
        return await self._prepare(agent, message, options).execute()

    def stream(self, agent: AgentLike, message: str, **options: Unpack[RunOptions]) -> RunStream:
        return RunStream(self._prepare(agent, message, options).execute)

    async def diff(self, run: RunResult | str) -> "Diff":
        """The `files` and the `patch` of a run or a session, with the changes of those that it started from."""
        session_id = run if isinstance(run, str) else run.session_id
        if session_id is None:
            raise ConfigError("that run had no session, and so has no patch")
        async with connected(self._client) as client:
            return await client.workspace.diff(session_id)

    def _prepare(self, agent: AgentLike, message: str, options: RunOptions) -> "SessionRun":
        from pinfold.runtime.sandboxed.session_run import SessionRun

        options = {"max_iterations": self._max_iterations, **options}
        return SessionRun(self._client, self._params, self.bus, agent, message, options)


class ClaudeCodeRunner(SessionRunner):
    def __init__(self, **settings: Unpack[SessionSettings]) -> None:
        super().__init__("claude-code", **settings)


class CodexRunner(SessionRunner):
    def __init__(self, **settings: Unpack[SessionSettings]) -> None:
        super().__init__("codex", **settings)
