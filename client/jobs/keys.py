"""The caller's own keys, for the agents that a request names."""

import os

from pinfold.client.surface import Surface
from pinfold.contract.settings import ModelApi, vendor_named


async def vendors_by_kind(client: Surface) -> dict[str, str | None]:
    return {agent.name: agent.vendor for agent in (await client.info(backends=False)).providers}


def own_model_api(vendor: str | None) -> ModelApi | None:
    """What this process's environment says of that model API. It bears the name, so that it can reach no other."""
    known = vendor_named(vendor)
    found = ModelApi.from_environment(known, os.environ) if known else None
    return found.model_copy(update={"name": known}) if found and found.model_fields_set else None


def with_own_access(api: ModelApi) -> ModelApi:
    """A request that only names a vendor's API gets this process's key for it."""
    own = own_model_api(api.name) if api.model_fields_set == {"name"} else None
    return own or api
