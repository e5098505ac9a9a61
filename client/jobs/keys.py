"""The caller's own keys, for the agents that a request names."""

import os

from pinfold.client.surface import Surface
from pinfold.contract.settings import MODEL_API_VARIABLES, ModelApi


async def vendors_by_kind(client: Surface) -> dict[str, str | None]:
    return {agent.name: agent.vendor for agent in (await client.info(backends=False)).providers}


def own_model_api(vendor: str | None) -> ModelApi | None:
    """What this process's environment says of that vendor."""
    known = next((name for name in MODEL_API_VARIABLES if name == vendor), None)
    found = ModelApi.from_environment(known, os.environ) if known else None
    return found if found and found.model_fields_set else None
