"""What a model call costs: the configuration's prices, else those bundled with genai-prices. Nothing is fetched."""

from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Annotated, Any

import anyio
from pydantic import Field

from pinfold.contract.model import Params
from pinfold.contract.settings import Vendor
from pinfold.contract.usage import Usage

if TYPE_CHECKING:
    from genai_prices import types

_Rate = Annotated[float, Field(ge=0, le=1_000_000)]
_API_FLAVORS: dict[Vendor, str] = {"anthropic": "default", "openai": "responses"}
_MAX_TOKENS = 10**10  # of one call; more is a broken report


class ModelPrice(Params):
    """Dollars per million tokens."""

    input: _Rate
    output: _Rate
    cached_input: _Rate | None = None
    """By default as `input`."""
    cache_write: _Rate | None = None
    """By default as `input`."""


class Prices:
    def __init__(self, overrides: Mapping[str, ModelPrice] | None = None) -> None:
        self.overrides: Mapping[str, ModelPrice] = overrides or {}
        self._loaded = False
        self._loading = anyio.Lock()

    async def load(self) -> None:
        """Takes half a second the first time. Without it, the first use blocks for as long."""
        async with self._loading:
            if not self._loaded:
                await anyio.to_thread.run_sync(_warm_up)
                self._loaded = True

    def knows(self, vendor: Vendor, model: str) -> bool:
        return model in self.overrides or _listed(vendor, model) is not None

    def base_input_rate(self, vendor: Vendor, model: str) -> float | None:
        """Dollars per token. Rough but quick: the full calculation would delay every call by half a millisecond."""
        if own := self.overrides.get(model):
            return own.input / 1e6
        if listed := _listed(vendor, model):
            rate = listed.get_prices(datetime.now(UTC)).input_mtok or Decimal(0)
            return float(rate if isinstance(rate, Decimal) else rate.base) / 1e6
        return None

    def usage_of(self, vendor: Vendor, model: str, reply: Mapping[str, Any]) -> Usage | None:
        """Reads and prices a reply in the vendor's own shape. None if it has no usage that makes sense."""
        try:
            served, tokens = _provider(vendor).extract_usage(reply, api_flavor=_API_FLAVORS[vendor])
            if not 0 < int(tokens.input_tokens) + int(tokens.output_tokens) < _MAX_TOKENS:
                return None
            variant = {"service_tier": reply.get("service_tier"), "speed": reply["usage"].get("speed")}
            context = {name: value for name, value in variant.items() if isinstance(value, str)}
            cost = self._cost(vendor, model, served or model, tokens, context)
            return Usage(
                input_tokens=int(tokens.input_tokens),
                cached_input_tokens=int(tokens.reported_value("cache_read_tokens")),
                output_tokens=int(tokens.output_tokens),
                cost_usd=None if cost is None else float(cost),
            )
        except (ValueError, ArithmeticError):
            return None

    def _cost(
        self, vendor: Vendor, asked: str, served: str, tokens: "types.Usage", context: Mapping[str, str]
    ) -> Decimal | None:
        from genai_prices import types

        if own := self.overrides.get(asked) or self.overrides.get(served):
            rates = {
                "input_mtok": own.input,
                "output_mtok": own.output,
                "cache_read_mtok": own.cached_input,
                "cache_write_mtok": own.cache_write,
            }
            price = types.ModelPrice(**{name: Decimal(str(rate)) for name, rate in rates.items() if rate is not None})
            return price.calc_price(tokens)["total_price"]
        if listed := _listed(vendor, served[:256]) or _listed(vendor, asked):
            return listed.calc_price(tokens, _provider(vendor), price_context=context).total_price
        return None


@cache
def _provider(vendor: Vendor) -> "types.Provider":
    from genai_prices.data import providers

    return next(provider for provider in providers if provider.id == vendor)


@lru_cache(maxsize=256)  # the library's own look-up remembers every name, and the sandbox chooses the names
def _listed(vendor: Vendor, model: str) -> "types.ModelInfo | None":
    return _provider(vendor).find_model(model)


def _warm_up() -> None:
    for vendor in _API_FLAVORS:
        Prices().usage_of(vendor, _provider(vendor).models[0].id, {"usage": {"input_tokens": 1, "output_tokens": 1}})
