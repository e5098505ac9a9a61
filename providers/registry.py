"""The built-in providers, by a session's `kind`. `Config.all_providers` adds the user's own agents."""

from pinfold.providers import KINDS
from pinfold.providers.acp.kinds import shipped
from pinfold.providers.base import Provider
from pinfold.providers.claude.provider import ClaudeProvider
from pinfold.providers.codex.provider import CodexProvider
from pinfold.providers.mock import MockProvider

_CLASSES: dict[str, type[Provider]] = {"claude-code": ClaudeProvider, "codex": CodexProvider, "mock": MockProvider}
PROVIDERS = {kind: _CLASSES.get(kind) or shipped(kind) for kind in KINDS}  # the others are descriptions
VENDOR_OF_KIND = {kind: provider.vendor for kind, provider in PROVIDERS.items() if provider.vendor}


def calls_model(kind: str) -> bool:
    """Every agent of the user's own does."""
    return kind in VENDOR_OF_KIND or kind not in (*PROVIDERS, "none")
