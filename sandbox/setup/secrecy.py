"""Keeps a set-up's secrets out of what it prints, exports and leaves."""

import base64
from collections.abc import Iterable
from urllib.parse import quote

_LEAST_CHARS = 8  # of an encoded form; a shorter one turns up by chance


def spellings(secrets: Iterable[str]) -> list[str]:
    """As tools store them: as they are, in a URL, and anywhere in base64, as in `user:token`. Longest first."""
    found = set()
    for secret in secrets:
        found |= {secret, secret.strip(), quote(secret, safe="")}
        encoded = [line.strip() for line in secret.splitlines() if len(line) >= 4 * _LEAST_CHARS]  # a key's lines
        data = secret.encode()
        for skipped in range(3):  # the characters at either end depend on the neighbours
            encoded.append(base64.b64encode(data[skipped : len(data) - (len(data) - skipped) % 3]).decode())
        found.update(each for each in encoded if len(each) >= _LEAST_CHARS)
    return sorted(filter(None, found), key=len, reverse=True)


def mask(text: str, hidden: list[str]) -> str:
    for spelling in hidden:
        text = text.replace(spelling, "***")
    return text
