"""The tools of an MCP server, through the official SDK."""

import base64
import json
import os
import re
import zlib
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import anyio

from pinfold.common.text import shortened
from pinfold.contract.errors import first_cause
from pinfold.runtime.checks import require_seconds
from pinfold.runtime.errors import ConfigError, RunError, missing_extra
from pinfold.runtime.images import Image
from pinfold.runtime.sandboxed.file_tools import MAX_OUTPUT_CHARS
from pinfold.runtime.tools import Tool

if TYPE_CHECKING:
    from mcp import Client, types

_MAX_RESULT_CHARS = 200_000


def mcp_tools(
    server: str | Sequence[str | os.PathLike[str]],
    *,
    env: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
    prefix: str = "",
    timeout: float = 600,
) -> AbstractAsyncContextManager[list[Tool]]:
    """For `async with`. `server` is an HTTP address, or a command as a list, which runs on this host, unsandboxed.

    `timeout` is for connecting, and for each call.
    """
    if isinstance(server, str):
        if not server.startswith(("http://", "https://")):
            raise ConfigError("an MCP server is an http:// or https:// address, or a command as a list of arguments")
    elif not isinstance(server, Sequence) or not server or not all(isinstance(a, str | os.PathLike) for a in server):
        raise ConfigError("an MCP server's command must be a list of arguments")
    if env if isinstance(server, str) else headers:
        raise ConfigError("'env' goes with a command, and 'headers' with an address")
    require_seconds(timeout, "timeout")
    if find_spec("mcp") is None:
        raise missing_extra("mcp_tools", "mcp")
    return _connected(server, dict(env or {}), dict(headers or {}), prefix, timeout)


@asynccontextmanager
async def _connected(
    server: str | Sequence[str | os.PathLike[str]],
    env: dict[str, str],
    headers: dict[str, str],
    prefix: str,
    timeout: float,
) -> AsyncIterator[list[Tool]]:
    import httpx2
    from mcp import Client, StdioServerParameters
    from mcp.client.streamable_http import streamable_http_client

    is_open, failure = False, None
    try:
        with anyio.fail_after(timeout) as connecting:
            async with AsyncExitStack() as stack:
                transport: Any
                if isinstance(server, str):
                    http = await stack.enter_async_context(httpx2.AsyncClient(headers=headers, timeout=None))
                    transport = streamable_http_client(server, http_client=http, keep_open_on_network_error=True)
                else:
                    command, *args = (os.fspath(part) for part in server)
                    transport = StdioServerParameters(command=command, args=args, env=env)
                client = await stack.enter_async_context(Client(transport, read_timeout_seconds=timeout))
                listed = await _listing(client)
                is_open, connecting.deadline = True, float("inf")
                try:
                    names = _model_names([prefix + each.name for each in listed])
                    yield [_as_tool(client, each, name) for each, name in zip(listed, names, strict=True)]
                except Exception as error:
                    failure = error  # kept from the SDK's task groups, which would wrap it
    except Exception as error:
        cause = first_cause(error)
        what = "was lost" if is_open else "cannot be reached or started"
        problem = str(cause) or type(cause).__name__
        raise failure or RunError(f"the MCP server {_named(server)} {what}: {problem}") from cause
    if failure:
        raise failure


def _named(server: str | Sequence[str | os.PathLike[str]]) -> str:
    """Without the arguments, the login and the path, any of which may hold a key."""
    if isinstance(server, str):
        return "at " + re.split("[/?#]", server)[2].rpartition("@")[2]
    return repr(os.fspath(server[0]))


async def _listing(client: "Client") -> "list[types.Tool]":
    listed: dict[str, types.Tool] = {}
    cursors: set[str | None] = set()
    cursor = None
    # An empty cursor is followed like any other. A server that means it as the end starts again, and so repeats one.
    while cursor not in cursors:
        cursors.add(cursor)
        page = await client.list_tools(cursor=cursor)
        listed |= {tool.name: tool for tool in page.tools}
        cursor = page.next_cursor
    return list(listed.values())


def _model_names(names: Sequence[str]) -> list[str]:
    """MCP allows longer names and more characters than the model APIs do. Names that differ must stay different."""
    plain = {name: re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] for name in names}
    uses = Counter(plain.values())
    return [
        short if short == name or uses[short] == 1 else f"{short[:55]}_{zlib.crc32(ascii(name).encode()):08x}"
        for name, short in plain.items()
    ]


def _as_tool(client: "Client", listed: "types.Tool", name: str) -> Tool:
    async def call(**arguments: Any) -> str | list[str | Image]:
        result = await client.call_tool(listed.name, arguments)
        parts = [_image_in(block) or _text_of(block) for block in result.content]
        text = "\n".join(part for part in parts if isinstance(part, str))
        if not text and result.structured_content is not None:
            text = json.dumps(result.structured_content, ensure_ascii=False)
        if result.is_error:
            raise RunError(shortened(text, MAX_OUTPUT_CHARS) or "the MCP tool failed")
        text, images = shortened(text, _MAX_RESULT_CHARS), [part for part in parts if isinstance(part, Image)]
        return [*filter(None, [text]), *images] if images else text

    read_only = bool(listed.annotations and listed.annotations.read_only_hint)
    return Tool(name, listed.description or "", listed.input_schema, execute=call, read_only=read_only)


def _image_in(block: "types.ContentBlock") -> Image | None:
    """None also for a format or a size that no model takes."""
    with suppress(ValueError):
        return Image(base64.b64decode(block.data)) if block.type == "image" else None
    return None


def _text_of(block: "types.ContentBlock") -> str:
    text = getattr(getattr(block, "resource", block), "text", None)
    return text if isinstance(text, str) else f"[{block.type}: {getattr(block, 'uri', 'not shown')}]"
