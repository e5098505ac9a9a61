"""Turns the flags of `pinfold run`, and the files that they name, into a job."""

import argparse
import json
import tomllib
from functools import partial
from typing import Any

from pinfold.cli.commands.sessions.lookup import resolve_id
from pinfold.cli.inputs.reading import P, given, read_text, reading
from pinfold.cli.inputs.values import Default, full_name
from pinfold.cli.project.inputs import read_mcp_servers
from pinfold.cli.project.merge import either, read_project
from pinfold.cli.project.settings import DEFAULT_RETRIES, Settings
from pinfold.client.client import Client
from pinfold.client.jobs.job import Job, resumed_session
from pinfold.client.sync import run_blocking
from pinfold.contract.errors import InvalidParams
from pinfold.contract.jobs import DEFAULT_AGENT
from pinfold.contract.options import Options
from pinfold.contract.sessions import Session
from pinfold.contract.settings import NO_CAP, Budget, ModelApi, Policy

_ASKED_KINDS = ("execute", "edit")


def read_job(args: argparse.Namespace) -> Job:
    """With `--resume`, the folder and its `pinfold.toml` have had their say in the earlier job."""
    if len(args.check or ()) > 1:  # to keep only the last would pass work that fails the others
        raise InvalidParams("give --check once; join several commands with &&")
    if args.check and args.no_check:
        raise InvalidParams("give --check or --no-check, not both")
    args.retries = None if isinstance(args.retries, Default) else args.retries
    resumed = None if args.resume is None else run_blocking(partial(_find_resumed, args))
    project = read_project(args, unused=["check"] if args.no_check else [])
    file = project.settings
    agents = args.agent or file.agent or [resumed[1].kind if resumed else DEFAULT_AGENT]
    if args.script and "mock" not in agents:
        raise InvalidParams("--script is for the mock; add --agent mock")
    policy = read_policy(args.policy) if args.policy else file.policy
    retries = either(args.retries, file.retries)
    usd = either(args.budget_usd, NO_CAP if file.budget_usd == 0 else file.budget_usd)
    return Job(
        agent=agents,
        cwd=None if resumed and args.cwd == "." else project.folder,
        resume=resumed[0] if resumed else None,
        check=args.check[0] if args.check else file.check,
        protect=[*file.protect, *(args.protect or ())],  # in this order, no exception of the file's undoes a flag
        may_change=[*file.may_change, *(args.may_change or ())],
        retries=DEFAULT_RETRIES if retries is None else retries,
        attempts=either(args.attempts, file.attempts and max(file.attempts, len(agents))),
        first=bool(either(args.first, file.first)),
        keep_alive=args.keep_alive,
        labels=dict(args.label) if args.label else None,
        system_prompt=args.system_prompt,
        output_schema=_read_schema(args.output_schema) if args.output_schema else None,
        apply=args.apply,
        branch=args.branch,
        model=_read_models(args.model or [], {kind: name for kind, name in file.model.items() if kind in agents}),
        model_api=_read_model_apis(args.model_api or [], agents),
        workspace=project.workspace,
        sandbox=project.sandbox,
        policy=asking(policy or Policy()) if args.ask else policy,
        budget=given(Budget, usd=usd, timeout=either(args.timeout, file.timeout)),
        options=read_options(args, file, agents) or None,
        prompt=read_prompt(args.prompt, args.prompt_file),  # Read last: stdin may wait for someone to type.
    )


async def _find_resumed(args: argparse.Namespace) -> tuple[str, Session]:
    """The whole id, and the session."""
    if args.no_check:
        raise InvalidParams("--resume checks as before; `pinfold fork` carries a session on with no check")
    args.no_project = True
    async with Client(start_daemon=True) as client:
        whole_id = await resolve_id(client, args.resume)
        return whole_id, await resumed_session(client, whole_id)


