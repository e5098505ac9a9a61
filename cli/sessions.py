"""Finds what the user means by the start of an id."""

from collections.abc import Iterable

from pinfold.client.surface import Surface
from pinfold.contract.errors import InvalidParams, NotFound, PinfoldError, SessionNotFound

_WHOLE_ID_CHARS = 16
_MATCHES_SHOWN = 10


async def resolve(client: Surface, prefix: str) -> str:
    """A whole id is returned unseen; the call that uses it finds out whether it exists."""
    prefix = _tidy("session", prefix)
    if len(prefix) >= _WHOLE_ID_CHARS:
        return prefix
    ids = (session.session_id for session in await client.list_sessions())
    return _only_match("session", prefix, ids, SessionNotFound, "`pinfold ls -a` lists them")


def choose(noun: str, prefix: str, ids: Iterable[str], cure: str) -> str:
    """The same for a turn or an approval."""
    return _only_match(noun, _tidy(noun, prefix), ids, NotFound, cure)


def _tidy(noun: str, prefix: str) -> str:
    if not (tidy := prefix.lstrip("\ufeff").strip().lower()):  # most likely an unset variable
        raise InvalidParams(f"the {noun} id is empty; give an id, or its first few characters")
    return tidy


def _only_match(noun: str, prefix: str, ids: Iterable[str], missing: type[PinfoldError], cure: str) -> str:
    matches = [each for each in ids if each.startswith(prefix)]
    if not matches:
        raise missing(f"no {noun} has an id that starts with '{prefix}'; {cure}")
    if len(matches) > 1:
        shown = ", ".join(matches[:_MATCHES_SHOWN]) + (", ..." if len(matches) > _MATCHES_SHOWN else "")
        raise InvalidParams(f"'{prefix}' fits {len(matches)} {noun}s: {shown}; give more of the id")
    return matches[0]
