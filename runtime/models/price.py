"""What a call costs: the caller's own price, else the one bundled with genai-prices. Nothing is fetched."""

import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NotRequired, TypedDict

from pinfold.contract.usage import Usage
from pinfold.runtime.errors import ConfigError

_BYTES_A_TOKEN = 4
_RATE_NAMES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached_input": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
}


class Price(TypedDict):
    """Dollars per million tokens. The cache's rates are by default as `input`."""

    input: float
    output: float
    cached_input: NotRequired[float]
    cache_write: NotRequired[float]


def checked_rates(price: object) -> dict[str, Decimal]:
    """By the names of genai-prices."""
    if not (
        isinstance(price, Mapping)
        and {"input", "output"} <= price.keys() <= _RATE_NAMES.keys()
        and all(type(rate) in (int, float) and 0 <= rate < math.inf for rate in price.values())
    ):
        raise ConfigError(
            f"price is dollars per million tokens, such as {{'input': 3, 'output': 15}}, "
            f"with 'cached_input' and 'cache_write' if they differ; not {price!r}"
        )
    return {_RATE_NAMES[name]: Decimal(str(rate)) for name, rate in price.items()}


def priced_usage(
    vendor: str, api_flavor: str, report: Mapping[str, Any], model: str, rates: Mapping[str, Decimal] | None
) -> Usage:
    """Reads a reply's usage, in the vendor's own shape. The first call blocks while the price list loads."""
    provider = _provider(vendor)
    unreported = Usage(cost_usd=0.0 if rates is not None and not any(rates.values()) else None)
    try:
        served, tokens = provider.extract_usage(report, api_flavor=api_flavor)
        if not int(tokens.input_tokens) + int(tokens.output_tokens):
            return unreported
        variant = {"service_tier": report.get("service_tier"), "speed": report.get("usage", {}).get("speed")}
        context = {name: value for name, value in variant.items() if isinstance(value, str)}
        return _priced(provider, tokens, [served or model, model], rates, context)
    except (ValueError, ArithmeticError):
        return unreported


def estimated_usage(vendor: str, sent: int, received: int, model: str, rates: Mapping[str, Decimal] | None) -> Usage:
    """Of a call that never reported its own, from its sizes in bytes."""
    from genai_prices import types

    tokens = types.Usage(input_tokens=-(-sent // _BYTES_A_TOKEN), output_tokens=-(-received // _BYTES_A_TOKEN))
    return _priced(_provider(vendor), tokens, [model], rates, {})


def _provider(vendor: str) -> Any:
    from genai_prices.data import providers

    return next(provider for provider in providers if provider.id == vendor)


def _priced(
    provider: Any, tokens: Any, names: list[str], rates: Mapping[str, Decimal] | None, context: dict[str, str]
) -> Usage:
    from genai_prices import types

    cost = None
    if rates is not None:
        cost = types.ModelPrice(**rates).calc_price(tokens)["total_price"]
    elif listed := next(filter(None, map(provider.find_model, names)), None):
        cost = listed.calc_price(tokens, provider, price_context=context).total_price
    return Usage(
        input_tokens=int(tokens.input_tokens),
        cached_input_tokens=int(tokens.reported_value("cache_read_tokens")),
        output_tokens=int(tokens.output_tokens),
        cost_usd=None if cost is None else float(cost),
    )