def _read_schema(file: str) -> dict[str, Any]:
    with reading(f"--output-schema {file}"):
        if not isinstance(schema := json.loads(read_text(file)), dict):
            raise ValueError('must be a JSON Schema, like {"type": "object"}')
        return schema


def read_options(args: argparse.Namespace, file: Settings, agents: list[str]) -> dict[str, Options]:
    """By agent."""
    takers = [kind for kind in agents if kind not in ("mock", "none")]
    for name in ("mcp_config", "trust_workspace", "user_instructions"):
        if getattr(args, name) and not takers:
            raise InvalidParams(
                f"--{name.replace('_', '-')} is for claude-code and codex, and their like; choose one with --agent"
            )
    with reading(f"--mcp-config {args.mcp_config}"):
        servers = file.mcp_servers | (read_mcp_servers(args.mcp_config) if args.mcp_config else {})
    is_trusted = either(args.trust_workspace, file.trust_workspace)
    chosen = given(
        Options,
        mcp_servers=servers or None,
        trust_workspace=is_trusted or None,
        user_instructions=args.user_instructions,
    )
    options = dict.fromkeys(takers, chosen) if chosen else {}
    return options | ({"mock": _read_script(args.script)} if args.script else {})


def _read_models(values: list[str], defaults: dict[str, str]) -> str | dict[str, str] | None:
    if len(values) == 1 and "=" not in values[0]:
        return values[0]
    models: dict[str, str] = {}
    for value in values:
        kind, separator, model = value.partition("=")
        kind = full_name(kind)
        if not separator or kind in models:
            raise InvalidParams(f"--model {value}: give one model for each agent, as in --model codex=MODEL")
        models[kind] = model
    return defaults | models or None


def _read_model_apis(values: list[str], agents: list[str]) -> dict[str, ModelApi] | None:
    apis: dict[str, ModelApi] = {}
    for value in values:
        kind, _, name = value.rpartition("=")
        kinds = [full_name(kind)] if kind else agents
        if apis.keys() & kinds:
            raise InvalidParams(f"--model-api {value}: give one for each agent, as in --model-api opencode=NAME")
        with reading(f"--model-api {value}"):
            apis |= dict.fromkeys(kinds, ModelApi.from_python({"name": name}))
    return apis or None


def read_prompt(prompt: str | None, file: str | None) -> str:
    if prompt is not None and file is not None:
        raise InvalidParams("give a prompt or --prompt-file, not both")
    if file is not None or prompt == "-":
        with reading(f"--prompt-file {file}" if file else "the prompt on stdin"):
            prompt = read_text(file or "-").rstrip("\n")
    if prompt is None:
        raise InvalidParams("no prompt; give one in quotes, or - to read stdin, or --prompt-file")
    if not prompt.strip():
        raise InvalidParams("the prompt is empty; say what the agent should do")
    return prompt


def _read_script(file: str) -> Options:
    with reading(f"--script {file}"):
        script = json.loads(read_text(file))
        if not isinstance(script, list) or not all(isinstance(turn, list) for turn in script):
            raise ValueError('must be a list of turns, each a list of steps, like [[{"say": "hello"}]]')
        return _in_either_spelling(Options, {"script": script})


def read_policy(file: str) -> Policy:
    with reading(f"--policy {file}"):
        text = read_text(file)
        is_json = file.lower().endswith(".json") or text.lstrip().startswith("{")
        return _in_either_spelling(Policy, json.loads(text) if is_json else tomllib.loads(text))


def asking(policy: Policy) -> Policy:
    return policy.model_copy(update={"ask_before": sorted({*policy.ask_before, *_ASKED_KINDS})})


def _in_either_spelling(model: type[P], data: object) -> P:
    return model.from_wire(data) if _has_camel_case(data) else model.from_python(data)


def _has_camel_case(data: Any) -> bool:
    if isinstance(data, dict):
        return any(key != key.lower() or _has_camel_case(value) for key, value in data.items())
    return isinstance(data, list) and any(map(_has_camel_case, data))
