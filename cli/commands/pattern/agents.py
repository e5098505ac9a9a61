"""The file that declares a pattern's agents."""

from collections.abc import Callable
from typing import Any

from pinfold import runtime
from pinfold.cli.commands.pattern.files import blaming, read_bytes
from pinfold.cli.inputs import values
from pinfold.contract.errors import InvalidParams
from pinfold.contract.model import Params, suggest
from pinfold.contract.options import Options
from pinfold.contract.settings import Budget, Policy, SandboxSettings, WorkspaceSettings
from pinfold.patterns import PatternAgent
from pinfold.patterns.reading import read_document
from pinfold.providers import KINDS

_VENDORS: dict[str, Callable[[str], runtime.LLM]] = {
    "anthropic": runtime.AnthropicLLM,
    "openai": runtime.OpenAILLM,
    "gemini": runtime.GeminiLLM,
}
_SESSION_SETTINGS = ("sandbox", "budget", "policy", "workspace", "options")


class _Declared(Params):
    """One agent, as the agents file gives it."""

    name: str
    kind: str
    capabilities: list[str] = []
    model: str | None = None
    instructions: str = ""
    result_schema: dict[str, Any] | None = None
    sandbox: SandboxSettings | None = None
    budget: Budget | None = None
    policy: Policy | None = None
    workspace: WorkspaceSettings | None = None
    options: Options | None = None


class _AgentsFile(Params):
    """The top level of the agents file. Each entry is checked apart, so that an error can name its line."""

    agents: list[Any]


def read_agents(file: str, cwd: str) -> tuple[list[PatternAgent], bool]:
    """Also whether any of them needs the daemon."""
    with blaming(file):
        document, lines = read_document(read_bytes(file))
        entries = _AgentsFile.from_wire(document).agents
    agents, sandboxed = [], False
    for index, entry in enumerate(entries):
        with blaming(f"{file}:{lines.get(('agents', index), 1)}"):
            declared = _Declared.from_wire(entry)
            runner = _runner(declared, cwd)
            agent = runtime.Agent(
                declared.name, declared.instructions, model=declared.model, tags=declared.capabilities
            )
            agents.append(PatternAgent.from_runner(runner, agent, result_schema=declared.result_schema))
            sandboxed |= isinstance(runner, runtime.SessionRunner)
    return agents, sandboxed


def _runner(declared: _Declared, cwd: str) -> runtime.RunnerProtocol:
    if vendor := _VENDORS.get(declared.kind):
        if not declared.model:
            raise InvalidParams(f"an agent of kind {declared.kind} needs a 'model'")
        for name in declared.model_fields_set.intersection(_SESSION_SETTINGS):
            raise InvalidParams(f"'{name}' is only for a sandboxed agent, and {declared.kind} is a bare model")
        return runtime.AgentRunner(vendor(declared.model))
    if (kind := values.full_name(declared.kind)) not in KINDS and kind not in values.own_agents():
        raise InvalidParams(f"there is no kind {kind!r}: {suggest(kind, [*KINDS, *_VENDORS])}")
    defaults: Any = {"policy": declared.policy, "workspace": declared.workspace, "options": declared.options}
    caps: dict[str, Any] = {"sandbox": declared.sandbox, "budget": declared.budget}
    return runtime.SessionRunner(kind, cwd=cwd, defaults=defaults, **caps)
