"""A job as a Python caller gives it, and as the daemon takes it."""

import os
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any

from pinfold.client.jobs.keys import own_model_api, vendors_by_kind, with_own_access
from pinfold.client.paths import AnyPath, host_path
from pinfold.client.surface import Surface
from pinfold.contract.dicts import BudgetDict, ModelApiDict, OptionsDict, PolicyDict, SandboxDict, WorkspaceDict
from pinfold.contract.errors import InvalidParams, NotFound
from pinfold.contract.host_tools import tool_variables
from pinfold.contract.jobs import DEFAULT_AGENT, CreateJobParams
from pinfold.contract.model import Params
from pinfold.contract.sessions import Session
from pinfold.contract.settings import ModelApi, SandboxSettings


@dataclass(frozen=True, kw_only=True)
class Job:
    """The groups are those of `Client.create_session`.

    `model`, `model_api` and `options` may each be a dict by agent, such as `{"codex": "gpt-5.5"}`.
    """

    prompt: str
    agent: str | Sequence[str] | None = None
    """By default `claude-code`, or the agent that is resumed."""
    cwd: AnyPath | None = None
    check: str | None = None
    """A shell command that must pass on a clean copy with the patch."""
    protect: Sequence[str] = ()
    """Files that the patch may not touch, as `.gitignore` patterns."""
    may_change: Sequence[str] = ()
    """Tests and their launchers that the task is meant to change, as `.gitignore` patterns."""
    retries: int = 2
    """How often a rejected patch goes back to its agent."""
    attempts: int | None = None
    """In all, dealt to the agents in turn. By default one for each."""
    first: bool = False
    """Stop the other attempts at the first pass."""
    resume: str | None = None
    """A job or a session to follow up. Its agent, conversation, files, check and settings hold unless given here."""
    conversation_of: str | None = None
    """A session whose conversation the agent carries on. Its files and settings play no part."""
    from_session_id: str | None = None
    """Start from that session's files, in place of `cwd`. The patch and the verdict cover its changes too."""
    keep_alive: bool = False
    """The session whose patch the job gives stays live after it."""
    labels: Mapping[str, str | None] | None = None
    system_prompt: str | None = None
    output_schema: Mapping[str, Any] | None = None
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
    """`usd` and `timeout` are for the whole job. `usd` is 20 by default; `"none"` lifts that."""
    options: OptionsDict | Mapping[str, OptionsDict | Params] | Params | None = None


def as_request(job: Job) -> CreateJobParams:
    """Refuses what can be seen to be wrong without a daemon."""
    for what, text in (("the prompt", job.prompt), ("the check", job.check), ("the branch", job.branch)):
        try:
            str(text).encode()
        except UnicodeEncodeError as error:
            raise InvalidParams(f"{what} is not valid text at character {error.start}; give it as UTF-8") from None
    given = {field.name: getattr(job, field.name) for field in fields(job) if field.name not in ("apply", "branch")}
    given |= {"cwd": None if job.cwd is None else str(host_path("cwd", job.cwd)), "idempotency_key": uuid.uuid4().hex}
    request = CreateJobParams.from_python({name: value for name, value in given.items() if value is not None})
    has_folder = job.cwd is not None or job.resume is not None
    if job.apply and not has_folder:
        raise InvalidParams("'apply' needs 'cwd', the folder to apply the patch to")
    if job.branch is not None:
        if not isinstance(job.branch, str) or not job.branch.strip():
            raise InvalidParams("the branch is empty; name one, or leave it out")
        if job.apply or not has_folder:
            raise InvalidParams("'branch' needs 'cwd', and takes the place of 'apply'; give one of the two")
    if request.workspace and request.workspace.mode == "direct" and (job.apply or job.branch):
        raise InvalidParams("checks, protection, attempts and 'apply' need copies; leave out the mode 'direct'")
    return request


async def resumed_session(client: Surface, name: str) -> Session:
    """`name` is the id of a job or of a session."""
    with suppress(NotFound):
        name = (await client.jobs.get(name)).session_id or name
    return await client.get_session(name)


async def add_own_tools(client: Surface, sandbox: SandboxSettings | None) -> SandboxSettings:
    """This process's, unless the settings say otherwise, or leave it to a configuration that lends none."""
    defaults = (await client.config(own=True)).settings.get("sandbox", {})
    sandbox = (sandbox or SandboxSettings()).model_copy()
    if sandbox.host_tools is None:
        sandbox.host_tools = defaults.get("host_tools") is not False
    if sandbox.host_tools is True:
        sandbox.host_tools = tool_variables(os.environ)
    return sandbox


async def own_keys(
    client: Surface, kinds: Sequence[str], sessions: Sequence[Session] = ()
) -> dict[str, ModelApi | None]:
    """An agent stays with the model API that it has in one of `sessions`."""
    vendors = await vendors_by_kind(client) | {each.kind: each.model_api for each in sessions if each.model_api}
    return {kind: own_model_api(vendors.get(kind)) for kind in kinds}


async def complete_request(client: Surface, request: CreateJobParams, resumed: Session | None) -> None:
    """Adds what only this process knows: its tools and its keys."""
    if not resumed or (request.sandbox and request.sandbox.host_tools):
        request.sandbox = await add_own_tools(client, request.sandbox)
    if isinstance(request.model_api, ModelApi):
        request.model_api = with_own_access(request.model_api)
    else:
        agents = request.agent or (resumed.kind if resumed else DEFAULT_AGENT)
        given = {kind: with_own_access(api) for kind, api in (request.model_api or {}).items() if api}
        lacking = [kind for kind in ([agents] if isinstance(agents, str) else agents) if kind not in given]
        found = await own_keys(client, lacking, [resumed] if resumed else []) | given
        request.model_api = {kind: api for kind, api in found.items() if api} or None
