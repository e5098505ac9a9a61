"""The async client: a pool of connections, and what happens when one is lost."""

from collections.abc import AsyncGenerator
from contextlib import closing, suppress

import anyio

from pinfold.client import own_config
from pinfold.client.connection import Connection, ConnectionLost, NobodyListens, encode_request
from pinfold.client.launch import start_shared_daemon, stop_through
from pinfold.client.paths import AnyPath, host_path
from pinfold.client.surface import Surface
from pinfold.contract import methods
from pinfold.contract.daemon import DaemonConfig, StopDaemonParams
from pinfold.contract.errors import Conflict, DaemonUnavailable, SessionEnded, SessionNotFound
from pinfold.contract.events import SessionEvent, parse_event
from pinfold.contract.locations import socket_path
from pinfold.contract.methods import Method, NoParams, P, R
from pinfold.contract.sessions import CreateParams, Session, SetModelApiParams, SubscribeParams
from pinfold.contract.settings import ModelApi

_IDLE_CONNECTIONS = 8
_RECONNECT_PATIENCE = 90
_REPLACEMENTS = 5


class Client(Surface):
    """Talks to a Pinfold daemon. It has no background task, so `async with` is optional.

    With `start_daemon`, a daemon is started when none answers; that one exits when idle. With no `socket`, no
    session is created under another configuration than the one that this process would read.
    """

    def __init__(self, socket: AnyPath | None = None, *, start_daemon: bool = False) -> None:
        self._socket = socket_path() if socket is None else host_path("socket", socket)
        self._start_daemon = start_daemon
        self._is_chosen = socket is not None  # whoever names a socket means that daemon, with its configuration
        self._agreeing = anyio.Lock()
        self._agreed_daemon: int | None = None  # the pid of the last one whose configuration was found to fit
        self._starting = anyio.Lock()
        self._idle: list[Connection] = []
        self._closed = False
        self._model_apis: dict[str, ModelApi] = {}  # by session; the daemon stores no key
        self._daemon_with_keys: int | None = None  # the pid of the daemon that has those keys; None when in doubt

    async def aclose(self) -> None:
        """Close idle connections, and stop reconnecting. Sessions go on."""
        self._closed = True
        self._model_apis.clear()
        while self._idle:
            self._idle.pop().close()

    async def config(self, *, own: bool = False) -> DaemonConfig:
        """The daemon's settings in force, without secrets.

        With `own`, those under which this client's sessions would run. That raises where creating one would.
        """
        if not own or self._is_chosen:
            return await super().config()
        outage, replaced = _Outage(), 0
        async with self._agreeing:
            while replaced < _REPLACEMENTS:
                try:
                    if theirs := await self._agree_or_stop():
                        return theirs
                    replaced += 1
                except (ConnectionLost, NobodyListens) as error:
                    await outage.wait(error)
        raise DaemonUnavailable(f"commands with other configurations keep replacing the daemon on {self._socket}")

    async def _agree_or_stop(self) -> DaemonConfig | None:
        """None once a daemon with another configuration has gone, so that the next connection starts ours."""
        connection = self._take_idle() or await self._connect()
        with closing(connection):
            theirs = await connection.call(methods.DAEMON_CONFIG, encode_request(methods.DAEMON_CONFIG, NoParams()))
            if own_config.may_serve(theirs):
                own_config.refuse_stale(theirs)
                self._agreed_daemon = connection.daemon_pid
                return theirs
            if not (theirs.on_demand and self._start_daemon):
                raise own_config.mismatch(theirs, is_busy=False)
            while self._idle:  # the daemon counts an open connection as a reason to stay
                self._idle.pop().close()
            try:
                await stop_through(connection, StopDaemonParams(if_idle=True))
            except Conflict:
                raise own_config.mismatch(theirs, is_busy=True) from None
        return None

    async def _call(self, method: Method[P, R], params: P) -> R:
        request = encode_request(method, params)
        outage = _Outage()
        while True:
            try:
                result = await self._call_once(method, request)
            except (ConnectionLost, NobodyListens) as error:
                self._daemon_with_keys = None
                if not method.is_repeatable(params) or self._closed:
                    raise
                await outage.wait(error)
            else:
                if isinstance(result, Session):
                    await self._track_key(result, params, was_repeated=outage.began)
                return result

    async def _call_once(self, method: Method[P, R], request: bytes) -> R:
        connection = self._take_idle() or await self._connect()
        while method.starts_session and not self._is_chosen and connection.daemon_pid != self._agreed_daemon:
            connection.close()
            await self.config(own=True)
            connection = await self._connect()
        try:
            return await connection.call(method, request)
        finally:
            if connection.closed or self._closed or len(self._idle) >= _IDLE_CONNECTIONS:
                connection.close()
            else:
                self._idle.append(connection)

    async def _subscribe(self, params: SubscribeParams) -> AsyncGenerator[SessionEvent, None]:
        # No cancel scope spans a yield, and closing awaits nothing: the consumer may leave at any time.
        outage = _Outage()
        while True:
            try:
                with closing(await self._connect()) as connection:
                    await connection.call(methods.EVENTS_SUBSCRIBE, encode_request(methods.EVENTS_SUBSCRIBE, params))
                    outage = _Outage()
                    while (message := await connection.receive()).get("method") != "events.end":
                        if message.get("method") == "events.event":
                            event = parse_event(message["params"]["event"])
                            if params.session_id is not None:
                                params.after = event.seq
                            elif params.job_id is not None:
                                params.after = message["params"]["cursor"]
                            yield event
                self._model_apis.pop(params.session_id or "", None)
                return
            except (ConnectionLost, NobodyListens) as error:
                self._daemon_with_keys = None
                if self._closed:
                    raise
                await outage.wait(error)

    def _take_idle(self) -> Connection | None:
        while self._idle:
            connection = self._idle.pop()
            if not connection.is_stale():
                return connection
            connection.close()
            self._daemon_with_keys = None
        return None

    async def _connect(self) -> Connection:
        connection = await self._open()
        if connection.daemon_pid != self._daemon_with_keys:
            try:
                for session_id in list(self._model_apis):
                    await self._offer_key(connection, session_id)
            except BaseException:
                connection.close()
                raise
            self._daemon_with_keys = connection.daemon_pid
        return connection

    async def _open(self) -> Connection:
        try:
            return await Connection.open(self._socket)
        except NobodyListens:
            if not self._start_daemon:
                raise
        async with self._starting:
            with suppress(NobodyListens):
                return await Connection.open(self._socket)
            return await start_shared_daemon(self._socket)

    async def _track_key(self, session: Session, params: object, *, was_repeated: bool) -> None:
        if session.state == "ended":
            self._model_apis.pop(session.session_id, None)
        elif isinstance(params, CreateParams) and params.model_api and params.model_api.secret:
            self._model_apis[session.session_id] = params.model_api
            if was_repeated:  # the daemon that got the key with the first try is gone
                self._daemon_with_keys = None
                with suppress(ConnectionLost, NobodyListens):
                    (await self._connect()).close()

    async def _offer_key(self, connection: Connection, session_id: str) -> None:
        if model_api := self._model_apis.get(session_id):
            method = methods.SESSIONS_SET_MODEL_API
            request = encode_request(method, SetModelApiParams(session_id=session_id, model_api=model_api))
            try:
                await connection.call(method, request)
            except (SessionEnded, SessionNotFound):
                self._model_apis.pop(session_id, None)


class _Outage:
    """Paces the tries after a lost connection. A daemon that was never there is not waited for."""

    def __init__(self) -> None:
        self.began = False
        self._give_up = 0.0
        self._pause = 0.02

    async def wait(self, error: DaemonUnavailable) -> None:
        if not self.began and isinstance(error, ConnectionLost):
            self.began = True
            self._give_up = anyio.current_time() + _RECONNECT_PATIENCE
        if not self.began or anyio.current_time() > self._give_up:
            raise error
        await anyio.sleep(self._pause)
        self._pause = min(self._pause * 2, 0.5)
