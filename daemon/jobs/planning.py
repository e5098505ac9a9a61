"""Turns a request for a job into a plan, or refuses it. Nothing is started here."""

import time
from collections.abc import Mapping
from itertools import cycle, islice
from typing import TypeVar

from pinfold.common.globs import Globs
from pinfold.contract.errors import InvalidParams, Problem
from pinfold.contract.jobs import DEFAULT_AGENT, CreateJobParams
from pinfold.contract.model import suggest
from pinfold.contract.model_access import public_url
from pinfold.contract.settings import Budget, ModelApi, Pool, SandboxSettings
from pinfold.daemon.admission.planning import inherited_budget
from pinfold.daemon.config.settings import Config, layered
from pinfold.daemon.jobs.records import AgentPlan, JobPlan
from pinfold.daemon.jobs.verdict.judge import Task
from pinfold.daemon.sessions.default_cap import default_cap
from pinfold.daemon.state.records import Holder, Record
from pinfold.daemon.store.job_rows import job_pool_name
from pinfold.providers.registry import VENDOR_OF_KIND, calls_model

T = TypeVar("T")


def make_job_plan(
    config: Config,
    job_id: str,
    params: CreateJobParams,
    holder: Holder | None,
    origin: Record | None,
    earlier: Task | None,
) -> JobPlan:
    """`origin` is the session to resume or to judge, and `earlier` the task of the job that is followed up."""
    kinds = _deal(config, params, origin)
    task = Task(
        prompt=params.prompt,
        cwd=origin.plan.cwd if origin else params.cwd,
        check=params.check or (earlier.check if earlier else None),
        protect=[*(earlier.protect if earlier else ()), *params.protect],
        may_change=[*(earlier.may_change if earlier else ()), *params.may_change],
    )
    for globs in (task.protect, task.may_change):
        Globs(globs, task.cwd)
    sandbox = (params.sandbox or SandboxSettings()).model_copy(update={"setup_secrets": None})
    if sandbox.host_tools is None and not origin:
        sandbox.host_tools = True if config.sandbox.host_tools is None else config.sandbox.host_tools
    budget, cap_is_default = _choose_budget(config, job_id, params.budget, kinds, origin)
    agents = {kind: _plan_agent(config, params, kind, kinds, origin) for kind in kinds if not params.patch_of}
    plan = JobPlan(
        task=task,
        kinds=kinds,
        agents=agents,
        retries=params.retries,
        first=params.first,
        keep_alive=params.keep_alive,
        resume_session_id=origin.session.session_id if origin and params.resume else None,
        patch_of=params.patch_of,
        conversation_of=params.conversation_of,
        from_session_id=params.from_session_id,
        system_prompt=params.system_prompt,
        output_schema=params.output_schema,
        workspace=params.workspace,
        sandbox=sandbox,
        secret_names=sorted(params.sandbox.setup_secrets or ()) if params.sandbox else [],
        policy=params.policy,
        budget=budget,
        cap_is_default=cap_is_default,
        deadline=time.time() + budget.timeout if budget.timeout else None,
        holder=holder,
    )
    if plan.is_direct and (plan.is_staged or task.protect):
        raise InvalidParams("checks, protection, attempts and 'apply' need copies; leave out the mode 'direct'")
    if plan.is_staged and params.budget and params.budget.usd and params.budget.pool:
        raise InvalidParams("this job's 'budget.usd' is a pool, and a session has one; give 'usd' or 'pool'")
    return plan


def model_apis_of(given: ModelApi | Mapping[str, ModelApi | None] | None, kinds: list[str]) -> dict[str, ModelApi]:
    found = {kind: _for(kind, "modelApi", given, kinds) for kind in kinds if calls_model(kind)}
    return {kind: api for kind, api in found.items() if api}


def _deal(config: Config, params: CreateJobParams, origin: Record | None) -> list[str]:
    agents = params.agent or (origin.plan.kind if origin and not params.from_session_id else DEFAULT_AGENT)
    agents = [agents] if isinstance(agents, str) else agents
    for kind in [] if params.patch_of else agents:
        if kind not in (providers := config.all_providers()):
            raise InvalidParams(f"there is no agent {kind!r}; {suggest(kind, providers)}")
    return list(islice(cycle(agents), params.attempts or len(agents)))


def _plan_agent(
    config: Config, params: CreateJobParams, kind: str, kinds: list[str], origin: Record | None
) -> AgentPlan:
    api = model_apis_of(params.model_api, kinds).get(kind) or ModelApi()
    options = _for(kind, "options", params.options, kinds)
    if origin and origin.plan.kind == kind:
        taken = config.all_providers()[kind].option_names
        chosen = {name: value for name, value in origin.plan.options if name in taken}
        options = layered(type(origin.plan.options)().model_copy(update=chosen), options)
    public = ModelApi(name=api.name, base_url=api.base_url and public_url(api.base_url), models=api.models)
    model = _for(kind, "model", params.model, kinds)
    return AgentPlan(model=model, options=options, model_api=public, has_own_key=bool(api.secret))


def _for(kind: str, name: str, value: T | Mapping[str, T | None] | None, kinds: list[str]) -> T | None:
    if isinstance(value, Mapping):
        if strangers := value.keys() - set(kinds):
            raise InvalidParams(f"'{name}' is given for {min(strangers)!r}, which is not one of the job's agents")
        return value.get(kind)
    vendors = {VENDOR_OF_KIND.get(each, each) for each in kinds if calls_model(each)}
    is_named = isinstance(value, ModelApi) and value.name
    if value and name != "options" and not is_named and len(vendors) > 1:  # a key must not stray
        cause = f"one '{name}' cannot serve both agents"
        if name == "model":
            raise InvalidParams(Problem(cause, "model"))
        raise InvalidParams(cause + '; say whose it is, as in {"codex": {...}}')
    return value


def _choose_budget(
    config: Config, job_id: str, asked: Budget | None, kinds: list[str], origin: Record | None
) -> tuple[Budget, bool]:
    """What each attempt's session asks for, and whether its dollar cap is only the default."""
    budget = layered(Budget(), inherited_budget(origin.plan if origin else None), asked)
    is_default = bool(origin and origin.plan.cap_is_default and not (asked and asked.usd))
    if budget.usd is None and not budget.pool and any(map(calls_model, kinds)):
        budget.usd, is_default = default_cap(config)
    if budget.usd and not budget.pool and not config.budget.pool:
        budget.pool = Pool(name=job_pool_name(job_id), usd=budget.usd)
    return budget, is_default
