"""Progress on a terminal: coloured lines, the text as it streams, and a status line."""

import io
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, cast

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from pinfold.cli.render import output
from pinfold.cli.render.progress import Progress
from pinfold.cli.render.wording import describe_usage
from pinfold.contract import events
from pinfold.contract.usage import Usage

_STREAMED_CHARS = 400
_STREAMED_LINES = 4


class _Terminal(io.TextIOBase):
    """Stderr, except that a terminal that has gone is no error."""

    encoding = output.encoding()

    def write(self, text: str) -> int:
        with suppress(OSError):
            output.write(output.STDERR, text)
        return len(text)


class LiveProgress(Progress):
    """Draws progress on a terminal. It holds what the status line shows, and the text that is streaming."""

    def __init__(self, *, labelled: bool = False) -> None:
        super().__init__(labelled=labelled)
        self._started = time.monotonic()
        self._activity = "starting"
        self._streamed = ""
        self._usage = Usage()
        self._console = Console(file=cast(IO[str], _Terminal()), force_terminal=True)
        self._spinner = Spinner("line" if self._console.options.ascii_only else "dots")
        self._go_live()

    def _go_live(self) -> None:
        # The display is made anew: a restarted one would erase as many lines as it last drew.
        self._live = Live(
            console=self._console,
            get_renderable=self._render,
            transient=True,
            refresh_per_second=10,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start()

    def show(self, event: events.Event) -> None:
        match event:
            case events.SessionProgressEvent(stage="check"):
                self._activity = "checking"
            case events.MessageChunkEvent() if not self._labelled:  # several streams at once cannot be read
                self._streamed = (self._streamed + event.delta)[-_STREAMED_CHARS:]
            case events.MessageTextEvent() | events.TurnCompletedEvent():
                self._streamed = ""
            case events.ToolStartEvent():
                self._activity = f"running {output.one_line(event.tool_name)}"
            case events.TurnStartedEvent() | events.ToolEndEvent():
                self._activity = "working"
            case events.LlmEndEvent():
                self._usage += event.usage
            case events.SessionEndedEvent():
                self._activity = "making the patch"
        super().show(event)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._live.stop()
        try:
            with super().paused():
                yield
        finally:
            self._go_live()

    def close(self) -> None:
        self._live.stop()

    def _print(self, text: str, style: str) -> None:
        self._console.print(Text(output.inert(text), style), soft_wrap=True)  # in a Text, nothing is markup

    def _render(self) -> Group:
        status = f"{self._activity}, {time.monotonic() - self._started:.0f}s, {describe_usage(self._usage)}"
        self._spinner.update(text=Text(output.inert(status), "dim"))
        streamed = output.inert(self._streamed).splitlines()[-_STREAMED_LINES:]
        return Group(*(Text("    " + line) for line in streamed), self._spinner)
