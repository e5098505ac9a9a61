"""Serves the console."""

import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import anyio
from aiohttp import web
from aiohttp.typedefs import Handler

from pinfold.client.jobs.job import Job
from pinfold.client.text import visible
from pinfold.contract.errors import Conflict, PinfoldError
from pinfold.contract.limits import MAX_PROMPT_CHARS
from pinfold.ui import actions, pages
from pinfold.ui.access import Access, add_headers
from pinfold.ui.context import CONSOLE, Console, JobForm
from pinfold.ui.link import Link
from pinfold.ui.rendering import Renderer

_CLOSING_SECONDS = 0.2


def listen(port: int) -> socket.socket:
    """On loopback alone. Port 0 is any free one."""
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise Conflict(f"cannot listen on port {port}: {cause}; choose another, or leave it out") from None


@asynccontextmanager
async def serve(listener: socket.socket, read_job: Callable[[JobForm], Job]) -> AsyncIterator[Access]:
    """Starts a daemon if none answers."""
    access, link = Access(listener.getsockname()[1]), Link()
    app = web.Application(middlewares=[access.check, _explain_errors], client_max_size=8 * MAX_PROMPT_CHARS)
    app[CONSOLE] = Console(link, Renderer(access.root), access.root, read_job)
    app.on_response_prepare.append(add_headers)
    for route in (*pages.routes, *actions.routes):
        assert isinstance(route, web.RouteDef)
        app.router.add_route(route.method, access.root + route.path, route.handler)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=_CLOSING_SECONDS)
    async with link.client, anyio.create_task_group() as tasks:
        tasks.start_soon(link.watch_forever)
        await link.start_daemon()
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            yield access
        finally:
            with anyio.CancelScope(shield=True):
                await runner.cleanup()
        tasks.cancel_scope.cancel()


@web.middleware
async def _explain_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    console = request.app[CONSOLE]
    try:
        return await handler(request)
    except web.HTTPNotFound:
        if request.path == console.root:
            raise web.HTTPSeeOther(f"{console.root}/") from None
        status, message = 404, "the console has no such page"
    except PinfoldError as error:
        # A cure that names a method of the protocol means nothing to someone at a browser.
        is_missing = (status := pages.status_of(error)) == 404
        message = error.problem.cause if error.problem and is_missing else str(error)
    if request.method == "POST":
        return web.json_response({"error": visible(message)}, status=status)
    return pages.html_response(console.render("error.html", status=status, message=message), status)
