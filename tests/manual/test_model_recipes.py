"""Each recipe of docs/models.md, through the loader and the gateway, to a server that stands in for the service."""

import re
from functools import partial
from urllib.parse import urlsplit

from pinfold.contract.settings import ModelApi
from pinfold.daemon.admission.model_api import choose_model, model_names, resolve_model_api
from pinfold.daemon.config.file import load_config
from pinfold.gateway.model.prices import Prices
from pinfold.providers.registry import VENDOR_OF_KIND
from support.gateway import KEY
from support.manual import load, runs_each
from support.model_gateway import OK, rig
from support.repos import write_files

# As each service documents it: the target of a call, and the header that has the key.
CALLS = {
    ("RESOURCE.services.ai.azure.com", "anthropic"): ("/anthropic/v1/messages", "x-api-key"),
    ("RESOURCE.openai.azure.com", "openai"): ("/openai/responses?api-version=2025-04-01-preview", "authorization"),
    ("openrouter.ai", "anthropic"): ("/api/v1/messages", "authorization"),
    ("openrouter.ai", "openai"): ("/api/v1/responses", "authorization"),
    ("litellm.example.com", "anthropic"): ("/v1/messages", "authorization"),
    ("litellm.example.com", "openai"): ("/v1/responses", "authorization"),
    ("bedrock-mantle.us-east-1.api.aws", "anthropic"): ("/anthropic/v1/messages", "x-api-key"),
}


@runs_each("docs/models.md toml [model_apis.ollama]")
def test_each_named_server_has_only_its_own_key(block, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-openai")
    write_files(tmp_path, {"openrouter.key": KEY})
    config = load(block, tmp_path / "config.toml", partial(load_config, required=True))
    local, router = (resolve_model_api(config, "opencode", offer) for offer in (None, ModelApi(name="openrouter")))
    assert (urlsplit(local.base_url).port, local.secret, router.secret) == (11434, None, KEY)
    assert Prices().knows("openai", router.models["default"])
    assert resolve_model_api(config, "opencode", ModelApi(api_key="sk-for-anthropic")).base_url is None


@runs_each("docs/models.md toml [model_apis.anthropic]")
async def test_a_recipe_reaches_its_route_with_its_key_and_has_prices(block, tmp_path):
    write_files(tmp_path, dict.fromkeys(re.findall(r"\w+\.key", block), KEY))
    config = load(block, tmp_path / "config.toml", partial(load_config, required=True))
    apis = {kind: api for kind, vendor in VENDOR_OF_KIND.items() if (api := config.model_api(vendor)).secret}
    assert len(apis) >= block.count("[model_apis.")
    for kind, api in apis.items():
        vendor, host = VENDOR_OF_KIND[kind], urlsplit(api.base_url).netloc
        settings = api.model_dump(include=ModelApi.model_fields.keys() - {"base_url"})
        base = api.base_url.replace(f"https://{host}", "http://127.0.0.1:{port}")
        async with rig(OK, vendor=vendor, base=base, secret=settings) as r:
            await r.call()
        [seen], (target, key_header) = r.origin.seen, CALLS[host, vendor]
        assert seen.line == f"POST {target} HTTP/1.1"
        assert [name for name, value in seen.headers.items() if KEY in value] == [key_header]
        names = model_names(kind, api, {})
        assert all(Prices(config.prices).knows(vendor, name) for name in names.values())
        assert (choose_model(None, names) is None) == (not names)
