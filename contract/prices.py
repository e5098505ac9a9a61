"""What a model call costs: at its caller's own rates, else at those bundled with genai-prices. Nothing is fetched.

The first use blocks for half a second, while the list loads.
"""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from pinfold.contract.usage import Usage

if TYPE_CHECKING:
    from genai_prices import types

Rates = Mapping[str, float]  # dollars per million tokens, by the keys of RATE_NAMES
OwnRates = Callable[[str], Rates | None]  # by a model's name

BYTES_PER_TOKEN = 4
RATE_NAMES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached_input": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
}
_MAX_TOKENS = 10**10  # of one call; more is a broken report
_MAX_NAME_CHARS = 256
_BEDROCK_NAME = re.compile(r"([a-z-]+\.)?anthropic\.")
_LARGEST_CONTEXT = 1_000_000
_US_ONLY_FACTOR = 1.1  # Anthropic's, on every kind of token. The list lacks it.
# Anthropic bills these steps of a call, and leaves them out of its totals.
_EXTRA_STEPS = ("compaction", "advisor_message")


@lru_cache(maxsize=256)  # the library's own look-up remembers every name, and a sandbox may choose the names
def listed_model(vendor: str, name: str) -> "types.ModelInfo | None":
    """By its maker's list, whichever API serves it; else by OpenRouter's, whose names are `MAKER/MODEL`."""
    from genai_prices.data import providers

    if _BEDROCK_NAME.match(name):
        return _provider("aws").find_model(name)
    if own := _provider(vendor).find_model(name.removeprefix(f"{vendor}/")):
        return own
    # Ollama's names, such as `deepseek-r1:8b`, are of smaller models than the one that their maker sells.
    for bare in () if ":" in name else (name, name.partition("/")[2]):
        makers = (each for each in providers if each.model_match and each.model_match.is_match(bare))
        if found := next(filter(None, (maker.find_model(bare) for maker in makers)), None):
            return found
    return _provider("openrouter").find_model(name) if "/" in name else None


def context_tokens(vendor: str, name: str) -> int:
    """The most input that one call can have."""
    listed = listed_model(vendor, name)
    return (listed and listed.context_window) or _LARGEST_CONTEXT


def reported_usage(vendor: str, api_flavor: str, reply: Mapping[str, Any], model: str, own: OwnRates) -> Usage | None:
    """Reads and prices a reply in the vendor's own shape. None if it has no usage that makes sense."""
    details = reply["usage"] if isinstance(reply.get("usage"), Mapping) else {}
    variant = {"service_tier": reply.get("service_tier"), "speed": details.get("speed")}
    factor = _US_ONLY_FACTOR if details.get("inference_geo") == "us" else 1
    context = {name: value for name, value in variant.items() if isinstance(value, str)}

    def read(report: Mapping[str, Any], asked: str) -> Usage:
        served, tokens = _provider(vendor).extract_usage(report, api_flavor=api_flavor)
        return _priced(vendor, tokens, asked, (served or asked)[:_MAX_NAME_CHARS], own, context, factor)

    try:
        total = read(reply, model)
        for step in details["iterations"] if isinstance(details.get("iterations"), list) else ():
            if isinstance(step, Mapping) and step.get("type") in _EXTRA_STEPS:
                total += read({"usage": step}, str(step.get("model") or model))
    except (ValueError, ArithmeticError):
        return None
    return total if 0 < total.input_tokens + total.output_tokens < _MAX_TOKENS else None


def counted_usage(vendor: str, input_tokens: int, output_tokens: int, model: str, own: OwnRates) -> Usage:
    from genai_prices import types

    return _priced(vendor, types.Usage(input_tokens=input_tokens, output_tokens=output_tokens), model, model, own, {})


@cache
def _provider(vendor: str) -> "types.Provider":
    from genai_prices.data import providers

    return next(provider for provider in providers if provider.id == vendor)


def _priced(
    vendor: str,
    tokens: "types.Usage",
    asked: str,
    served: str,
    own: OwnRates,
    context: Mapping[str, str],
    list_factor: float = 1,
) -> Usage:
    from genai_prices import types

    cost = None
    served = asked if _BEDROCK_NAME.match(asked) and listed_model(vendor, asked) else served  # it has its own prices
    if rates := own(asked) or own(served):
        price = types.ModelPrice(**{RATE_NAMES[name]: Decimal(str(rate)) for name, rate in rates.items()})
        cost = price.calc_price(tokens)["total_price"]
    elif listed := listed_model(vendor, served) or listed_model(vendor, asked):
        cost = listed.calc_price(tokens, _provider(vendor), price_context=context).total_price
        cost *= Decimal(str(list_factor))
    return Usage(
        input_tokens=int(tokens.input_tokens),
        cached_input_tokens=int(tokens.reported_value("cache_read_tokens")),
        output_tokens=int(tokens.output_tokens),
        cost_usd=None if cost is None else float(cost),
    )
