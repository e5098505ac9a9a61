"""Makes a provider of a description, and reads the descriptions that we ship."""

import tomllib
from functools import lru_cache
from pathlib import Path
from typing import get_args

from pinfold.contract.daemon import Enforcement
from pinfold.contract.events import ToolKind
from pinfold.contract.settings import VENDOR_OF_PROTOCOL
from pinfold.providers.acp.description import Description
from pinfold.providers.acp.provider import AcpProvider
from pinfold.providers.base import Binary


def shipped(kind: str) -> type[AcpProvider]:
    text = (Path(__file__).parent / "agents" / f"{kind}.toml").read_text(encoding="utf-8")
    return provider_of(Description.from_python(tomllib.loads(text)))


def provider_of(agent: Description) -> type[AcpProvider]:
    return _provider_of(agent.model_dump_json())


@lru_cache(maxsize=64)
def _provider_of(stored: str) -> type[AcpProvider]:
    agent = Description.model_validate_json(stored)
    options = {"trust_workspace": True, "user_instructions": agent.notes_file, "mcp_servers": agent.mcp_prefix}

    class Described(AcpProvider):
        description = agent
        binary = Binary(
            agent.program,
            oldest_version=agent.oldest_version,
            npm_package=agent.npm_package,
            npm_native=agent.npm_native,
            npm_path=f"bin/{agent.program}" if agent.npm_native else "",
            places=tuple(agent.places),
            helpers=tuple(agent.helpers),
            brings_node=True,
        )
        tested_version = agent.tested_version
        vendor = VENDOR_OF_PROTOCOL[agent.protocols[0]]
        protocols = tuple(agent.protocols)
        option_names = frozenset(name for name, is_taken in options.items() if is_taken)
        conversation_folder = agent.conversation
        enforces = _enforcement(agent)

    return Described


def _enforcement(agent: Description) -> Enforcement:
    code = agent.repository_code
    return Enforcement(
        gated=list(get_args(ToolKind) if agent.gate == "hook" else agent.asks),
        tells_reason=agent.gate == "hook",
        changes_arguments=agent.changes_arguments,
        mcp_needs_trust=agent.mcp_needs_trust,
        repository_code="needs_trust" if code is None else "refused" if code else "ignored",
    )
