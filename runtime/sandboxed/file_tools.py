"""The file tools, written once for a folder on the host and for a sandbox's workspace."""

import codecs
from collections.abc import Sequence
from typing import Any, Protocol

import anyio

from pinfold.common.text import shortened
from pinfold.runtime.tools import Tool

MAX_OUTPUT_CHARS = 30_000
_MAX_EDIT_BYTES = 4 * 1024 * 1024


class Files(Protocol):
    async def read(self, path: str, offset: int, length: int) -> bytes: ...

    async def write(self, path: str, data: bytes) -> None: ...

    async def names(self, path: str) -> Sequence[str]:
        """Sorted. A folder's ends in a slash."""


def file_tools(files: Files) -> list[Tool]:
    changing = anyio.Lock()  # runs may overlap, and two edits of one file must both last

    async def read_file(path: str, offset: int = 0) -> str:
        data = await files.read(path, offset, MAX_OUTPUT_CHARS + 1)
        if b"\0" in data:
            raise ValueError(f"{path!r} is not UTF-8 text")
        more = len(data) > MAX_OUTPUT_CHARS
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        text = decoder.decode(data[:MAX_OUTPUT_CHARS], final=not more)
        text = text if offset else text.removeprefix("\ufeff")
        next_offset = offset + MAX_OUTPUT_CHARS - len(decoder.getstate()[0])
        return f"{text}\n[there is more: read on with offset {next_offset}]" if more else text

    async def write_file(path: str, content: str) -> str:
        async with changing:
            await files.write(path, data := content.encode())
        return f"wrote {len(data)} bytes to {path}"

    async def edit_file(path: str, old: str, new: str) -> str:
        async with changing:
            data = await files.read(path, 0, _MAX_EDIT_BYTES + 1)
            if len(data) > _MAX_EDIT_BYTES:
                raise ValueError(f"{path!r} is over {_MAX_EDIT_BYTES} bytes, which is too large to edit")
            if data.count(b"\r\n") == data.count(b"\n") > 0:
                old, new = (text.replace("\r\n", "\n").replace("\n", "\r\n") for text in (old, new))
            if (count := data.count(old.encode())) != 1:
                raise ValueError(f"'old' occurs {count} times in {path!r}; give text that occurs exactly once")
            if data.find(old.encode()) != data.rfind(old.encode()):
                raise ValueError(f"'old' occurs twice in {path!r}, overlapping; give text that occurs exactly once")
            await files.write(path, data.replace(old.encode(), new.encode()))
        return f"edited {path}"

    async def list_directory(path: str = ".") -> str:
        return shortened("\n".join(await files.names(path)), MAX_OUTPUT_CHARS) or "[empty]"

    path, text = {"type": "string", "description": "Relative to the working folder."}, {"type": "string"}
    offset = {"type": "integer", "minimum": 0, "description": "In bytes."}
    return [
        Tool(
            "read_file",
            "Read a text file. A long one comes in parts.",
            parameters({"path": path}, {"offset": offset}),
            execute=read_file,
            kind="read",
        ),
        Tool(
            "write_file",
            "Create or replace a file, and make its folders.",
            parameters({"path": path, "content": text}),
            execute=write_file,
            kind="edit",
        ),
        Tool(
            "edit_file",
            "Replace the text `old`, which must occur exactly once in the file, with `new`.",
            parameters({"path": path, "old": text | {"minLength": 1}, "new": text}),
            execute=edit_file,
            kind="edit",
        ),
        Tool("list_directory", "List a folder.", parameters({}, {"path": path}), execute=list_directory, kind="search"),
    ]


def parameters(required: dict[str, Any], optional: dict[str, Any] | None = None) -> dict[str, Any]:
    properties = required | (optional or {})
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}
