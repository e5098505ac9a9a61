"""Finds or makes the session for `pinfold chat`."""

from argparse import Namespace
from typing import Any

from pinfold.cli.commands.connecting import say_whose_config
from pinfold.cli.commands.live import starting
from pinfold.cli.commands.run.inputs import asking, read_options, read_policy
from pinfold.cli.commands.sessions.lookup import resolve
from pinfold.cli.inputs.reading import given
from pinfold.cli.project.merge import Project, either, read_project
from pinfold.cli.render import output
from pinfold.client.client import Client
from pinfold.client.jobs.job import add_own_tools
from pinfold.client.jobs.keys import own_model_api, vendors_by_kind
from pinfold.contract.errors import InvalidParams, ProviderUnavailable
from pinfold.contract.events import ErrorEvent, LlmStartEvent
from pinfold.contract.jobs import DEFAULT_AGENT
from pinfold.contract.sessions import Session
from pinfold.contract.settings import BASE_URLS, NO_CAP, Budget, ModelApi, Policy

OWN_LABEL = "chat"  # on a session that ends with its chat

_KEYS_OF_JOBS = ("check", "protect", "may_change", "retries", "attempts", "first")
_AGENT_FLAGS = ("model", "model_api", "mcp_config", "trust_workspace", "user_instructions", "system_prompt")
_LIMIT_FLAGS = ("budget_usd", "timeout", "policy", "ask")


async def start_on_folder(client: Client, args: Namespace) -> Session:
    project = read_project(args, unused=_KEYS_OF_JOBS)
    kind = args.agent or next(iter(project.settings.agent), DEFAULT_AGENT)
    await say_whose_config(client)
    project.sandbox = await add_own_tools(client, project.sandbox)
    return await _create(client, kind, project, args, cwd=project.folder, workspace=project.workspace)


async def find_resumed(client: Client, args: Namespace) -> Session:
    starting.refuse_flags(args, starting.FOLDER_FLAGS, "is for a chat on a folder; drop it, or --resume")
    if args.cwd != ".":
        raise InvalidParams("-C is for a chat on a folder; drop it, or --resume")
    session = await client.get_session(await resolve(client, args.resume))
    if args.agent not in (None, session.kind):
        raise InvalidParams(
            f"a {session.kind} session cannot be resumed as {args.agent}; "
            f"`pinfold fork {session.session_id} --agent {args.agent}` gives a session on its files"
        )
    if session.state != "ended":
        why = f"cannot change a live session; drop it, or `pinfold stop {session.session_id}` first"
        starting.refuse_flags(args, (*_AGENT_FLAGS, *_LIMIT_FLAGS, *starting.SANDBOX_FLAGS), why)
    return session


async def carry_on(client: Client, ended: Session, args: Namespace) -> Session:
    """The new session inherits its policy, caps and sandbox. The folder's `pinfold.toml` has had its say there."""
    if args.ask and not args.policy:
        raise InvalidParams("--ask alone would replace the session's policy; give its rules again with --policy")
    args.no_project, args.model_api = True, args.model_api or ended.model_api
    project = read_project(args)
    await say_whose_config(client)
    session = await _create(client, ended.kind, project, args, resume_session_id=ended.session_id)
    output.say(f"Session {ended.session_id} has ended, so a new one carries on its conversation and files.")
    return session


async def _create(client: Client, kind: str, project: Project, args: Namespace, **origin: Any) -> Session:
    file, api_name = project.settings, args.model_api or (await vendors_by_kind(client)).get(kind)
    policy = read_policy(args.policy) if args.policy else file.policy
    usd = either(args.budget_usd, NO_CAP if file.budget_usd == 0 else file.budget_usd)
    session = await client.create_session(
        kind,
        for_chat=True,
        labels=None if args.keep_alive else {OWN_LABEL: "own"},
        model=args.model or file.model.get(kind),
        model_api=own_model_api(api_name) or given(ModelApi, name=args.model_api),
        system_prompt=args.system_prompt,
        options=read_options(args, file, [kind]).get(kind),
        sandbox=project.sandbox,
        policy=asking(policy or Policy()) if args.ask else policy,
        budget=given(Budget, usd=usd, timeout=either(args.timeout, file.timeout)),
        **origin,
    )
    return await starting.once_ready(client, session)


async def offer_key(client: Client, session: Session, need: ErrorEvent) -> None:
    """A restart of the daemon loses the key that a session was given. This shell's takes its place."""
    later = await client.list_events(session.session_id, after=need.seq)
    if any(isinstance(event, LlmStartEvent) for event in later):
        return
    vendor = session.model_api or (await vendors_by_kind(client)).get(session.kind)
    if not (api := own_model_api(vendor)) or not api.secret:
        raise ProviderUnavailable("the daemon has restarted, and lost the session's key; set one in this shell")
    # The address is named, or this key would go to the one that the session had, which may be another party's.
    configured = (await client.config()).settings["model_apis"][vendor].get("base_url")
    usual = next(url for name, url in BASE_URLS.items() if name == vendor)
    api.base_url = api.base_url or (usual if api.is_subscription else configured or usual)
    await client.set_model_api(session.session_id, api)
