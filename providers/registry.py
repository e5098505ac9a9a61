"""The built-in providers, by a session's `kind`. `Config.all_providers` adds the user's own agents."""

from pkgutil import resolve_name

from pinfold.providers import KINDS
from pinfold.providers.acp.kinds import shipped
from pinfold.providers.base import Provider

PROVIDERS: dict[str, type[Provider]] = {
    kind: resolve_name(f"pinfold.providers.{place}") if place else shipped(kind) for kind, place in KINDS.items()
}
VENDOR_OF_KIND = {kind: provider.vendor for kind, provider in PROVIDERS.items() if provider.vendor}


def calls_model(kind: str) -> bool:
    """Every agent of the user's own does."""
    return kind in VENDOR_OF_KIND or kind not in (*PROVIDERS, "none")
