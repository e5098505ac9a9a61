"""Where Anthropic's and OpenAI's APIs differ, whoever serves them: routes, headers and the shape of an error."""

import json
import re

from pinfold.contract.settings import BASE_URLS, ModelApi, Vendor
from pinfold.gateway.http.http1 import Fields, Headers
from pinfold.gateway.http.serving import Refusal

CHAT_ROUTE = b"/v1/chat/completions"
# Each route, and whether the vendor bills it.
ROUTES: dict[Vendor, dict[bytes, bool]] = {
    "anthropic": {b"/v1/messages": True, b"/v1/messages/count_tokens": False},
    "openai": {b"/v1/responses": True, CHAT_ROUTE: True},  # codex compacts through the first too
}
OUTPUT_LIMITS: dict[Vendor, str] = {"anthropic": "max_tokens", "openai": "max_output_tokens"}
CHAT_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens")

# Nothing that chooses an account, an organisation or a route.
_REQUEST_HEADERS: dict[Vendor, re.Pattern[bytes]] = {
    "anthropic": re.compile(
        rb"accept|user-agent|anthropic-version|x-app|x-claude-code-(session|agent|parent-agent)-id|x-stainless-[a-z-]+"
    ),
    "openai": re.compile(
        rb"accept|user-agent|openai-beta|originator|(session|thread)[-_]id|x-client-request-id|x-openai-subagent"
        rb"|x-codex-(beta-features|turn-state|turn-metadata|window-id)|x-openai-internal-codex-responses-lite"
    ),
}
_REPLY_HEADERS = re.compile(
    rb"(x-)?request-id|retry-after(-ms)?|x-should-retry|(anthropic|x)-ratelimit-[a-z0-9-]+"
    rb"|openai-model|x-reasoning-included|x-codex-turn-state"
)
_OAUTH_BETA = b"oauth-2025-04-20"
_ERROR_TYPES = {401: "authentication_error", 404: "not_found_error", 413: "request_too_large", 429: "rate_limit_error"}


def upstream_url(vendor: Vendor, api: ModelApi, target: bytes) -> str:
    path, _, query = target.decode().partition("?")
    base, _, own_query = (api.base_url or BASE_URLS[vendor]).partition("?")
    url = base.removesuffix("/v1") + path if vendor == "anthropic" else base + path.removeprefix("/v1")
    # Any other query of the sandbox's is dropped: some compatible servers let it name the model.
    query = "&".join(filter(None, (own_query, query if query == "beta=true" else "")))
    return f"{url}?{query}" if query else url


def request_headers(vendor: Vendor, api: ModelApi, given: Fields) -> Headers:
    """The credentials and the user's headers go as the bare agent would send them."""
    headers = {name: value for name, value in given.items() if _REQUEST_HEADERS[vendor].fullmatch(name)}
    headers |= {b"content-type": b"application/json", b"accept-encoding": b"identity"}
    if vendor == "anthropic" and api.api_key:
        headers[b"x-api-key"] = api.api_key.encode()
    if api.secret and (vendor != "anthropic" or api.auth_token or api.is_subscription):
        headers[b"authorization"] = f"Bearer {api.secret}".encode()
    headers |= {name.encode(): value.encode() for name, value in (api.headers or {}).items()}
    if vendor == "anthropic" and (betas := _betas(api, given.get(b"anthropic-beta", b""))):
        headers[b"anthropic-beta"] = betas
    return list(headers.items())


def _betas(api: ModelApi, given: bytes) -> bytes:
    """The kind of credential can change under a running agent, which then asks for the wrong ones."""
    betas = dict.fromkeys(filter(None, (beta.strip() for beta in given.split(b","))))
    if api.is_subscription:
        betas[_OAUTH_BETA] = None
    else:
        betas.pop(_OAUTH_BETA, None)
    return b",".join(betas)


def is_from_subagent(given: Fields) -> bool:
    return b"x-claude-code-agent-id" in given


def reply_headers(given: Fields) -> Headers:
    return [(name, value) for name, value in given.items() if _REPLY_HEADERS.fullmatch(name)]


def final_refusal(vendor: Vendor, status: int, message: str) -> Refusal:
    """An error that the agent neither retries nor answers by changing its model."""
    if vendor == "openai":  # codex retries all but a 400, and a 429 with no Retry-After
        return Refusal(status if status == 429 else 400, message)
    return Refusal(status, message, [(b"x-should-retry", b"false")])  # claude changes model on 400, 402 and 403


def render_error(vendor: Vendor, refusal: Refusal) -> tuple[bytes, bytes]:
    kind = _ERROR_TYPES.get(refusal.status, "invalid_request_error" if refusal.status < 500 else "api_error")
    error = {"type": kind, "message": f"pinfold: {refusal}"}
    body = {"type": "error", "error": error} if vendor == "anthropic" else {"error": {**error, "code": None}}
    return b"application/json", json.dumps(body).encode()
