"""Turns a request into a plan, or refuses it with the cause and the cure. Nothing is started here."""

import os
import re
import secrets
from pathlib import Path

import anyio

from pinfold.contract.errors import InvalidParams, SandboxUnavailable, TooLarge, Unsupported
from pinfold.contract.host_tools import tool_variables
from pinfold.contract.limits import MAX_PROMPT_CHARS
from pinfold.contract.model import suggest
from pinfold.contract.options import Options
from pinfold.contract.prices import listed_model
from pinfold.contract.sessions import CreateParams
from pinfold.contract.settings import VENDOR_OF_PROTOCOL, Budget, ClientTool, SandboxSettings, WorkspaceSettings
from pinfold.daemon.admission import binaries
from pinfold.daemon.admission.enforcement import check_enforceable
from pinfold.daemon.admission.model_api import (
    choose_api,
    choose_model,
    choose_protocol,
    default_model,
    model_names,
    resolve_model_api,
)
from pinfold.daemon.admission.mounts import binds_for, exposure_test, refuse_exposure, refuse_exposure_by
from pinfold.daemon.admission.output_schema import check_schema
from pinfold.daemon.config.ceilings import Ceilings
from pinfold.daemon.config.settings import DEFAULT_BUDGET, DEFAULT_SANDBOX, check_backend_name, layered
from pinfold.daemon.context import DaemonContext
from pinfold.daemon.sandboxes.volumes import root_for
from pinfold.daemon.state.policy import check_rules
from pinfold.daemon.state.records import Plan
from pinfold.daemon.store.job_rows import job_pool_name
from pinfold.providers import client_tools
from pinfold.providers.acp.provider import AcpProvider
from pinfold.providers.base import DEFAULT_CONTEXT_TOKENS, Provider
from pinfold.sandbox.backends.base import Backend, Bind, sandbox_user
from pinfold.sandbox.backends.bubblewrap.backend import Bubblewrap
from pinfold.sandbox.backends.registry import AUTOMATIC
from pinfold.sandbox.direct import direct_user, guarded_paths
from pinfold.sandbox.host_tools.discovery import discover
from pinfold.sandbox.host_tools.loan import Loan
from pinfold.sandbox.workspace.capture import check_source


