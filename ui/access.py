"""Who may use the console.

Every address starts with a secret. A cookie would not do: the browser sends it to every port of the host, and so to a
server in a sandbox whose port is forwarded.
"""

import secrets

from aiohttp import web
from aiohttp.typedefs import Handler

_HOSTS = ("127.0.0.1", "localhost")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_NO_SECRET = "This address lacks the console's secret. Open the one that `pinfold ui` printed; it is new at each start."


class Access:
    """The secret of one run of the console, and the checks on each request."""

    def __init__(self, port: int) -> None:
        self.root = f"/{secrets.token_urlsafe(24)}"
        self._origin = f"http://{_HOSTS[0]}:{port}"
        self._hosts = {f"{host}:{port}".removesuffix(":80") for host in _HOSTS}
        self._ticket: str | None = None

    @property
    def address(self) -> str:
        return f"{self._origin}{self.root}/"

    def single_use_address(self) -> str:
        """For the browser's command line, which other users of the machine can read."""
        self._ticket = f"/{secrets.token_urlsafe(24)}"
        return self._origin + self._ticket

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        host, origin = request.headers.get("Host"), request.headers.get("Origin")
        if host not in self._hosts:
            raise web.HTTPForbidden(text=f"The console answers only as {' or '.join(sorted(self._hosts))}.")
        only_reads = request.method in ("GET", "HEAD") and "Upgrade" not in request.headers
        if origin != f"http://{host}" and not (origin is None and only_reads):
            raise web.HTTPForbidden(text="The console answers only its own pages.")
        if self._ticket and _starts_with(request.raw_path, self._ticket):
            self._ticket = None
            raise web.HTTPSeeOther(f"{self.root}/")
        if not _starts_with(request.raw_path, self.root):
            raise web.HTTPForbidden(text=_NO_SECRET)
        return await handler(request)


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")


def _starts_with(path: str, secret: str) -> bool:
    return secrets.compare_digest(path[: len(secret)].encode(errors="replace"), secret.encode())
