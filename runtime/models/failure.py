"""Why an attempt failed, and whether and when to make another.

The SDKs' own retries are off, since they disagree: Anthropic's waits for as long as it is told, even for days; Google's
ignores the delay that its server names; and none tries again when the error comes inside a stream.
"""

import random
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pinfold.common.vendor_errors import ApiError, asked_wait

_LONGEST_WAIT_SECONDS = 120
_FIRST_BACKOFF_SECONDS = 0.5
_MOST_DOUBLINGS = 4


class ReplyError(Exception):
    """A reply that reports an error, and that the SDK let pass."""

    def __init__(self, body: Mapping[str, Any]) -> None:
        super().__init__(body.get("message") or body)
        self.body = body


@dataclass(frozen=True)
class Failure:
    """One failed attempt. It keeps nothing of the SDK's exception, which holds the request and so the key."""

    problem: str
    status: int | None
    is_passing: bool
    asked_wait: float | None
    turns_away: bool
    """Even if it came inside a stream, the vendor has not taken the call on."""

    @classmethod
    def of(cls, error: Exception, headers: Mapping[str, str]) -> "Failure":
        import httpx2

        reported = ApiError.of(_body(error), _status(error))
        is_broken = any(isinstance(each, httpx2.TransportError) for each in (error, error.__cause__))
        is_passing = is_broken or reported.is_passing
        is_passing = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), is_passing)
        problem = f"{type(error).__name__}: {error}" + (f" ({error.__cause__!r})" if error.__cause__ else "")
        if (wait := _asked_wait(headers, reported)) and wait > _LONGEST_WAIT_SECONDS:
            is_passing, problem = False, f"the server asks for a wait of {wait:.0f} s. {problem}"
        return cls(problem, reported.status, is_passing, wait, reported.turned_away)

    @property
    def refuses_schema(self) -> bool:
        """Whether the vendor refused the output schema. No API has a code for that, so its words must tell."""
        return self.status == 400 and bool(re.search("schema|grammar|(output|response).format", self.problem, re.I))

    def wait(self, retries_made: int) -> float:
        backoff: float = _FIRST_BACKOFF_SECONDS * 2 ** min(retries_made, _MOST_DOUBLINGS)
        return self.asked_wait or backoff * random.uniform(0.75, 1)


def _body(error: Exception) -> Mapping[str, Any]:
    body = getattr(error, "body", None) or getattr(error, "details", None)
    body = body.get("error", body) if isinstance(body, Mapping) else None
    return body if isinstance(body, Mapping) else {}


def _status(error: Exception) -> int | None:
    """None for an error inside a stream, whose own status was 200."""
    for status in (getattr(error, "status_code", None), getattr(error, "code", None)):
        if isinstance(status, int) and status >= 300:
            return status
    return None


def _asked_wait(headers: Mapping[str, str], error: ApiError) -> float | None:
    seconds = asked_wait(headers.get("retry-after", ""), headers.get("retry-after-ms", ""))
    return seconds if seconds is not None and seconds > 0 else error.named_wait
