"""Subjects are tokens between dots. In a pattern, `*` is one token and a final `>` is one or more."""

import hashlib
import re
from urllib.parse import quote

from pinfold.runtime.errors import ConfigError

_MAX_BYTES = 1024  # NATS drops a client whose command line passes 4 KiB


def check_subject(subject: str, *, wildcards: bool = False) -> None:
    if not isinstance(subject, str):
        raise ConfigError(f"a subject is text, such as 'agency.worker.messages', not {subject!r:.200}")
    tokens = subject.split(".")
    if not all(tokens) or " " in subject or not subject.isprintable():
        raise ConfigError(f"{subject!r:.200} is not a subject: put one dot between words, and no spaces")
    if len(subject.encode()) > _MAX_BYTES:
        raise ConfigError(f"a subject has at most {_MAX_BYTES} bytes; put the rest in the message")
    for position, each in enumerate(tokens, 1):
        if re.search("[*>]", each):
            if not wildcards:
                raise ConfigError(f"{subject!r} has a wildcard, which only a subscription may have")
            if each != "*" and (each, position) != (">", len(tokens)):
                raise ConfigError(f"in {subject!r}, a wildcard must be a whole token, and > must be the last")


def matches(pattern: str, subject: str) -> bool:
    wanted, tokens = pattern.split("."), subject.split(".")
    if wanted[-1] == ">":
        wanted[-1:] = ["*"] * max(1, len(tokens) - len(wanted) + 1)
    return len(wanted) == len(tokens) and all(want in ("*", each) for want, each in zip(wanted, tokens, strict=True))


def token(name: str) -> str:
    """Any text as one token, which no other text gives."""
    quoted = quote(name, safe="", errors="surrogatepass").replace(".", "%2E")
    return quoted if len(quoted) <= 128 else "=" + hashlib.sha256(quoted.encode()).hexdigest()
