"""A job as its caller gives it, and as sessions. Whatever is wrong with it is refused here."""

import os
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

import anyio

from pinfold.client.jobs.globs import Globs
from pinfold.client.paths import AnyPath
from pinfold.client.surface import Surface
from pinfold.contract.dicts import BudgetDict, ModelApiDict, OptionsDict, PolicyDict, SandboxDict, WorkspaceDict
from pinfold.contract.errors import InvalidParams, Problem, TooLarge
from pinfold.contract.host_tools import tool_variables
from pinfold.contract.limits import MAX_PROMPT_CHARS
from pinfold.contract.model import Params, suggest
from pinfold.contract.sessions import CreateParams
from pinfold.contract.settings import MODEL_API_VARIABLES, Budget, ModelApi, Pool, SandboxSettings, WorkspaceSettings

_MAX_ATTEMPTS = 100


@dataclass(frozen=True, kw_only=True)
class Job:
    """The groups are those of `Client.create_session`.

    `model`, `model_api` and `options` may each be a dict by agent, such as `{"codex": "gpt-5.5"}`.
    """

    prompt: str
    agent: str | Sequence[str] = "claude-code"
    cwd: AnyPath | None = None
    check: str | None = None
    """A shell command that must pass on a clean copy with the patch."""
    protect: Sequence[str] = ()
    """Files that the patch may not touch, as `.gitignore` patterns."""
    retries: int = 2
    """How often a rejected patch goes back to its agent."""
    attempts: int | None = None
    """In all, dealt to the agents in turn. By default one for each."""
    first: bool = False
    """Stop the other attempts at the first pass."""
    apply: bool = False
    """Apply the winner's patch to `cwd`."""
    branch: str | None = None
    """Commit the winner's work to this branch of the repository at `cwd`."""
    model: str | Mapping[str, str] | None = None
    model_api: ModelApiDict | Mapping[str, ModelApiDict | Params] | Params | None = None
    """By default from this process's environment, else the daemon's own."""
    workspace: WorkspaceDict | Params | None = None
    sandbox: SandboxDict | Params | None = None
    policy: PolicyDict | Params | None = None
    budget: BudgetDict | Params | None = None
    """`usd` and `timeout` are for the whole job."""
    options: OptionsDict | Mapping[str, OptionsDict | Params] | Params | None = None


