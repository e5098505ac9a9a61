"""The console's addresses."""

from collections.abc import Awaitable, Callable
from functools import cache, partial
from importlib.resources import files

from aiohttp import web
from aiohttp.typedefs import Handler

from pinfold.client.jobs.choosing import choose_patch
from pinfold.client.jobs.result import job_of
from pinfold.client.report.templating import stylesheet
from pinfold.contract.errors import DaemonUnavailable, InvalidParams, NotFound, SessionNotFound
from pinfold.ui import work
from pinfold.ui.context import CONSOLE, Console
from pinfold.ui.conversation import Place
from pinfold.ui.live import keep_live
from pinfold.ui.overview import NewJob, Overview
from pinfold.ui.view import View
from pinfold.ui.work_view import TABS, WorkView

routes = web.RouteTableDef()
_WORK = "/{kind:jobs|sessions}/{id:[0-9a-f]+}"
_CONTENT_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def _shows(open_view: Callable[[Console, web.Request], Awaitable[View]]) -> Handler:
    """The address gives the page, or to a WebSocket its changes."""

    async def handle(request: web.Request) -> web.StreamResponse:
        console = request.app[CONSOLE]
        if "Upgrade" in request.headers:
            return await keep_live(request, console, partial(open_view, console, request))
        if not console.link.is_up:
            raise DaemonUnavailable("no daemon is running")
        return html_response(await (await open_view(console, request)).page())

    return handle


def html_response(html: str, status: int = 200) -> web.Response:
    return web.Response(body=html.encode(errors="replace"), status=status, content_type="text/html", charset="utf-8")


@routes.get("/")
@_shows
async def overview(console: Console, request: web.Request) -> View:
    return Overview(console, request.query)


@routes.get("/new")
@_shows
async def new_job(console: Console, request: web.Request) -> View:
    return NewJob(console, request.query.get("like"))


async def _work_view(console: Console, request: web.Request) -> WorkView:
    """The address of a job's session shows that attempt of the job."""
    client, found = console.link.client, request.match_info
    read, attempt = partial(work.read_job, client, found["id"]), request.query.get("attempt")
    if found["kind"] == "sessions":
        if job := await job_of(client, await client.get_session(found["id"])):
            read = partial(work.read_job, client, job.job_id)
            attempt = next(str(n) for n, each in enumerate(job.attempts, 1) if found["id"] in each.session_ids)
        else:
            read = partial(work.read_session, client, found["id"])
    return WorkView(console, read, await read(), found.get("tab"), attempt)


routes.get(_WORK)(_shows(_work_view))
routes.get(f"{_WORK}/{{tab:{'|'.join(TABS)}}}")(_shows(_work_view))


@routes.get(f"{_WORK}/earlier")
async def earlier(request: web.Request) -> web.Response:
    console = request.app[CONSOLE]
    try:
        before = Place.parse(request.query.get("before", ""))
    except ValueError:
        raise InvalidParams("'before' is not a place in a conversation") from None
    history = await (await _work_view(console, request)).earlier(before)
    html = console.render.part("conversation.html", "entries", history.entries)
    return web.json_response({"html": html, "earlier": history.earlier and str(history.earlier)})


@routes.get("/sessions/{id:[0-9a-f]+}/patch")
async def patch(request: web.Request) -> web.Response:
    client = request.app[CONSOLE].link.client
    session = await client.get_session(request.match_info["id"])
    chosen = await choose_patch(client, session, await job_of(client, session))
    headers = {"Content-Disposition": f'attachment; filename="{session.session_id}.patch"'}
    return web.Response(body=chosen.diff.patch, content_type="application/octet-stream", headers=headers)


@routes.get("/static/{name}")
async def static(request: web.Request) -> web.Response:
    if (name := request.match_info["name"]) not in _assets():
        raise web.HTTPNotFound
    headers = {"Cache-Control": "private, max-age=86400"}  # The path has the secret, which is new at each start.
    return web.Response(text=_assets()[name], content_type=_CONTENT_TYPES[name.rpartition(".")[2]], headers=headers)


@cache
def _assets() -> dict[str, str]:
    own = {each.name: each.read_text("utf-8") for each in (files("pinfold.ui") / "static").iterdir()}
    return own | {"report.css": stylesheet()}


def status_of(error: Exception) -> int:
    statuses = {NotFound: 404, SessionNotFound: 404, InvalidParams: 400, DaemonUnavailable: 503}
    return next((status for kind, status in statuses.items() if isinstance(error, kind)), 409)
