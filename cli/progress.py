"""Shows a session's events on stderr, as plain lines."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from pinfold.cli import output
from pinfold.cli.wording import describe
from pinfold.contract.events import Event, MessageTextEvent, TurnCompletedEvent


class Progress:
    def __init__(self) -> None:
        self._held: list[tuple[str, str]] | None = None
        self._last_text = ""

    def show(self, event: Event) -> None:
        if isinstance(event, TurnCompletedEvent) and event.response != self._last_text:
            event = MessageTextEvent(block_id="", text=event.response)
        if isinstance(event, MessageTextEvent):
            self._last_text = event.text
        if described := describe(event):
            self.line(*described)

    def line(self, text: str, style: str) -> None:
        if self._held is None:
            self._print(text, style)
        else:
            self._held.append((text, style))

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Holds lines back, so that a question stays where the person sees it."""
        held = self._held = []
        try:
            yield
        finally:
            self._held = None
            for text, style in held:
                self._print(text, style)

    def close(self) -> None:
        """Leave the terminal as it was."""

    def _print(self, text: str, style: str) -> None:
        output.say(text)


def open_progress() -> Progress:
    if not os.isatty(output.STDERR) or os.environ.get("TERM") == "dumb":
        return Progress()
    from pinfold.cli.progress_live import LiveProgress

    return LiveProgress()