async def make_plan(
    context: DaemonContext, params: CreateParams, origin: Plan | None, *, cap_is_default: bool = False
) -> Plan:
    config, provider = context.config, context.config.all_providers().get(params.kind)
    _check_fit(params, origin, config.all_providers())
    agent = provider.description if provider and issubclass(provider, AcpProvider) else None
    resumed = origin if params.resume_session_id else None
    policy = layered(config.policy, params.policy or (origin.policy if origin and provider else None))
    check_rules(policy, [tool.name for tool in params.client_tools or ()])
    options = layered(config.options(params.kind), params.options)
    if provider:
        check_enforceable(params.kind, provider, policy, options, [tool.name for tool in params.client_tools or ()])
    if params.output_schema is not None:
        check_schema(params.output_schema, "outputSchema")
    budget = layered(DEFAULT_BUDGET, config.budget, inherited_budget(origin), params.budget)
    if origin and origin.cap_is_default and not (params.budget and (params.budget.usd or params.budget.pool)):
        cap_is_default = True
    asked = _asked_sandbox(params, origin)
    sandbox = layered(DEFAULT_SANDBOX, config.sandbox, asked)
    secret_names = sorted(sandbox.setup_secrets or (origin.secret_names if origin else ()))
    sandbox.setup_secrets = None
    if sandbox.host_tools:
        sandbox.host_tools = tool_variables(os.environ if sandbox.host_tools is True else sandbox.host_tools)
    sandbox.env = {**(config.sandbox.env or {}), **(sandbox.env or {})}
    sandbox.allow_hosts = config.expand_hosts(sandbox.allow_hosts or [])
    sandbox.setup_allow_hosts = config.expand_hosts(sandbox.setup_allow_hosts or [])
    workspace = params.workspace or WorkspaceSettings()
    config.ceilings.lower(budget, params.budget, "budget")
    config.ceilings.lower(sandbox, params.sandbox, "sandbox")
    reachable = config.expand_hosts(config.ceilings.allow_hosts or [])
    config.ceilings.check_reach(sandbox, reachable, direct=workspace.mode == "direct")
    (uid, gid), guarded = sandbox_user(), []
    cwd, private = params.cwd and os.path.normpath(params.cwd), context.private_paths()
    if params.cwd is not None and origin is None:
        await check_source(Path(params.cwd), workspace)
        if workspace.mode == "direct":
            folder = Path(params.cwd).resolve()
            cwd = str(folder)  # what is checked is what is mounted
            refuse_exposure(folder, private, f"direct mode in {params.cwd!r}")
            (uid, gid), guarded = direct_user(folder), await anyio.to_thread.run_sync(guarded_paths, folder)

    binds, installed = binds_for(sandbox.mounts or [], private), None
    if provider and provider.binary:
        installed = await anyio.to_thread.run_sync(binaries.find, config, params.kind, provider.binary)
        await anyio.to_thread.run_sync(binaries.require_version, params.kind, provider.binary, installed)
        for bind in installed.binds if installed.node else ():
            refuse_exposure(bind.source, private, f"the files of {params.kind}")
        binds += installed.binds
    api_name = choose_api(config, params.kind, params.model_api, resumed.api_name if resumed else None)
    api = resolve_model_api(config, params.kind, params.model_api, api_name)
    protocol = choose_protocol(config, params.kind, api_name, api) if api and api_name else None
    names = model_names(params.kind, api, sandbox.env)
    model = choose_model(params.model or (resumed.model if resumed and resumed.api_name == api_name else None), names)
    context_tokens = DEFAULT_CONTEXT_TOKENS
    if agent and api_name and protocol:
        model = model if model and model != "default" else default_model(params.kind, api_name)
        context_tokens = await _context_tokens(context, api_name, VENDOR_OF_PROTOCOL[protocol], model)
    if api and any(key in value for key in api.secrets() if len(key) >= 16 for value in sandbox.env.values()):
        raise InvalidParams("'sandbox.env' holds the model key, which must stay outside; the gateway adds it to calls")
    if (
        provider
        and protocol
        and model
        and (budget.usd or budget.pool)
        and not cap_is_default
        and not provider.is_model_alias(model)
    ):
        await context.upstream.prices.load()
        if not context.upstream.prices.knows(VENDOR_OF_PROTOCOL[protocol], model):
            raise InvalidParams(no_price(model))
    backend, note = await _choose_backend(context, sandbox, asked)
    refuse_exposure_by(backend, private)
    if backend.remote and workspace.mode == "direct":
        raise Unsupported(
            f"direct mode needs a sandbox that can write to this machine's files, and this {backend.name} one cannot; "
            "use 'copy'"
        )
    cwd, loan = origin.cwd if origin else cwd, None
    if backend.name == Bubblewrap.name and isinstance(variables := sandbox.host_tools, dict) and variables:
        loan = await anyio.to_thread.run_sync(_find_loan, variables, cwd, sandbox, binds, private, config.ceilings)
    return Plan(
        kind=params.kind,
        backend=backend.name,
        backend_note=note,
        remote=backend.remote,
        cwd=cwd,
        inherited=origin is not None,
        model=model,
        model_names=names,
        system_prompt=params.system_prompt or (resumed.system_prompt if resumed else None),
        output_schema=params.output_schema,
        workspace=workspace,
        sandbox=sandbox,
        policy=policy,
        budget=budget,
        options=options,
        instructions_ref=origin.instructions_ref if origin else workspace.ref,
        program=installed.program if installed else "",
        node=installed.node if installed else None,
        agent=agent,
        model_api=api_name,
        protocol=protocol,
        context_tokens=context_tokens,
        binds=sorted(binds, key=lambda bind: bind.target),
        guarded=guarded,
        oauth=bool(api and api.is_subscription),
        token=secrets.token_hex(32),
        uid=uid,
        gid=gid,
        client_tools=params.client_tools or [],
        loan=loan,
        secret_names=secret_names,
        cap_is_default=cap_is_default,
        root=root_for(origin.cwd if origin else cwd, binds, remote=backend.remote),
    )


