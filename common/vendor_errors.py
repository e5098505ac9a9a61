"""What an error of a model API means, whether it comes as a status or inside a stream. No I/O."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Self

_MIN_WAIT = 0.1
_OUT_OF_MONEY = frozenset(
    {
        "enforced_spend_limit_reached",
        "contract_spend_limit_reached",
        "insufficient_quota",
        "credit_balance_exhausted",
        "organization_spend_limit_exceeded",
        "organization_usage_limit_exceeded",
        "project_spend_limit_exceeded",
    }
)
_OVERLOADED = frozenset({"overloaded_error", "server_is_overloaded", "slow_down"})
_TURNED_AWAY = _OUT_OF_MONEY | _OVERLOADED | {"rate_limit_error", "rate_limit_exceeded", "context_length_exceeded"}


@dataclass(frozen=True)
class ApiError:
    message: str
    codes: frozenset[str]

    @classmethod
    def of(cls, error: object) -> Self:
        """From the `error` member of either vendor."""
        fields = error if isinstance(error, dict) else {}
        details = fields["details"] if isinstance(fields.get("details"), dict) else {}
        codes = (fields.get("type"), fields.get("code"), details.get("error_code"))
        return cls(str(fields.get("message") or ""), frozenset(code for code in codes if isinstance(code, str)))

    @property
    def is_out_of_money(self) -> bool:
        """It comes as a 429, but no wait cures it."""
        return bool(self.codes & _OUT_OF_MONEY)

    @property
    def is_overload(self) -> bool:
        return bool(self.codes & _OVERLOADED)

    @property
    def turned_away(self) -> bool:
        """The vendor did not take the call on."""
        return bool(self.codes & _TURNED_AWAY)


def seconds_to_wait(retry_after: str, retry_after_ms: str) -> float | None:
    """From the two headers. The finer one wins, as in both vendors' SDKs."""
    for text, seconds_a_unit in ((retry_after_ms, 0.001), (retry_after, 1)):
        with suppress(ValueError):
            if math.isfinite(seconds := float(text) * seconds_a_unit):
                return max(seconds, _MIN_WAIT)
    with suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(retry_after).timestamp() - time.time(), _MIN_WAIT)
    return None
