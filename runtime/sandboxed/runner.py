"""Runners whose every run is a coding agent's session, in a sandbox of its own."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from pinfold.contract import dicts
from pinfold.contract.options import Options
from pinfold.contract.settings import Budget, ModelApi, Policy, SandboxSettings, WorkspaceSettings
from pinfold.runtime.checks import require_count, require_known
from pinfold.runtime.errors import ConfigError
from pinfold.runtime.loop.blocking import Runner
from pinfold.runtime.loop.bus import EventBus
from pinfold.runtime.loop.reporter import bus_or_new
from pinfold.runtime.loop.stream import RunStream
from pinfold.runtime.run import AgentLike, OutputT, RunOptions, RunResult
from pinfold.runtime.sandboxed.sessions import Access, check_client, connected, session_params
from pinfold.runtime.workflows.files import note_daemon
from pinfold.runtime.workflows.results import StepResult, failure_of

if TYPE_CHECKING:
    from pinfold.client.apply.deliver import Delivery
    from pinfold.client.groups import Diff
    from pinfold.client.surface import Surface
    from pinfold.runtime.sandboxed.session_run import SessionRun

_MAX_ITERATIONS = 200  # a coding agent takes far more steps than a model with a few tools


class SessionDefaults(TypedDict, total=False):
    model: str | None
    """An agent's own wins."""
    max_iterations: int
    policy: dicts.PolicyDict | Policy | None
    options: dicts.OptionsDict | Options | None
    workspace: dicts.WorkspaceDict | WorkspaceSettings | None
    labels: Mapping[str, str | None]
    company_id: str
    issue_id: str


class SessionSettings(TypedDict, total=False):
    bus: EventBus
    client: "Surface"
    """Left out: the shared daemon, which is started if need be."""
    cwd: str | os.PathLike[str]
    sandbox: dicts.SandboxDict | SandboxSettings
    model_api: dicts.ModelApiDict | ModelApi
    budget: dicts.BudgetDict | Budget
    """Caps on each session."""
    defaults: SessionDefaults


class SessionRunner(Runner):
    """Each run is one session, which has ended when the run returns. Its files and its patch stay with the daemon."""

    def __init__(self, kind: str, **settings: Unpack[SessionSettings]) -> None:
        for name in settings.keys() & SessionDefaults.__annotations__.keys():
            raise ConfigError(f"{type(self).__name__} takes {name} in `defaults`, as in defaults={{{name!r}: ...}}")
        require_known(settings, SessionSettings.__annotations__, type(self).__name__)
        given: dict[str, Any] = {name: value for name, value in settings.items() if value is not None}
        if not isinstance(defaults := given.pop("defaults", {}), Mapping):
            raise ConfigError(f"the defaults must be a dict, not {type(defaults).__name__}")
        require_known(defaults, SessionDefaults.__annotations__, "`defaults`")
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
            raise ConfigError("a runner works on a copy, so that runs can overlap and fork; use its apply() instead")
        self._access = Access(self._client, self._params.cwd or "", self._params.sandbox)

    @property
    def _definition(self) -> object:
        """What a resumed workflow must find unchanged."""
        return [self._params.kind, self._params.cwd]

    async def run(self, agent: AgentLike, message: str, **options: Unpack[RunOptions[OutputT]]) -> RunResult[OutputT]:
        return await self._prepare(agent, message, options).execute()

    def stream(self, agent: AgentLike, message: str, **options: Unpack[RunOptions[OutputT]]) -> RunStream[OutputT]:
        return RunStream(self._prepare(agent, message, options).execute)

    async def diff(self, run: RunResult | str) -> "Diff":
        """The `files` and the `patch` of a run or a session, with the changes of those that it started from."""
        async with connected(self._client) as client:
            return await client.workspace.diff(_session_of(run))

    async def apply(
        self,
        run: RunResult | str,
        folder: str | os.PathLike[str] | None = None,
        *,
        branch: str | None = None,
        message: str | None = None,
        force: bool = False,
    ) -> "Delivery":
        """Applies that patch to the folder that it was made from, or commits it on a branch there. All or nothing."""
        asked = [] if isinstance(run, str) else [each.content for each in run.messages if each.role == "user"]
        work = StepResult(name="the run", session_id=_session_of(run), error=failure_of("the run", run))
        work = replace(work, _daemons=[self._access], _task=next(iter(asked), ""))
        return await work.apply(folder, branch=branch, message=message, force=force)

    def _prepare(self, agent: AgentLike, message: str, options: RunOptions) -> "SessionRun":
        from pinfold.runtime.sandboxed.session_run import SessionRun

        note_daemon(self)
        options = {"max_iterations": self._max_iterations, **options}
        return SessionRun(self._client, self._params, self.bus, agent, message, options)


def _session_of(run: RunResult | str) -> str:
    if (session_id := run if isinstance(run, str) else run.session_id) is None:
        raise ConfigError("that run had no session, and so has no patch")
    return session_id


class ClaudeCodeRunner(SessionRunner):
    def __init__(self, **settings: Unpack[SessionSettings]) -> None:
        super().__init__("claude-code", **settings)


class CodexRunner(SessionRunner):
    def __init__(self, **settings: Unpack[SessionSettings]) -> None:
        super().__init__("codex", **settings)
