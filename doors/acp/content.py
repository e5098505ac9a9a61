"""ACP's content: a prompt's blocks as text for the agent, and text and edits as blocks for the editor."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from acp import schema

from pinfold.client.apply.parse import LINK, PLAIN
from pinfold.client.apply.plan import File
from pinfold.client.jobs.offer import Edit
from pinfold.client.text import one_line, visible
from pinfold.contract.errors import InvalidParams

Content = (
    schema.ContentToolCallContent
    | schema.FileEditToolCallContent
    | schema.TerminalToolCallContent
    | schema.ToolCallContentSession
)

_DIFF_FILES = 200
_DIFF_BYTES = 4 * 2**20  # of both sides of all files; an editor lays all of it out at once


def prompt_text(blocks: Sequence[object], folder: Path) -> str:
    """An attachment is named where the user put it, and its text follows the prompt."""
    words, attachments = [], []
    for block in blocks:
        match block:
            case schema.TextContentBlock():
                words.append(block.text)
            case schema.ResourceContentBlock():
                words.append(f"`{_name_of(block.uri, folder)}`")
            case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents() as resource):
                words.append(name := f"`{_name_of(resource.uri, folder)}`")
                attachments.append(f"{name}, as the user's editor shows it:\n{fenced(resource.text)}")
            case _:
                raise InvalidParams("a prompt takes only text; save the image or file in the project, and name it")
    return "\n\n".join([" ".join(words), *attachments])


def _name_of(uri: str, folder: Path) -> str:
    """Relative where possible, since a remote sandbox has the folder at another path."""
    parts = urlsplit(uri)
    if parts.scheme != "file" or not (path := Path(unquote(parts.path))).is_relative_to(folder):
        return uri
    return f"{path.relative_to(folder)}{'#' if parts.fragment else ''}{parts.fragment}"


def fenced(text: str) -> str:
    """Markdown that shows the text as it is."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"


def text_block(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(type="text", text=text)


def verbatim(text: str) -> Content:
    return schema.ContentToolCallContent(type="content", content=text_block(fenced(visible(text))))


def diffs(edits: Sequence[Edit], folder: Path) -> tuple[list[Content], list[str]]:
    """The edits that an editor can show, and a line for each thing about them that it cannot."""
    shown: list[Content] = []
    remarks, room = [], _DIFF_BYTES
    for edit in edits:
        name, size = os.fsdecode(edit.path), sum(len(side.content) for side in (edit.before, edit.after) if side)
        facts = _facts_of(edit)
        if size > room or len(shown) == _DIFF_FILES:
            facts.append("not shown: too much to show")
        elif not (_is_text(edit.path) and all(_is_text(side.content) for side in (edit.before, edit.after) if side)):
            facts.append("not shown: not UTF-8 text")
        else:
            room -= size
            old, new = _text_of(edit.before), _text_of(edit.after) or ""
            shown.append(
                schema.FileEditToolCallContent(type="diff", path=str(folder / name), old_text=old, new_text=new)
            )
        if facts:
            remarks.append(f"{one_line(name)}: {'; '.join(facts)}")
    return shown, remarks


def _facts_of(edit: Edit) -> list[str]:
    if edit.after is None:
        return ["deleted"]
    if edit.after.mode == LINK:
        return ["a symlink"]
    if edit.after.mode != (edit.before.mode if edit.before else PLAIN):
        return ["becomes a plain file" if edit.after.mode == PLAIN else "becomes executable"]
    return []


def _is_text(data: bytes) -> bool:
    return 0 not in data and data.decode(errors="replace").encode() == data


def _text_of(file: File | None) -> str | None:
    return file.content.decode() if file else None