class Plan:
    """The job's clock starts when this is made. That needs no daemon; the two coroutines complete it."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.id = secrets.token_hex(8)
        self.kinds = _deal(_as_list(job.agent), job.attempts)
        self.is_judged = job.check is not None or bool(job.protect)
        self.is_staged = job.check is not None or len(self.kinds) > 1
        """Several sessions need the starting files."""
        self.protected = Globs(_as_list(job.protect), job.cwd)
        self.sandbox = SandboxSettings.from_python(job.sandbox or {}).model_copy()
        self.is_direct = WorkspaceSettings.from_python(job.workspace or {}).mode == "direct"
        self.budget = Budget.from_python(job.budget or {}).model_copy()
        self._refuse_nonsense()
        if self.is_staged and self.budget.usd:
            self.budget.pool = Pool(name=f"job-{self.id}", usd=self.budget.usd)
        self.vendors: dict[str, str | None] = {}
        self._agents: dict[str, dict[str, Any]] = {}
        self.deadline = anyio.current_time() + (self.budget.timeout or float("inf"))

    async def choose_tools(self, client: Surface) -> None:
        """This process's, unless the job says otherwise, or leaves it to a configuration that lends none."""
        defaults = (await client.config(own=True)).settings.get("sandbox", {})
        if self.sandbox.host_tools is None:
            self.sandbox.host_tools = defaults.get("host_tools") is not False
        if self.sandbox.host_tools is True:
            self.sandbox.host_tools = tool_variables(os.environ)

    async def look_up_agents(self, client: Surface) -> None:
        self.vendors = await vendors_by_kind(client)
        for kind in self.kinds:
            if kind not in self.vendors:
                raise InvalidParams(f"there is no agent {kind!r}; {suggest(kind, self.vendors)}")
        self._agents = {kind: self._agent_settings(kind) for kind in self.kinds}

    @property
    def source(self) -> dict[str, Any]:
        return {"cwd": self.job.cwd, "workspace": self.job.workspace}

    def sandbox_without_secrets(self, **changes: object) -> SandboxSettings:
        """For a session that runs no set-up, or runs it on an agent's changes."""
        names = self.sandbox.model_fields_set - {"setup_secrets"}
        return SandboxSettings.from_python({name: getattr(self.sandbox, name) for name in names} | changes)

    def settings(self, kind: str, **labels: str) -> dict[str, Any]:
        """Arguments of `create_session`. The daemon keeps the time too, so the limit holds if this process dies."""
        budget = Budget() if kind == "none" else self.budget.model_copy()
        if self.budget.timeout:
            budget.timeout = max(self.deadline - anyio.current_time(), 0.001)
        common = {"sandbox": self.sandbox, "budget": budget, "labels": {"job": self.id, **labels}}
        return {**self._agents.get(kind, {}), **common}

    def _agent_settings(self, kind: str) -> dict[str, Any]:
        job = self.job
        given = {name: self._for(kind, name) for name in ("model", "model_api", "options")} | {"policy": job.policy}
        CreateParams.from_python({"kind": kind, "prompt": job.prompt, **given})
        return given | {"model_api": given["model_api"] or own_model_api(self.vendors[kind])}

    def _for(self, kind: str, name: str) -> object:
        value = getattr(self.job, name)
        if isinstance(value, Mapping) and (name == "model" or not value.keys().isdisjoint(self.vendors)):
            if strangers := value.keys() - set(self.kinds):
                raise InvalidParams(f"'{name}' is given for {min(strangers)!r}, which is not one of the job's agents")
            return value.get(kind)
        vendors = {self.vendors[each] for each in self.kinds} - {None}
        if value and name != "options" and len(vendors) > 1:  # a key must not stray
            cause = f"one '{name}' cannot serve both agents"
            if name == "model":
                raise InvalidParams(Problem(cause, "model"))
            raise InvalidParams(cause + '; say whose it is, as in {"codex": {"api_key": ...}}')
        return value

    def _refuse_nonsense(self) -> None:
        job = self.job
        _require_text("the prompt", job.prompt, "say what the agent should do")
        if len(job.prompt) > MAX_PROMPT_CHARS:
            raise TooLarge(f"a prompt may have {MAX_PROMPT_CHARS} characters; put the bulk in a file")
        if job.check is not None:
            _require_text("the check", job.check, "give a shell command, or leave it out")
        if not isinstance(job.retries, int) or job.retries < 0:
            raise InvalidParams(f"'retries' must be a whole number from 0, not {job.retries!r}")
        if job.apply and job.cwd is None:
            raise InvalidParams("'apply' needs 'cwd', the folder to apply the patch to")
        if job.branch is not None:
            _require_text("the branch", job.branch, "name one, or leave it out")
            if job.cwd is None or job.apply:
                raise InvalidParams("'branch' needs 'cwd', and takes the place of 'apply'; give one of the two")
        if self.is_direct and (self.is_staged or self.is_judged or job.apply or job.branch):
            raise InvalidParams("checks, protection, attempts and 'apply' need copies; leave out the mode 'direct'")
        if self.is_staged and self.budget.usd and self.budget.pool:
            raise InvalidParams("this job's 'budget.usd' is a pool, and a session has one; give 'usd' or 'pool'")


def _as_list(value: str | Sequence[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


def _deal(agents: list[str], attempts: int | None) -> list[str]:
    if not agents or not all(isinstance(agent, str) for agent in agents):
        raise InvalidParams("'agent' must be a kind, such as 'claude-code', or a list of them")
    count = len(agents) if attempts is None else attempts
    if not isinstance(count, int) or not len(agents) <= count <= _MAX_ATTEMPTS:
        raise InvalidParams(f"'attempts' must be from {len(agents)}, one for each agent, to {_MAX_ATTEMPTS}")
    return list(islice(cycle(agents), count))


def _require_text(what: str, text: object, cure: str) -> None:
    if not isinstance(text, str):
        raise InvalidParams(f"{what} must be a string; {cure}")
    if not text.strip():
        raise InvalidParams(f"{what} is empty; {cure}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InvalidParams(f"{what} is not valid text at character {error.start}; give it as UTF-8") from None


async def vendors_by_kind(client: Surface) -> dict[str, str | None]:
    return {agent.name: agent.vendor for agent in (await client.info(backends=False)).providers}


def own_model_api(vendor: str | None) -> ModelApi | None:
    """What this process's environment says of that vendor."""
    known = next((name for name in MODEL_API_VARIABLES if name == vendor), None)
    found = ModelApi.from_environment(known, os.environ) if known else None
    return found if found and found.model_fields_set else None
