"""A model's price as its caller gives it, and the usage of a call. The first call blocks while the price list loads."""

import math
from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

from pinfold.contract.prices import BYTES_PER_TOKEN, RATE_NAMES, Rates, context_tokens, counted_usage, reported_usage
from pinfold.contract.usage import Usage
from pinfold.runtime.errors import ConfigError


class Price(TypedDict):
    """Dollars per million tokens. The cache's rates are by default as `input`."""

    input: float
    output: float
    cached_input: NotRequired[float]
    cache_write: NotRequired[float]


def checked_rates(price: object) -> Rates:
    if not (
        isinstance(price, Mapping)
        and {"input", "output"} <= price.keys() <= RATE_NAMES.keys()
        and all(type(rate) in (int, float) and 0 <= rate < math.inf for rate in price.values())
    ):
        raise ConfigError(
            f"price is dollars per million tokens, such as {{'input': 3, 'output': 15}}, "
            f"with 'cached_input' and 'cache_write' if they differ; not {price!r}"
        )
    return dict(price)


def priced_usage(vendor: str, api_flavor: str, report: Mapping[str, Any], model: str, rates: Rates | None) -> Usage:
    """Reads a reply's usage, in the vendor's own shape."""
    is_free = rates is not None and not any(rates.values())
    return reported_usage(vendor, api_flavor, report, model, lambda _: rates) or Usage(
        cost_usd=0.0 if is_free else None
    )


def estimated_usage(
    vendor: str, sent: int, received: int, max_tokens: int | None, model: str, rates: Rates | None
) -> Usage:
    """The usage of a call that never reported its own, from its sizes in bytes."""
    input_tokens, output_tokens = (math.ceil(size / BYTES_PER_TOKEN) for size in (sent, received))
    input_tokens = min(input_tokens, context_tokens(vendor, model))
    output_tokens = min(output_tokens, max_tokens or output_tokens)
    return counted_usage(vendor, input_tokens, output_tokens, model, lambda _: rates)
