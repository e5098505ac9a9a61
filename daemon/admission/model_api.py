"""Chooses a session's model API, from the request's and the daemon's own, and the names of its models."""

from collections.abc import Mapping

from pinfold.contract.errors import InvalidParams, ProviderUnavailable, Unsupported
from pinfold.contract.model_access import public_url
from pinfold.contract.settings import (
    BASE_URLS,
    MODEL_API_VARIABLES,
    ApiProtocol,
    ModelApi,
    Vendor,
    model_variables,
    vendor_named,
)
from pinfold.daemon.config.settings import Config, layered
from pinfold.providers.registry import VENDOR_OF_KIND

_SUBSCRIBER = "claude-code"  # the one agent that a Claude subscription is for
_DEFAULT_MODELS = {"anthropic": "claude-opus-5-6", "openai": "gpt-5.5"}


def choose_api(config: Config, kind: str, offered: ModelApi | None, earlier: str | None = None) -> str | None:
    """The name of a new session's model API, or None if it calls no model. `earlier` is that of a resumed session."""
    provider = config.all_providers().get(kind)
    if provider is None or provider.vendor is None:
        return None
    if offered and (offered.name or offered.has_access):
        # No setting and no earlier session may decide where a request's key goes.
        return offered.name or provider.vendor
    return earlier or config.default_api(kind)


def choose_protocol(config: Config, kind: str, name: str, api: ModelApi) -> ApiProtocol:
    """OpenAI serves its newest models best by Responses. Of the servers that stand in for it, more speak `chat`."""
    shared = config.shared_protocols(kind, name)
    return shared[0] if api.base_url in (None, BASE_URLS["openai"]) else shared[-1]


def resolve_model_api(config: Config, kind: str, offered: ModelApi | None, name: str | None = None) -> ModelApi | None:
    """None for a kind that calls no model. `name` is that of the session's model API, once it has one."""
    if (name := name or choose_api(config, kind, offered)) is None:
        return None
    own, offered = config.model_api(name), offered or ModelApi()
    if offered.name not in (None, name):
        raise InvalidParams(f"this session calls the model API {name!r}, and takes no key for {offered.name!r}")
    if (vendor := vendor_named(name)) is None:
        if offered.has_access:
            raise InvalidParams(f"the model API {name!r} has its address, key and headers in the configuration alone")
        api = _with_models(own, offered)
    else:
        api = _with_offered_key(vendor, own, offered) if offered.secret else _with_own_key(vendor, own, offered)
    if vendor and not api.secret:
        raise ProviderUnavailable(
            f"{kind} needs a key: set {_key_variable(vendor)} for the command, the runner "
            "or `pinfold daemon`, give 'modelApi.apiKey', "
            f"or set 'api_key_file' under [model_apis.{vendor}] in the daemon's configuration; "
            "or choose another model API with --model-api or 'modelApi.name'"
        )
    if api.is_subscription and kind != _SUBSCRIBER:
        raise Unsupported(f"{kind} takes no OAuth token; give 'modelApi.apiKey'")
    return api


def model_names(kind: str, api: ModelApi | None, sandbox_env: Mapping[str, str]) -> dict[str, str]:
    """What the API calls each alias. The agent's own variables in `sandbox.env` win."""
    if api is None:
        return {}
    variables = model_variables(VENDOR_OF_KIND.get(kind, "openai")).items()
    names = {str(alias): name for alias, name in (api.models or {}).items()}
    return names | {alias: sandbox_env[variable] for alias, variable in variables if sandbox_env.get(variable)}


def default_model(kind: str, name: str) -> str:
    """For an agent that has no model of its own to choose."""
    if name not in _DEFAULT_MODELS:
        raise InvalidParams(
            f"{kind} must be told which model to ask {name!r} for; give --model or 'model', or set "
            f"""models = {{ default = "NAME" }} under [model_apis.{name}] in the configuration"""
        )
    return _DEFAULT_MODELS[name]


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
    return _with_models(own, offered)


def _with_models(own: ModelApi, offered: ModelApi) -> ModelApi:
    return own.model_copy(update={"models": {**(own.models or {}), **(offered.models or {})}})


def _is_same_address(vendor: Vendor, own: ModelApi, offered: ModelApi) -> bool:
    """A stored address lacks the secret part of its query."""
    address = own.base_url or BASE_URLS[vendor]
    return offered.base_url in (None, address, public_url(address))


def _key_variable(vendor: Vendor) -> str:
    return MODEL_API_VARIABLES[vendor]["api_key"][0]
