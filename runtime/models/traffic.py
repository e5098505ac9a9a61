"""What one attempt has sent and received, so that it can be charged for if its reply never says."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import httpx2


class Traffic:
    """The bytes of one attempt. A request counts once it has left, unless the server refuses it, as vendors bill so."""

    def __init__(self) -> None:
        self.sent = 0
        self.received = 0
        self.has_begun = False
        """The stream has shown the model at work."""
        self.headers: Mapping[str, str] = {}
        """The response's headers."""

    def note_begun(self) -> None:
        self.has_begun = True

    @property
    def hooks(self) -> dict[str, list[Callable[..., Any]]]:
        return {"request": [self._on_request], "response": [self._on_response]}

    async def _on_request(self, request: "httpx2.Request") -> None:
        async def trace(phase: str, _: object) -> None:
            if phase.endswith(".send_request_body.started"):
                self.sent = int(request.headers.get("content-length", 0))

        request.extensions["trace"] = trace

    async def _on_response(self, response: "httpx2.Response") -> None:
        self.headers = response.headers
        if not response.is_success:
            self.sent = 0
