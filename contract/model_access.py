"""The parts of a `ModelApi`: how an address, a key and a header are checked, and which of them are secret."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated
from urllib.parse import parse_qsl, urlsplit

from pydantic import AfterValidator

_PUBLIC_PARAMETERS = ("api-version",)  # any other part of a query may be a credential
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_FRAMING_HEADERS = re.compile(r"host|connection|upgrade|expect|transfer-encoding|accept-encoding|content-.*")
_CREDENTIAL_NAME = re.compile("key|token|secret|auth|pass|cookie|sig|credential|^code$", re.IGNORECASE)
_LIKE_A_TOKEN = re.compile(r"(?=.*\d)[\w+=.~-]{20,}")


def check_url(url: str) -> str:
    try:
        parts = urlsplit(url := url.strip())
        port = parts.port
    except ValueError:  # its message quotes the address, which may hold a password
        raise ValueError("must be an http:// or https:// address with a valid host and port") from None
    if parts.scheme not in ("http", "https") or not parts.hostname or port == 0 or re.search(r"[\0- ]", url):
        raise ValueError("must be an http:// or https:// address")
    if parts.username is not None or "#" in url:
        raise ValueError("must have no user, password or fragment; give the key on its own")
    if not parts.query.isascii():
        raise ValueError("must have its query percent-encoded")
    address = url.partition("?")[0].rstrip("/")
    return f"{address}?{parts.query}" if parts.query else address


def public_url(url: str) -> str:
    """The address as it may be stored and shown."""
    address, _, query = url.partition("?")
    kept = "&".join(pair for pair in query.split("&") if pair.partition("=")[0] in _PUBLIC_PARAMETERS)
    return f"{address}?{kept}" if kept else address


def check_key(key: str) -> str:
    key = key.strip().removeprefix("\ufeff")  # as pasted, or read from a file
    if not re.fullmatch(r"[!-~]+", key):
        raise ValueError("must be one word of printable ASCII")
    return key


def check_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Puts the names in lower case. No message quotes a value, or a bad name, which may be a misplaced value."""
    checked = {name.strip().lower(): value.strip() for name, value in headers.items()}
    for name, value in checked.items():
        if not _HEADER_NAME.fullmatch(name):
            raise ValueError("has a header whose name is not one word of ASCII")
        if _FRAMING_HEADERS.fullmatch(name):
            raise ValueError(f"cannot set the header '{name}', which the gateway writes itself")
        if not re.fullmatch(r"[\t -~]*", value):
            raise ValueError("has a header whose value is not one line of printable ASCII")
    return checked


def read_header_lines(text: str) -> dict[str, str]:
    """Reads `Name: value` lines. Like Claude Code, it skips a line with no colon, and the last of a name wins."""
    return check_headers(dict(line.split(":", 1) for line in text.split("\n") if ":" in line))


def private_values(url: str | None, headers: Mapping[str, str]) -> Iterator[tuple[str, bool]]:
    """Each value of the headers and the query, and whether it is a credential by its name or its form."""
    for name, value in (*headers.items(), *parse_qsl(urlsplit(url or "").query.replace("+", "%2B"))):
        if value and name not in _PUBLIC_PARAMETERS:
            token = re.sub(r"(?i)^(bearer|basic|token) +", "", value)
            yield token, bool(_CREDENTIAL_NAME.search(name) or _LIKE_A_TOKEN.fullmatch(token))


BaseUrl = Annotated[str, AfterValidator(check_url)]
Key = Annotated[str, AfterValidator(check_key)]
ExtraHeaders = Annotated[dict[str, str], AfterValidator(check_headers)]
