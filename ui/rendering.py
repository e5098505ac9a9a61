"""Turns views into HTML. All markup is made here, on the server, where each value is escaped."""

import json
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlencode

from markdown_it import MarkdownIt
from markupsafe import Markup

from pinfold.client import wording
from pinfold.client.report.templating import as_text, make_environment, mark_hidden

_MOST_MARKDOWN_CHARS = 30_000
_UNFOLDED_CHARS = 300
_CHARS_OF_LONG_TEXT = 5000
_LONG_TEXT = Markup(
    '<details class="thought"><summary>The start of this long text</summary><p class="prose">%s</p></details>'
    '<p class="prose">%s</p>'
)
# No HTML, image or link: nothing that an agent writes can load anything, or lead anywhere.
_markdown = MarkdownIt("zero", {"breaks": True}).enable(
    ["backticks", "blockquote", "emphasis", "escape", "fence", "heading", "list", "newline", "table"]
)


class Renderer:
    def __init__(self, root: str) -> None:
        self._root = root
        self._environment = make_environment("pinfold.ui")
        self._environment.filters.update(markdown=markdown, fold=fold, age=age, folder=folder, pretty=pretty)
        self._environment.globals.update(url=self.url, of_call=wording)

    def __call__(self, template: str, **values: object) -> Markup:
        return Markup(self._environment.get_template(template).render(values))

    def part(self, template: str, macro: str, *arguments: object) -> Markup:
        html: Markup = getattr(self._environment.get_template(template).module, macro)(*arguments)
        return html

    def url(self, path: str, **query: object) -> Markup:
        given = urlencode({name: value for name, value in query.items() if value})
        return Markup.escape(f"{self._root}{path}{'?' if given else ''}{given}")


def markdown(text: str) -> Markup:
    if len(text) > _MOST_MARKDOWN_CHARS:
        # A browser lays out no folded text, and needs most of a second for the longest.
        return _LONG_TEXT % (as_text(text[:-_CHARS_OF_LONG_TEXT]), as_text(text[-_CHARS_OF_LONG_TEXT:]))
    tokens = _markdown.parse(text)
    for token in tokens:  # A fence's language and a column's alignment would become attributes.
        token.info, token.attrs = "", {"start": token.attrs["start"]} if "start" in token.attrs else {}
    return mark_hidden(_markdown.renderer.render(tokens, _markdown.options, {}))


def fold(text: str) -> tuple[str, str]:
    """What to show of a message at first, and the rest. A job adds much to its prompt, after an empty line."""
    text = text.strip()
    if len(text) <= _UNFOLDED_CHARS:
        return text, ""
    start = text.partition("\n\n")[0][: 3 * _UNFOLDED_CHARS]
    return start, text[len(start) :].strip("\n")


def age(moment: datetime) -> str:
    minutes = int((datetime.now(UTC) - moment).total_seconds() // 60)
    if minutes < 60:
        return f"{minutes} min ago" if minutes > 0 else "just now"
    return f"{minutes // 60} h ago" if minutes < 24 * 60 else f"{moment.astimezone():%-d %b %Y}"


def folder(path: str | None) -> str:
    if path and Path(path).is_relative_to(Path.home()):
        return str("~" / Path(path).relative_to(Path.home()))
    return path or "no folder"


def pretty(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
