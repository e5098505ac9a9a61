"""Shows a job's events on stderr, as plain lines."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from pinfold.cli.render import output
from pinfold.cli.render.wording import attempt_name, describe
from pinfold.contract.events import Event, MessageTextEvent, SessionStartedEvent, TurnCompletedEvent


class Progress:
    """Prints a job's events. It holds each attempt's label, and the lines that wait while a question is open."""

    def __init__(self, *, labelled: bool = False) -> None:
        self._labelled = labelled
        self._labels: dict[str | None, str] = {}
        self._held: list[tuple[str, str]] | None = None
        self._last_texts: dict[str | None, str] = {}

    def show(self, event: Event) -> None:
        session_id = event.session_id
        if isinstance(event, SessionStartedEvent) and self._labelled:
            self._labels[session_id] = f"[{attempt_name(event.kind, session_id)}] "
        label = self.label(event)
        if isinstance(event, TurnCompletedEvent) and event.response != self._last_texts.get(session_id, ""):
            event = MessageTextEvent(block_id="", text=event.response)
        if isinstance(event, MessageTextEvent):
            self._last_texts[session_id] = event.text
        if described := describe(event):
            text, style = described
            self.line(label + text.replace("\n", "\n" + label), style)

    def label(self, event: Event) -> str:
        """Whose line it is, where attempts run side by side."""
        return self._labels.get(event.session_id, "")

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


def open_progress(*, labelled: bool = False) -> Progress:
    if not os.isatty(output.STDERR) or os.environ.get("TERM") == "dumb":
        return Progress(labelled=labelled)
    from pinfold.cli.render.terminal import LiveProgress

    return LiveProgress(labelled=labelled)
