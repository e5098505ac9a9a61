"""The key files that systemd hands a service."""

import os
from contextlib import suppress
from pathlib import Path

from pinfold.contract.settings import BASE_URLS, Vendor

_CREDENTIALS: dict[Vendor, dict[str, str]] = {
    "anthropic": {"api_key_file": "anthropic-api-key", "oauth_token_file": "anthropic-oauth-token"},
    "openai": {"api_key_file": "openai-api-key"},
}


def credentials(vendor: Vendor, base_url: str | None) -> dict[str, str]:
    """Paths of key files, by the setting that each stands for. A blank one is the unit's default for a missing file."""
    found = {}
    if folder := os.environ.get("CREDENTIALS_DIRECTORY"):
        for setting, name in _CREDENTIALS[vendor].items():
            with suppress(FileNotFoundError):
                if (path := Path(folder, name).absolute()).read_bytes().strip():
                    found[setting] = str(path)
    if base_url not in (None, BASE_URLS[vendor]):
        found.pop("oauth_token_file", None)  # a subscription's token goes only to an address that is given beside it
    return found
