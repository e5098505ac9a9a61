"""The egress proxy: lets a sandbox reach the allowed hosts, by CONNECT or plain HTTP, and nothing else."""

import os
import re
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

import anyio
from anyio.abc import ByteStream

from pinfold.contract.errors import Problem
from pinfold.gateway.egress.decisions import Decisions, Report
from pinfold.gateway.egress.hosts import Address, AllowList, Destination, as_address
from pinfold.gateway.http.dialing import PROXY_REFUSED_US, Server
from pinfold.gateway.http.host_network import BadHostSetting, Proxy, proxy_for, tls_context
from pinfold.gateway.http.http1 import CHUNKED, Head, Headers
from pinfold.gateway.http.serving import STREAM_ERRORS, Caller, CallerGone, HttpServer, Refusal
from pinfold.gateway.model.masking import Mask

_CONNECT_SECONDS = 10.0  # for each address
_MAX_ADDRESSES = 8
_MAX_LOOKUPS = 4  # at once, since lookups run on threads that all sessions share
_ABSOLUTE_URI = re.compile(rb"(?i:http)://([^/?#]*)([^#]*)")
_HOP_BY_HOP = frozenset(
    (b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade", b"expect", b"host")
)


async def _resolve(name: str) -> Sequence[str]:
    return [str(found[4][0]) for found in await anyio.getaddrinfo(name, None, type=socket.SOCK_STREAM)]


class EgressProxy:
    """Decides where one session may connect, and relays the connections that it allows.

    `resolve` maps a name to addresses; `connect` gets one of them, or the host's proxy.
    """

    def __init__(
        self,
        allow: AllowList,
        report: Report,
        *,
        resolve: Callable[[str], Awaitable[Sequence[str]]] = _resolve,
        connect: Callable[[str, int], Awaitable[ByteStream]] = anyio.connect_tcp,
        environ: Mapping[str, str] = os.environ,
    ) -> None:
        self._allow = self._lasting = allow
        self._in_setup = False
        self._setup_requests: dict[anyio.CancelScope, anyio.Event] = {}  # each event is set when its request has ended
        self._decisions = Decisions(report)
        self._resolve = resolve
        self._connect = connect
        self._environ = environ
        self._lookups = anyio.Semaphore(_MAX_LOOKUPS)
        self._tls: ssl.SSLContext | None = None
        self._server = HttpServer(self._handle, lambda refusal: (b"text/plain", f"pinfold: {refusal}\n".encode()))

    async def serve(self, stream: ByteStream) -> None:
        """Serves one connection and closes it."""
        await self._server.serve(stream)

    def flush(self) -> None:
        """Reports the repeats counted so far."""
        self._decisions.flush()

    @asynccontextmanager
    async def during_setup(self, allow: AllowList) -> AsyncIterator[None]:
        """Decides by this wider list meanwhile. Afterwards it cuts every connection that needed the list."""
        self._allow, self._in_setup = allow, True
        try:
            yield
        finally:
            self._allow, self._in_setup = self._lasting, False
            requests = dict(self._setup_requests)
            for scope in requests:
                scope.cancel()
        for ended in requests.values():
            await ended.wait()

    async def _handle(self, caller: Caller, request: Head) -> None:
        if request.method == b"CONNECT":
            await self._tunnel(caller, _destination(request.target, None))
        elif request.method == b"TRACE":  # the host's proxy would echo our credentials
            raise Refusal(405, "TRACE is not forwarded")
        elif uri := _ABSOLUTE_URI.fullmatch(request.target):
            await self._forward(caller, request, _destination(uri[1], 80), b"/" + uri[2].removeprefix(b"/"))
        else:
            raise Refusal(400, "this is a proxy: send CONNECT HOST:PORT, or a request for a whole http:// address")

    async def _tunnel(self, caller: Caller, destination: Destination) -> None:
        async for _ in caller.body():
            raise Refusal(400, "CONNECT takes no body")
        async with self._open(destination, "https") as (server, proxy):
            from_server = await server.open_tunnel(proxy, str(destination)) if proxy else b""
            from_caller = await caller.accept_tunnel()
            async with anyio.create_task_group() as group:

                async def upload() -> None:
                    with suppress(*STREAM_ERRORS, NotImplementedError):  # TLS has no half-close
                        await _copy(from_caller, caller.stream, server.stream)
                        await server.stream.send_eof()
                        return
                    group.cancel_scope.cancel()

                group.start_soon(upload)
                with suppress(*STREAM_ERRORS):
                    await _copy(from_server, server.stream, caller.stream)
                group.cancel_scope.cancel()

    async def _forward(self, caller: Caller, request: Head, destination: Destination, path: bytes) -> None:
        # The address that was checked also picks the site, whatever Host the caller sent.
        authority = str(destination).removesuffix(":80").encode()
        headers = [(b"Host", authority), *_end_to_end(request), (b"Connection", b"close")]
        if b"transfer-encoding" in request.fields:
            headers.append(CHUNKED)
        async with self._open(destination, "http") as (server, proxy):
            if proxy:
                path, headers = b"http://" + authority + path, headers + proxy.headers
            await caller.ask_for_body()
            await server.start_request(request.method, path, headers)
            upload = partial(_upload, caller, server)
            await caller.while_connected(partial(_relay_response, server, caller, proxy), upload)

    @asynccontextmanager
    async def _open(self, destination: Destination, scheme: str) -> AsyncIterator[tuple[Server, Proxy | None]]:
        """Decides, and connects to the destination or to the host's proxy for it."""
        if not self._allow.allows(destination):
            raise self._block(destination, f"{destination} is not an allowed host", destination)
        server, scope, ended = None, anyio.CancelScope(), anyio.Event()
        if not self._lasting.allows(destination):
            self._setup_requests[scope] = ended
        try:
            with scope:
                proxy = proxy_for(self._environ, scheme, destination.host, destination.port)
                addresses = await self._permitted_addresses(destination, proxy)
                if not all(self._lasting.allows_resolved(address, destination.port) for address in addresses):
                    self._setup_requests[scope] = ended
                self._decisions.record(destination, None)
                if proxy:
                    server = await self._connect_first([proxy.host], proxy.port)
                    if proxy.tls:
                        self._tls = self._tls or await anyio.to_thread.run_sync(tls_context, self._environ)
                        await server.start_tls(proxy.host, self._tls)
                else:
                    server = await self._connect_first([str(address) for address in addresses], destination.port)
                yield server, proxy
            if scope.cancel_called:
                raise CallerGone
        except (*STREAM_ERRORS, BadHostSetting, UnicodeError) as error:
            raise Refusal(502, f"cannot reach {destination}: {str(error) or type(error).__name__}") from None
        finally:
            if server:
                await server.aclose()
            self._setup_requests.pop(scope, None)
            ended.set()

    async def _permitted_addresses(self, destination: Destination, proxy: Proxy | None) -> list[Address]:
        if listed := as_address(destination.host):
            return [listed]
        try:
            async with self._lookups:
                found = [address for each in await self._resolve(destination.host) if (address := as_address(each))]
        except OSError:
            if proxy:  # on many such networks only the proxy can resolve outside names
                return []
            raise
        permitted = [address for address in found if self._allow.allows_resolved(address, destination.port)]
        refused = [address for address in found if address not in permitted]
        if refused and (proxy or not permitted):  # a proxy picks among the addresses by itself
            reason = f"{destination} leads to {refused[0]}, which is not a public address"
            raise self._block(destination, reason, Destination(str(refused[0]), destination.port))
        return permitted

    async def _connect_first(self, hosts: Sequence[str], port: int) -> Server:
        failure = OSError("the name has no address")
        for host in hosts[:_MAX_ADDRESSES]:
            try:
                with anyio.fail_after(_CONNECT_SECONDS):
                    return Server(await self._connect(host, port))
            except OSError as error:
                failure = error
        raise failure

    def _block(self, destination: Destination, reason: str, missing: Destination) -> Refusal:
        problem = Problem(
            reason, "sandbox.setupAllowHosts" if self._in_setup else "sandbox.allowHosts", (missing.entry,)
        )
        self._decisions.record(destination, problem)
        return Refusal(403, str(problem))


def _destination(authority: bytes, default_port: int | None) -> Destination:
    try:
        return Destination.parse(authority.decode(), default_port)
    except ValueError:
        raise Refusal(400, "the destination must be a host name or an address, and a port") from None


def _end_to_end(message: Head) -> Headers:
    named = {name.strip() for name in message.fields.get(b"connection", b"").lower().split(b",")}
    dropped = _HOP_BY_HOP | (named - {b"content-length"})
    if b"transfer-encoding" in message.fields:
        dropped |= {b"content-length"}
    return [
        (name, value)
        for name, value in message.headers
        if name.lower() not in dropped and not name.lower().startswith(b"proxy-")
    ]


async def _upload(caller: Caller, server: Server) -> None:
    with suppress(*STREAM_ERRORS):  # a server may answer, and close, before it has read everything
        await server.send_body(caller.body())


async def _relay_response(server: Server, caller: Caller, proxy: Proxy | None) -> None:
    response = await server.response()
    status, headers = response.status, _end_to_end(response)
    if proxy and status == 407:
        raise Refusal(502, PROXY_REFUSED_US)
    if proxy and proxy.token:
        mask = Mask(proxy.token)
        headers = [(name, mask(value)) for name, value in headers]
        if status >= 400:  # a proxy's error page may quote the request, credentials and all, in any encoding
            headers = [(name, value) for name, value in headers if not name.lower().startswith(b"content-")]
            await caller.reply(status, headers, b"pinfold: status %d, by way of the host's proxy\n" % status)
            return
    await caller.start_reply(status, headers)
    async for data in server.body():
        await caller.send(data)
    await caller.end_reply()


async def _copy(first: bytes, source: ByteStream, sink: ByteStream) -> None:
    if first:
        await sink.send(first)
    async for data in source:
        await sink.send(data)
