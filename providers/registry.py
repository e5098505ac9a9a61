"""The providers, by a session's `kind`. Nothing else lists the kinds."""

from pinfold.providers.base import Provider
from pinfold.providers.claude.provider import ClaudeProvider
from pinfold.providers.codex.provider import CodexProvider
from pinfold.providers.mock import MockProvider

PROVIDERS: dict[str, type[Provider]] = {
    "claude-code": ClaudeProvider,
    "codex": CodexProvider,
    "mock": MockProvider,
}
VENDOR_OF_KIND = {kind: provider.vendor for kind, provider in PROVIDERS.items() if provider.vendor}
