"""Chooses a session's model API, from the request's and the daemon's own, and the names of its models."""

from collections.abc import Mapping

from pinfold.contract.errors import ProviderUnavailable, Unsupported
from pinfold.contract.model_access import public_url
from pinfold.contract.settings import BASE_URLS, MODEL_API_VARIABLES, ModelApi, Vendor, model_variables
from pinfold.daemon.config.settings import Config, layered
from pinfold.providers.registry import VENDOR_OF_KIND


def resolve_model_api(config: Config, kind: str, offered: ModelApi | None) -> ModelApi | None:
    """None for a kind that calls no model."""
    vendor = VENDOR_OF_KIND.get(kind)
    if vendor is None:
        return None
    own, offered = config.model_api(vendor), offered or ModelApi()
    api = _with_offered_key(vendor, own, offered) if offered.secret else _with_own_key(vendor, own, offered)
    if not api.secret:
        raise ProviderUnavailable(
            f"{kind} needs a key: set {_key_variable(vendor)} for the command, the runner "
            "or `pinfold daemon`, give 'modelApi.apiKey', "
            f"or set 'api_key_file' under [model_apis.{vendor}] in the daemon's configuration"
        )
    if api.is_subscription and vendor != "anthropic":
        raise Unsupported(f"{kind} takes no OAuth token; give 'modelApi.apiKey'")
    return api


def model_names(kind: str, api: ModelApi | None, sandbox_env: Mapping[str, str]) -> dict[str, str]:
    """What the API calls each alias. The agent's own variables in `sandbox.env` win."""
    if api is None:
        return {}
    variables = model_variables(VENDOR_OF_KIND[kind]).items()
    names = {str(alias): name for alias, name in (api.models or {}).items()}
    return names | {alias: sandbox_env[variable] for alias, variable in variables if sandbox_env.get(variable)}


def choose_model(asked: str | None, names: Mapping[str, str]) -> str | None:
    """None leaves the choice to the agent."""
    if asked in (None, "default"):
        asked = names.get("default") or names.get("opus") or asked
    return asked and names.get(asked, asked)


def _with_offered_key(vendor: Vendor, own: ModelApi, offered: ModelApi) -> ModelApi:
    """At the daemon's address, its headers and model names fill in for those that the request leaves out."""
    if not _is_same_address(vendor, own, offered):
        return offered
    if offered.is_subscription and not offered.base_url and own.base_url not in (None, BASE_URLS[vendor]):
        raise ProviderUnavailable(
            f"a subscription's token goes only to its vendor or to an address that is given beside it, and the "
            f"daemon's is {public_url(own.base_url or '')}; unset CLAUDE_CODE_OAUTH_TOKEN to use the daemon's key, or "
            "say where the token may go with ANTHROPIC_BASE_URL or 'modelApi.baseUrl'"
        )
    api = layered(ModelApi(headers=own.headers, models=own.models), offered)
    return api.model_copy(update={"base_url": own.base_url})


def _with_own_key(vendor: Vendor, own: ModelApi, offered: ModelApi) -> ModelApi:
    if not _is_same_address(vendor, own, offered):
        raise ProviderUnavailable(
            f"there is no key for {public_url(offered.base_url or '')}; set {_key_variable(vendor)} or give "
            "'modelApi.apiKey' (any word, if it needs none)"
            + (". The daemon's own key goes to no other address" if own.secret else "")
        )
    # A header can choose an account, or have a gateway pass the key on to another host.
    if own.secret and (others := dict((offered.headers or {}).items() - (own.headers or {}).items())):
        raise ProviderUnavailable(
            f"the daemon's own key goes with no headers but its own, and the request adds {', '.join(sorted(others))}; "
            f"give a key too, or move them to 'headers' under [model_apis.{vendor}] in the daemon's configuration"
        )
    return own.model_copy(update={"models": {**(own.models or {}), **(offered.models or {})}})


def _is_same_address(vendor: Vendor, own: ModelApi, offered: ModelApi) -> bool:
    """A stored address lacks the secret part of its query."""
    address = own.base_url or BASE_URLS[vendor]
    return offered.base_url in (None, address, public_url(address))


def _key_variable(vendor: Vendor) -> str:
    return MODEL_API_VARIABLES[vendor]["api_key"][0]
