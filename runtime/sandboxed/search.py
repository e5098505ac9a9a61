"""Web search through a SearXNG server of the user's choosing."""

import json
import os
from typing import Any
from urllib.parse import urlsplit

import anyio

from pinfold.runtime.checks import require_count, require_seconds
from pinfold.runtime.errors import ConfigError, RunError
from pinfold.runtime.loop.calling import describe
from pinfold.runtime.sandboxed.file_tools import parameters
from pinfold.runtime.tools import Tool

_MAX_ANSWER_BYTES = 4 * 1024 * 1024
_FIELD_CHARS = {"title": 300, "url": 2000, "content": 1000}


def web_search(address: str | None = None, *, max_results: int = 5, timeout: float = 30) -> Tool:
    """The server at `address`, or else at `SEARXNG_URL`, must have `json` among its `search.formats`."""
    endpoint = _endpoint(os.environ.get("SEARXNG_URL") if address is None else address)
    require_seconds(timeout, "timeout")
    require_count(max_results, "max_results")

    async def search(query: str) -> list[dict[str, str]]:
        with anyio.move_on_after(timeout):
            return _results(await _fetch(endpoint, query))[:max_results]
        raise RunError(f"the search server gave no answer in {timeout:g} s")

    about = "Search the web. Gives the title, the address and an excerpt of each page."
    schema = parameters({"query": {"type": "string", "minLength": 1}})
    return Tool("web_search", about, schema, execute=search, kind="fetch")


def _endpoint(address: object) -> str:
    try:
        parts = urlsplit(address.strip()) if isinstance(address, str) else None
        if parts and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            path = parts.path.rstrip("/").removesuffix("/search")
            return parts._replace(path=f"{path}/search", fragment="").geturl()
    except ValueError:
        pass
    raise ConfigError("web_search needs the http:// or https:// address of a SearXNG server, here or in SEARXNG_URL")


async def _fetch(endpoint: str, query: str) -> bytes:
    import httpx2

    url, body = httpx2.URL(endpoint).copy_merge_params({"q": query, "format": "json"}), bytearray()
    try:
        async with httpx2.AsyncClient(timeout=None) as http, http.stream("GET", url) as response:
            if (status := response.status_code) != 200:
                cure = "add 'json' to its search.formats" if status == 403 else "check its address, or try later"
                raise RunError(f"the search server answered {status}; {cure}")
            async for part in response.aiter_bytes():
                body += part
                if len(body) > _MAX_ANSWER_BYTES:
                    raise RunError(f"the search server's answer is over {_MAX_ANSWER_BYTES} bytes")
    except httpx2.HTTPError as error:
        raise RunError(f"the search server at {url.netloc.decode()} cannot be reached ({describe(error)})") from None
    return bytes(body)


def _results(body: bytes) -> list[dict[str, str]]:
    try:
        answer: dict[str, Any] = json.loads(body)
        found = [
            {name: str(result.get(name) or "")[:room] for name, room in _FIELD_CHARS.items()}
            for result in answer["results"]
        ]
    except (ValueError, LookupError, TypeError, AttributeError):
        raise RunError("the answer is not SearXNG's JSON; check the search server's address") from None
    if not found and (silent := answer.get("unresponsive_engines")):
        raise RunError(f"nothing was found, and some engines did not answer: {str(silent)[:500]}")
    return found
