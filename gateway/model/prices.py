"""The prices that the gateway charges at: the configuration's, else the listed ones."""

from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any

import anyio
from pydantic import Field

from pinfold.contract.model import Params
from pinfold.contract.prices import Rates, listed_model, reported_usage
from pinfold.contract.settings import Vendor
from pinfold.contract.usage import Usage

_Rate = Annotated[float, Field(ge=0, le=1_000_000)]
_API_FLAVORS: dict[Vendor, str] = {"anthropic": "default", "openai": "responses"}


class ModelPrice(Params):
    """Dollars per million tokens."""

    input: _Rate
    output: _Rate
    cached_input: _Rate | None = None
    """By default as `input`."""
    cache_write: _Rate | None = None
    """By default as `input`."""


class Prices:
    """The list prices of models, and the configuration's overrides of them."""

    def __init__(self, overrides: Mapping[str, ModelPrice] | None = None) -> None:
        self.overrides: Mapping[str, ModelPrice] = overrides or {}
        self._loaded = False
        self._loading = anyio.Lock()

    async def load(self) -> None:
        """Loads the price list off the event loop. Otherwise its first use would block for half a second."""
        async with self._loading:
            if not self._loaded:
                await anyio.to_thread.run_sync(_warm_up)
                self._loaded = True

    def knows(self, vendor: Vendor, model: str) -> bool:
        return model in self.overrides or listed_model(vendor, model) is not None

    def base_input_rate(self, vendor: Vendor, model: str) -> float | None:
        """Dollars per token. Rough but quick: the full calculation would delay every call by half a millisecond."""
        if own := self.overrides.get(model):
            return own.input / 1e6
        if listed := listed_model(vendor, model):
            rate = listed.get_prices(datetime.now(UTC)).input_mtok or Decimal(0)
            return float(rate if isinstance(rate, Decimal) else rate.base) / 1e6
        return None

    def usage_of(self, vendor: Vendor, model: str, reply: Mapping[str, Any]) -> Usage | None:
        """Reads and prices a reply in the vendor's own shape. None if it has no usage that makes sense."""
        return reported_usage(vendor, _API_FLAVORS[vendor], reply, model, self._own_rates)

    def _own_rates(self, model: str) -> Rates | None:
        return self.overrides[model].model_dump(exclude_none=True, by_alias=False) if model in self.overrides else None


def _warm_up() -> None:
    """The first reply of any listed model loads all that the others need."""
    Prices().usage_of("openai", "gpt-5", {"usage": {"input_tokens": 1, "output_tokens": 1}})
