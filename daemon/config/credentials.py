"""The key files that systemd hands a service."""

import os
from contextlib import suppress
from pathlib import Path

from pinfold.contract.settings import Vendor

_CREDENTIALS: dict[Vendor, dict[str, str]] = {
    "anthropic": {"api_key_file": "anthropic-api-key", "oauth_token_file": "anthropic-oauth-token"},
    "openai": {"api_key_file": "openai-api-key"},
}


def credentials(vendor: Vendor) -> dict[str, str]:
    """Paths of key files, by the setting that each stands for. A blank one is the unit's default for a missing file."""
    found = {}
    if folder := os.environ.get("CREDENTIALS_DIRECTORY"):
        for setting, name in _CREDENTIALS[vendor].items():
            with suppress(FileNotFoundError):
                if (path := Path(folder, name).absolute()).read_bytes().strip():
                    found[setting] = str(path)
    return found
