"""What an error of a model API means, whether it comes as a status or inside a stream. No I/O."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Literal, NamedTuple, Self


class _Meaning(NamedTuple):
    status: int  # that the vendor sends with this code, unless a stream has already begun with 200
    kind: Literal["out_of_money", "overload", "refusal", "fault"]


_CODES = {
    "enforced_spend_limit_reached": _Meaning(429, "out_of_money"),
    "contract_spend_limit_reached": _Meaning(429, "out_of_money"),
    "insufficient_quota": _Meaning(429, "out_of_money"),
    "credit_balance_exhausted": _Meaning(429, "out_of_money"),
    "organization_spend_limit_exceeded": _Meaning(429, "out_of_money"),
    "organization_usage_limit_exceeded": _Meaning(429, "out_of_money"),
    "project_spend_limit_exceeded": _Meaning(429, "out_of_money"),
    "overloaded_error": _Meaning(529, "overload"),
    "server_is_overloaded": _Meaning(503, "overload"),
    "slow_down": _Meaning(503, "overload"),
    "rate_limit_error": _Meaning(429, "refusal"),
    "rate_limit_exceeded": _Meaning(429, "refusal"),
    "context_length_exceeded": _Meaning(400, "refusal"),
    "api_error": _Meaning(500, "fault"),
    "server_error": _Meaning(500, "fault"),
    "timeout_error": _Meaning(504, "fault"),
}


@dataclass(frozen=True)
class ApiError:
    """A vendor's message, and the meanings of those of its codes that we know, the most specific first."""

    message: str
    meanings: tuple[_Meaning, ...]

    @classmethod
    def of(cls, error: object) -> Self:
        """Reads the `error` member of a reply or of a stream's event."""
        fields = error if isinstance(error, Mapping) else {}
        details = fields["details"] if isinstance(fields.get("details"), Mapping) else {}
        codes = (details.get("error_code"), fields.get("code"), fields.get("type"))
        meanings = tuple(_CODES[code] for code in codes if isinstance(code, str) and code in _CODES)
        return cls(str(fields.get("message") or ""), meanings)

    @property
    def status(self) -> int | None:
        """The HTTP status that stands for this error."""
        return self.meanings[0].status if self.meanings else None

    @property
    def is_out_of_money(self) -> bool:
        """Such an error comes as a 429, but no wait cures it."""
        return any(meaning.kind == "out_of_money" for meaning in self.meanings)

    @property
    def is_overload(self) -> bool:
        return any(meaning.kind == "overload" for meaning in self.meanings)

    @property
    def turned_away(self) -> bool:
        """The vendor did not take the call on."""
        return any(meaning.kind != "fault" for meaning in self.meanings)


def asked_wait(retry_after: str, retry_after_ms: str) -> float | None:
    """The seconds that the two headers ask for. The finer one wins, as in the vendors' SDKs.

    The result is zero or less if the time has passed.
    """
    for text, seconds_a_unit in ((retry_after_ms, 0.001), (retry_after, 1)):
        with suppress(ValueError):
            if math.isfinite(seconds := float(text) * seconds_a_unit):
                return seconds
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return None
