"""What all of the console's handlers share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from aiohttp import web

from pinfold.client.jobs.job import Job
from pinfold.ui.link import Link
from pinfold.ui.rendering import Renderer


@dataclass(frozen=True)
class JobForm:
    """The form for a new job. An empty field is left to the folder's `pinfold.toml`."""

    prompt: str
    folder: str
    agents: list[str] = field(default_factory=list)
    check: str = ""
    protect: list[str] = field(default_factory=list)
    allow_hosts: list[str] = field(default_factory=list)
    attempts: str = ""
    budget: str = ""
    model: str = ""
    ask: bool = False


@dataclass(frozen=True)
class Console:
    link: Link
    render: Renderer
    root: str
    """The secret start of every path."""
    read_job: Callable[[JobForm], Job]
    """It may block."""


CONSOLE = web.AppKey("console", Console)