async def _context_tokens(context: DaemonContext, api_name: str, vendor: str, model: str) -> int:
    if (api := context.config.model_apis.get(api_name)) and api.context_tokens:
        return api.context_tokens
    await context.upstream.prices.load()
    listed = listed_model(vendor, model)
    return (listed and listed.context_window) or DEFAULT_CONTEXT_TOKENS


def _find_loan(
    variables: dict[str, str],
    cwd: str | None,
    sandbox: SandboxSettings,
    binds: list[Bind],
    private: dict[Path, str],
    ceilings: Ceilings,
) -> Loan:
    exposes = exposure_test(private)
    return discover(
        variables,
        cwd,
        lambda path: ceilings.may_mount(path) and not exposes(path),
        taken=[bind.target for bind in binds],
        agent_has_hosts=bool(sandbox.allow_hosts),
        setup_has_hosts=bool(sandbox.setup_allow_hosts),
    )


def inherited_budget(origin: Plan | None) -> Budget | None:
    """Each cap starts afresh, but for a pool that the caller has named. A job's own pool ends with that job."""
    if origin and origin.budget.pool and re.fullmatch(job_pool_name("[0-9a-f]{16}"), origin.budget.pool.name):
        return origin.budget.model_copy(update={"pool": None})
    return origin.budget if origin else None


def _asked_sandbox(params: CreateParams, origin: Plan | None) -> SandboxSettings:
    """Files that come from another session need what was around them there: its set-up, tools, hosts and limits."""
    given = params.sandbox or SandboxSettings()
    if origin is None:
        return given
    names = ["setup", "setup_allow_hosts", "allow_hosts", "env", "mounts", "memory_mb", "cpus", "pids", "disk_mb"]
    if given.backend is None and given.image is None and given.runtime is None:
        names += ["backend", "image", "runtime"]
    inherited = SandboxSettings().model_copy(update={name: getattr(origin.sandbox, name) or None for name in names})
    inherited = inherited.model_copy(update={"host_tools": origin.sandbox.host_tools})  # `False` is inherited too.
    return layered(inherited, given)


def no_price(model: str) -> str:
    return (
        f"a dollar cap cannot hold, as the price of {model!r} is unknown; set 'input' and 'output' (dollars per "
        f"million tokens) under [prices.\"{model}\"] in the configuration, or cap 'budget.tokens'"
    )


def check_prompt(kind: str, text: str) -> None:
    if kind == "none":
        raise Unsupported("a session of kind 'none' has no agent to take a message; choose another kind")
    if len(text) > MAX_PROMPT_CHARS:
        raise TooLarge(f"a prompt may have {MAX_PROMPT_CHARS} characters, not {len(text)}; put the bulk in a file")


