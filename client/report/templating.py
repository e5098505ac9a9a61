"""The template environment of the report and the console."""

import re
from importlib.resources import files

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from pinfold.client import left_out
from pinfold.client.jobs import wording as job_wording
from pinfold.client.report import wording
from pinfold.client.text import HIDDEN, escaped, excerpt, short_line
from pinfold.client.wording import count, tokens
from pinfold.contract import VERSION

_CI_COMMAND = re.compile(r"[:#](?=[:#])")


def make_environment(*packages: str) -> Environment:
    """It finds the report's templates, and those in the `templates` folder of each package."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(name) for name in (*packages, "pinfold.client.report")]),
        autoescape=True,
        auto_reload=False,
        finalize=as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(excerpt=excerpt, short_line=short_line)
    environment.globals.update(
        say=wording, of_job=job_wording, of_left_out=left_out, count=count, tokens=tokens, version=VERSION
    )
    return environment


def stylesheet() -> str:
    return (files("pinfold.client.report") / "templates/report.css").read_text("utf-8")


def as_text(value: object) -> Markup:
    """Every value of a template passes through here. In an attribute, use the filter `e`, which adds no tag."""
    if isinstance(value, Markup):
        return value
    # As entities, `::` and `##` read the same, and command no CI runner if the page is printed.
    return mark_hidden(_CI_COMMAND.sub(lambda found: f"&#{ord(found[0])};", str(escape(value))))


def mark_hidden(html: str) -> Markup:
    """Spells out the characters that reorder text or take no room."""
    return Markup(HIDDEN.sub(lambda found: f"<mark>{escaped(found[0])}</mark>", html))
