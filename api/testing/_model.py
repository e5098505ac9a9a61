"""A model server on loopback that answers from a script."""

import contextlib
import json
import socket
import threading
from collections.abc import Iterable
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import urlsplit

from pinfold.contract.dicts import ModelApiDict
from pinfold.providers.registry import VENDOR_OF_KIND
from pinfold.testing import _model_anthropic as anthropic
from pinfold.testing import _model_chat as chat
from pinfold.testing import _model_gemini as gemini
from pinfold.testing import _model_openai as openai
from pinfold.testing._model_reply import Json, Reply
from pinfold.testing._model_tools import in_agents_terms

_BASE_PATHS = {"anthropic": "", "openai": "/v1", "gemini": ""}
_APIS = {  # by the end of the path
    "/messages": anthropic,
    "/messages/count_tokens": anthropic,
    "/responses": openai,
    "/chat/completions": chat,
    ":generateContent": gemini,
    ":streamGenerateContent": gemini,
}
_HOLD_POLL_SECONDS = 0.05  # a thread cannot wait on two events at once


@dataclass(frozen=True)
class Request:
    path: str
    headers: dict[str, str]  # names in lower case
    body: Json


class ScriptedModel:
    """Speaks the APIs of Anthropic, OpenAI and Gemini, so that one script drives the real agents and the models.

    Each model call takes the first unused reply that fits it; when none does, the answer is "ok".
    With `api_key`, any other key gets a 401. It serves inside a `with` block, on `port` or else on a free one.
    """

    def __init__(self, replies: Iterable[Reply | str] = (), *, api_key: str | None = None, port: int = 0) -> None:
        self.requests: list[Request] = []
        """Every request so far, each with `path`, `headers` (names in lower case) and the parsed `body`."""
        self._api_key, self._port = api_key, port
        self._replies: list[Reply] = []
        self._lock = threading.Lock()
        self._server: _Server | None = None
        self.add(*replies)

    def __enter__(self) -> Self:
        self._server = _Server(self)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._server:
            self._server.stop()

    def add(self, *replies: Reply | str) -> None:
        """Append to the script. A string is a reply with that text."""
        with self._lock:
            self._replies += [Reply(reply) if isinstance(reply, str) else reply for reply in replies]

    def base_url(self, kind: str) -> str:
        """The base URL for a built-in agent, such as `codex`, or a vendor's SDK (`anthropic`, `openai`, `gemini`)."""
        if (path := _BASE_PATHS.get(VENDOR_OF_KIND.get(kind, kind))) is None:
            known = ", ".join([*VENDOR_OF_KIND, *_BASE_PATHS])
            raise ValueError(f"no model API for the kind {kind!r}: use one of {known}")
        if self._server is None:
            raise RuntimeError("the scripted model is not serving: enter it with `with` first")
        return f"http://127.0.0.1:{self._server.server_port}{path}"

    def model_api(self, kind: str) -> ModelApiDict:
        """The `model_api` of a session that this model answers."""
        return {"base_url": self.base_url(kind), "api_key": self._api_key or "scripted-key"}

    def _accepts(self, request: Request) -> bool:
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        keys = (request.headers.get(name, "") for name in ("x-api-key", "x-goog-api-key"))
        return self._api_key in (None, bearer, *keys)

    def _take(self, request: Request) -> Reply:
        body = json.dumps(request.body)
        with self._lock:
            for index, reply in enumerate(self._replies):
                if reply.times != 0 and json.dumps(reply.when)[1:-1] in body:
                    if reply.times is not None:
                        self._replies[index] = replace(reply, times=reply.times - 1)
                    return in_agents_terms(reply, request.body)
        return Reply("ok")


def _server_sent(event: Json | str) -> str:
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


class _Server(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, model: ScriptedModel) -> None:
        super().__init__(("127.0.0.1", model._port), _Handler)
        self.model = model
        self.stopped = False
        self._connections: set[socket.socket] = set()
        self._acceptor = threading.Thread(target=self._accept, name="scripted-model", daemon=True)
        self._acceptor.start()

    def _accept(self) -> None:
        while not self.stopped:
            self.handle_request()

    def process_request(self, request: Any, client_address: Any) -> None:
        self._connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        self._connections.discard(request)
        super().close_request(request)

    def stop(self) -> None:
        self.stopped = True
        self.socket.shutdown(socket.SHUT_RDWR)  # wakes the acceptor
        self._acceptor.join()
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: Any) -> None:
        """Stay out of the test's output."""

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # an interrupted agent hangs up
            super().handle()

    def do_POST(self) -> None:
        model, request = self.server.model, self._read_request()
        model.requests.append(request)
        route = urlsplit(self.path).path if self.command == "POST" else ""
        api = next((api for ending, api in _APIS.items() if route.endswith(ending)), anthropic)
        body = request.body
        if api is gemini:  # it has these two in the path
            name, _, method = route.rpartition("/")[2].rpartition(":")
            body = body | {"model": name, "stream": method.startswith("stream")}
        if not model._accepts(request):
            self._send_json(Reply(status=401), api.error(401, "invalid API key"))
        elif not route.endswith(tuple(_APIS)):
            self._send_json(Reply(status=404), api.error(404, f"no such route: {self.command} {self.path}"))
        elif not request.body:
            self._send_json(Reply(status=400), api.error(400, "the body must be a JSON object with the request"))
        elif route.endswith("/count_tokens"):
            self._send_json(Reply(), {"input_tokens": Reply.input_tokens})
        elif (reply := model._take(request)).status != 200:
            self._send_json(reply, api.error(reply.status, reply.message))
        elif body.get("stream"):
            events = list(api.stream(api.answer(reply, body)))
            self._send_events(reply, events, next((n for n, event in enumerate(events) if api.is_text_delta(event)), 0))
        else:
            self._send_json(reply, api.answer(reply, body))

    do_GET = do_POST

    def _read_request(self) -> Request:
        if self.headers.get("transfer-encoding") == "chunked":
            data = b""
            while size := int(self.rfile.readline() or b"0", 16):
                data += self.rfile.read(size + 2)[:size]
            self.rfile.readline()
        else:
            data = self.rfile.read(int(self.headers.get("content-length", 0)))
        try:
            body = json.loads(data)
        except ValueError:
            body = None
        headers = {name.lower(): value for name, value in self.headers.items()}
        return Request(self.path, headers, body if isinstance(body, dict) else {})

    def _send_json(self, reply: Reply, body: Json) -> None:
        if self._pause(reply):
            data = json.dumps(body).encode()
            self._send_head(reply, {"content-type": "application/json", "content-length": str(len(data))})
            self.wfile.write(data)

    def _send_events(self, reply: Reply, events: list[Json | str], pause_after: int) -> None:
        self._send_head(reply, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for number, event in enumerate(events):
            data = _server_sent(event).encode()
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
            if number == pause_after and not self._pause(reply):
                return
        self.wfile.write(b"0\r\n\r\n")

    def _send_head(self, reply: Reply, headers: dict[str, str]) -> None:
        self.send_response(reply.status)
        for name, value in {**headers, **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def _pause(self, reply: Reply) -> bool:
        """Wait out the reply's hold, and say whether the reply goes on."""
        while reply.hold and not self.server.stopped and not reply.hold.wait(_HOLD_POLL_SECONDS):
            pass
        if reply.cut or self.server.stopped:
            self.close_connection = True
            return False
        return True