def _check_fit(params: CreateParams, origin: Plan | None, providers: dict[str, type[Provider]]) -> None:
    """Refuses what would otherwise have no effect."""
    kind, provider = params.kind, providers.get(params.kind)
    if provider is None and kind != "none":
        raise InvalidParams(f"there is no kind {kind[:100]!r}; {suggest(kind, [*providers, 'none'])}")
    check_backend_name(params.sandbox.backend if params.sandbox else None)
    if params.prompt is not None:
        check_prompt(kind, params.prompt)
    if len(params.system_prompt or "") > MAX_PROMPT_CHARS:
        raise TooLarge(f"'systemPrompt' may have {MAX_PROMPT_CHARS} characters; put the bulk in a file")
    if params.client_tools:
        able = [name for name, each in providers.items() if "mcp_servers" in each.option_names]
        if kind not in able:
            raise Unsupported(f"a session of kind '{kind}' cannot call 'clientTools'; use {' or '.join(able)}")
        _check_client_tools(params.client_tools, params.options or Options())
    for name in sorted(params.options.model_fields_set if params.options else ()):
        if not provider or name not in provider.option_names:
            raise InvalidParams(f"'options.{Options.model_fields[name].alias}' is not an option of kind '{kind}'")
    if kind == "none" and params.output_schema is not None:
        raise Unsupported("a session of kind 'none' has no agent to meet an 'outputSchema'")
    if params.sandbox and params.sandbox.setup_secrets and params.workspace and params.workspace.mode == "direct":
        raise InvalidParams(
            "'sandbox.setupSecrets' need a copy, since a folder in direct mode may hold an agent's changes"
        )
    uses_source = params.workspace is not None and params.workspace != WorkspaceSettings()
    if origin is None:
        if uses_source and params.cwd is None:
            raise InvalidParams("'workspace' says how to take the folder 'cwd', which is missing")
    elif uses_source or (params.cwd and origin.cwd not in (os.path.normpath(params.cwd), os.path.realpath(params.cwd))):
        raise InvalidParams("the files come from the earlier session; leave out 'cwd' and 'workspace'")
    elif params.resume_session_id and origin.kind != kind:
        raise InvalidParams(
            f"a {origin.kind} session cannot be resumed as {kind}; keep its kind, or take its files with fromSessionId"
        )


def _check_client_tools(tools: list[ClientTool], options: Options) -> None:
    # Codex spells a hyphen as an underscore. A server named like ours would have its calls pass as ours, unjudged.
    for name in options.mcp_servers:
        if f"{name.replace('-', '_')}__".startswith(f"{client_tools.SERVER}__"):
            raise InvalidParams(f"the name '{name}' in 'options.mcpServers' is taken by 'clientTools'; choose another")
    if sum(len(tool.model_dump_json()) for tool in tools) > MAX_PROMPT_CHARS:
        raise TooLarge(f"'clientTools' may have {MAX_PROMPT_CHARS} characters in all; shorten the descriptions")
    seen: dict[str, str] = {}
    for number, tool in enumerate(tools):
        if (spelling := tool.name.replace("-", "_")) in seen:
            raise InvalidParams(
                f"an agent cannot tell the client tools '{seen[spelling]}' and '{tool.name}' apart; rename one"
            )
        seen[spelling], field = tool.name, f"clientTools.{number}.inputSchema"
        check_schema(tool.input_schema, field)
        if tool.input_schema.get("type") != "object":
            raise InvalidParams(f"""'{field}' must have "type": "object", since arguments go by name""")


async def _choose_backend(
    context: DaemonContext, settings: SandboxSettings, asked: SandboxSettings
) -> tuple[Backend, str]:
    """Never no sandbox; and never a weaker one than was asked for by naming an image or a runtime.

    Leaves in `settings` the image and the runtime that the chosen backend is to use.
    """
    names = AUTOMATIC if settings.backend in (None, "auto") else (str(settings.backend),)
    if asked.image or settings.runtime:
        names = names[:1]
    passed_over: dict[str, str] = {}
    for backend in (context.backends[name] for name in names):
        default = backend.default_image(context.config.sandbox.image)
        # The configuration's runtime, like its image, is for the backends that have such things.
        image, runtime = asked.image or default, settings.runtime if default else asked.runtime
        try:
            found = await backend.check(image, runtime)
        except SandboxUnavailable as error:
            if backend.name != names[-1]:
                passed_over[backend.name.capitalize()] = str(error)
                continue
            others = "".join(f". {name} cannot be used either: {why}" for name, why in passed_over.items())
            raise SandboxUnavailable(f"{error}{others}") from None
        break
    settings.image, settings.runtime = image, runtime
    others = "".join(f" (not {name}: {why})" for name, why in passed_over.items())
    return backend, f"{backend.name}: {found}{others}"
