"""Refuses a session whose agent could not be held to what is asked of it."""

from collections.abc import Collection
from typing import get_args

from pinfold.contract.errors import Unsupported
from pinfold.contract.events import ToolKind
from pinfold.contract.options import Options
from pinfold.contract.settings import Policy, Rule
from pinfold.providers.acp.provider import AcpProvider
from pinfold.providers.base import Provider

_ALL_KINDS = frozenset(get_args(ToolKind))


def check_enforceable(
    kind: str, provider: type[Provider], policy: Policy, options: Options, client_tools: Collection[str]
) -> None:
    if provider.enforces.repository_code == "needs_trust" and not options.trust_workspace:
        raise Unsupported(
            f"{kind} may run the repository's own hooks and plugins; allow that with --trust-workspace or "
            f"'options.trustWorkspace', or say what it runs with 'repository_code' under [agents.{kind}]"
        )
    if provider.enforces.mcp_needs_trust and (options.mcp_servers or client_tools) and not options.trust_workspace:
        raise Unsupported(
            f"{kind} takes MCP servers and client tools only where the repository's own may run too; allow that with "
            "--trust-workspace or 'options.trustWorkspace'"
        )
    needs: dict[str, Collection[str]] = {
        "default": _ALL_KINDS if policy.default != "allow" else (),
        "askBefore": policy.ask_before,
        "callsPerMinute": _ALL_KINDS if policy.calls_per_minute else (),
    }
    renamed = provider.description.tools if issubclass(provider, AcpProvider) else {}
    for number, rule in enumerate(policy.rules):
        if rule.tool in client_tools:  # Those calls pass through the daemon, whatever the agent does.
            continue
        if rule.tool and renamed.get(rule.tool, rule.tool) != rule.tool:
            raise Unsupported(
                f"'policy.rules.{number}' must call {kind}'s {rule.tool} by the name '{renamed[rule.tool]}'"
            )
        if rule.action != "allow":
            needs[f"rules.{number}"] = _kinds_matched(rule, provider)
    for field, kinds in needs.items():
        if open_kinds := sorted(set(kinds) - set(provider.enforces.gated)):
            raise Unsupported(
                f"'policy.{field}' cannot hold, as {kind} does not ask before calls of kind {', '.join(open_kinds)}; "
                "narrow the policy with 'toolKind', or choose another agent"
            )


def _kinds_matched(rule: Rule, provider: type[Provider]) -> Collection[str]:
    if kind := rule.tool_kind or provider.tool_kinds.get(rule.tool or ""):
        return [kind]
    return ("execute", "read", "edit") if rule.match else _ALL_KINDS
