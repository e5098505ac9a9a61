"""What an error of a model API means, whether it comes as a status or inside a stream. No I/O."""

import math
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, Literal, NamedTuple, Self

Kind = Literal[
    "out_of_money",  # a balance, a quota or a spend cap is used up
    "over_limit",  # a rate limit that no wait cures
    "busy",  # a rate limit or an overload: wait
    "auth",  # the key is wrong, or not good for this model
    "refusal",  # the request is wrong
    "fault",  # something broke, perhaps after the model had begun
]


class _Meaning(NamedTuple):
    kind: Kind
    status: int  # that the vendor sends with it, unless a stream has already begun with 200


_CODES = {
    code: _Meaning(kind, status)
    for kind, status, codes in list[tuple[Kind, int, str]](
        [
            ("out_of_money", 402, "billing_error billing_hard_limit_reached billing_not_active"),
            ("out_of_money", 429, "insufficient_quota credit_balance_exhausted usage_limit_reached budget_exceeded"),
            ("out_of_money", 429, "enforced_spend_limit_reached contract_spend_limit_reached"),
            ("out_of_money", 429, "organization_spend_limit_exceeded organization_usage_limit_exceeded"),
            ("out_of_money", 429, "project_spend_limit_exceeded"),
            ("busy", 429, "rate_limit_error rate_limit_exceeded too_many_requests no_capacity"),
            ("busy", 429, "throttling_error ThrottlingException RESOURCE_EXHAUSTED"),
            ("busy", 503, "server_is_overloaded slow_down"),
            ("busy", 529, "overloaded_error"),
            ("auth", 401, "authentication_error invalid_api_key"),
            ("auth", 403, "permission_error key_model_access_denied"),
            ("refusal", 400, "invalid_request_error invalid_prompt context_length_exceeded exceed_context_size_error"),
            ("refusal", 400, "content_filter"),
            ("refusal", 404, "not_found_error model_not_found DeploymentNotFound"),
            ("refusal", 413, "request_too_large"),
            ("fault", 500, "api_error server_error"),
            ("fault", 504, "timeout_error"),
        ]
    )
    for code in codes.split()
}
# These errors have no code of their own. "You exceeded your current quota" is not one: Gemini says so every minute.
_PHRASES = {
    re.compile(phrase): meaning
    for phrase, meaning in {
        r"Your credit balance is too low": _Meaning("out_of_money", 400),  # Anthropic
        r"You have reached your specified (workspace )?API usage limits": _Meaning("out_of_money", 400),  # Anthropic
        r"Budget has been exceeded": _Meaning("out_of_money", 429),  # LiteLLM
        r"^Key limit exceeded": _Meaning("out_of_money", 403),  # OpenRouter
        r"Request too large for .{1,200} per (min|day)": _Meaning("over_limit", 429),  # OpenAI, Groq
        r"Too many tokens per day": _Meaning("over_limit", 429),  # Bedrock
    }.items()
}
_STATUSES: dict[int, Kind] = {
    401: "auth",
    402: "out_of_money",
    403: "auth",
    408: "fault",
    409: "fault",
    429: "busy",
    529: "busy",
}
_NAMED_WAIT = re.compile(
    r"(?:try again|retry) (?:in|after) (?:(\d+)h)?(?:(\d+)m(?!s))?(?:(\d+(?:\.\d+)?) ?(ms|s))?", re.I
)
_MOST_CHARS_READ = 2000


@dataclass(frozen=True)
class ApiError:
    """A vendor's error, and what it means."""

    message: str
    kind: Kind | None  # None if nothing in it tells
    status: int | None  # the reply's, or for an error inside a stream the one that it stands for
    named_wait: float | None  # the seconds that its body asks for

    @classmethod
    def of(cls, error: object, status: int | None = None) -> Self:
        """Reads the `error` member of a reply or of a stream's event. `status` is the reply's, if that is an error."""
        fields = error if isinstance(error, Mapping) else {"message": error}
        message = str(fields.get("message") or "")
        meanings = list(_meanings(fields, message[:_MOST_CHARS_READ]))
        status = status or _status_in(fields) or next((meaning.status for meaning in meanings), None)
        kinds: list[Kind] = [meaning.kind for meaning in meanings]
        # Servers use the general codes loosely, so the status outranks those: OpenAI's 401 is an invalid request.
        ranked: list[Kind | None] = [
            *(kind for kind in kinds if kind in ("out_of_money", "over_limit")),
            _STATUSES.get(status or 0),
            "busy" if "busy" in kinds else None,
            ("refusal" if status < 500 else "fault") if status else None,
        ]
        return cls(message, next(filter(None, ranked), None), status, _named_wait(fields, message[:_MOST_CHARS_READ]))

    @property
    def is_passing(self) -> bool:
        """Whether another attempt may succeed."""
        return self.kind in ("busy", "fault")

    @property
    def turned_away(self) -> bool:
        """The vendor did not take the call on."""
        return self.kind not in ("fault", None) or self.status == 503


def _meanings(fields: Mapping[str, Any], message: str) -> Iterator[_Meaning]:
    """The most specific first. LiteLLM moves the vendor's own code to `provider_specific_fields`."""
    yield from (meaning for phrase, meaning in _PHRASES.items() if phrase.search(message))
    violations = (each for detail in _objects(fields.get("details")) for each in _objects(detail.get("violations")))
    if any("PerDay" in str(violation.get("quotaId")) for violation in violations):  # Gemini
        yield _Meaning("over_limit", 429)
    moved = _objects(fields.get("provider_specific_fields"))
    inner = [error for each in moved for error in _objects(each.get("error"))]
    for place in (*_objects(fields.get("details")), *inner, *moved, fields):
        codes = (place.get(name) for name in ("error_code", "code", "type", "status"))
        yield from (_CODES[code] for code in codes if isinstance(code, str) and code in _CODES)


def _objects(value: object) -> list[Mapping[str, Any]]:
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, Mapping)]


def _status_in(fields: Mapping[str, Any]) -> int | None:
    """OpenRouter, LiteLLM, Gemini and llama-server give the status as the code."""
    code = str(fields.get("code"))
    return int(code) if re.fullmatch("[45][0-9][0-9]", code) else None


def _named_wait(fields: Mapping[str, Any], message: str) -> float | None:
    for detail in _objects(fields.get("details")):
        if delay := re.fullmatch(r"(\d{1,9})(\.\d+)?s", str(detail.get("retryDelay"))):
            return int(delay[1]) + float(delay[2] or 1)  # Gemini rounds a whole number of seconds down
    if not (found := _NAMED_WAIT.search(message)):
        return None
    hours, minutes, rest = (float(number or 0) for number in found.groups()[:3])
    return hours * 3600 + minutes * 60 + rest / (1000 if found[4] == "ms" else 1) or None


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
