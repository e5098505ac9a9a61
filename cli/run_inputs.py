"""Turns the flags of `pinfold run`, and the files that they name, into a job."""

import argparse
import json
import os
import tomllib
from typing import Any

from pinfold.cli.project.inputs import read_mcp_servers, read_sandbox
from pinfold.cli.reading import P, given, read_text, reading
from pinfold.cli.values import full_name
from pinfold.client.job import Job
from pinfold.contract.errors import InvalidParams, NotFound
from pinfold.contract.options import Options
from pinfold.contract.settings import Budget, Policy, Rule, WorkspaceSettings

_ASKED_KINDS = ("execute", "edit")
_REAL_AGENTS = ("claude-code", "codex")


def read_job(args: argparse.Namespace) -> Job:
    agents = args.agent or ["claude-code"]
    if len(args.check or ()) > 1:  # to keep only the last would pass work that fails the others
        raise InvalidParams("give --check once; join several commands with &&")
    if args.script and "mock" not in agents:
        raise InvalidParams("--script is for the mock; add --agent mock")
    if not os.path.isdir(cwd := os.path.expanduser(args.cwd)):
        raise NotFound(f"-C: there is no folder at {cwd}; name the folder to work on")
    policy = read_policy(args.policy) if args.policy else None
    return Job(
        agent=agents,
        cwd=cwd,
        check=args.check[0] if args.check else None,
        protect=args.protect or (),
        retries=args.retries,
        attempts=args.attempts,
        first=args.first,
        apply=args.apply,
        model=_read_models(args.model or []),
        workspace=given(WorkspaceSettings, ref=args.ref, include=args.include),
        sandbox=read_sandbox(args),
        policy=_asking(policy or Policy()) if args.ask else policy,
        budget=given(Budget, usd=args.budget_usd, timeout=args.timeout),
        options=_read_options(args, agents) or None,
        prompt=read_prompt(args.prompt, args.prompt_file),  # last, since it may wait for someone to type
    )


def _read_options(args: argparse.Namespace, agents: list[str]) -> dict[str, Options]:
    """By agent."""
    options = {"mock": _read_script(args.script)} if args.script else {}
    with reading(f"--mcp-config {args.mcp_config}"):
        servers = read_mcp_servers(args.mcp_config) if args.mcp_config else None
    trust, own = args.trust_workspace or None, args.user_instructions
    if chosen := given(Options, mcp_servers=servers, trust_workspace=trust, user_instructions=own):
        if not (takers := [kind for kind in agents if kind in _REAL_AGENTS]):
            flag = "--mcp-config" if args.mcp_config else "--trust-workspace" if trust else "--user-instructions"
            raise InvalidParams(f"{flag} is for {' and '.join(_REAL_AGENTS)}; choose one with --agent")
        options |= dict.fromkeys(takers, chosen)
    return options


def _read_models(values: list[str]) -> str | dict[str, str] | None:
    if len(values) == 1 and "=" not in values[0]:
        return values[0]
    models: dict[str, str] = {}
    for value in values:
        kind, separator, model = value.partition("=")
        kind = full_name(kind)
        if not separator or kind in models:
            raise InvalidParams(f"--model {value}: give one model for each agent, as in --model codex=MODEL")
        models[kind] = model
    return models or None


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


def _asking(policy: Policy) -> Policy:
    """Asks about each command and edit that would be allowed; what is denied stays denied."""
    rules = []
    for rule in policy.rules:
        if rule.action == "allow" and rule.tool_kind is None:
            rules += [rule.model_copy(update={"action": "ask", "tool_kind": kind}) for kind in _ASKED_KINDS]
        is_asked = rule.action == "allow" and rule.tool_kind in _ASKED_KINDS
        rules.append(rule.model_copy(update={"action": "ask"}) if is_asked else rule)
    if policy.default == "allow":
        rules += [Rule.from_python({"action": "ask", "tool_kind": kind}) for kind in _ASKED_KINDS]
    return policy.model_copy(update={"rules": rules})


def _in_either_spelling(model: type[P], data: object) -> P:
    return model.from_wire(data) if _has_camel_case(data) else model.from_python(data)


def _has_camel_case(data: Any) -> bool:
    if isinstance(data, dict):
        return any(key != key.lower() or _has_camel_case(value) for key, value in data.items())
    return isinstance(data, list) and any(map(_has_camel_case, data))
