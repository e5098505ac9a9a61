"""A job's results in a folder."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from pinfold.common.job_results import add_error
from pinfold.contract.errors import InternalError, InvalidParams
from pinfold.contract.events import Event, MessageChunkEvent
from pinfold.contract.job_results import JobResult

_RESULT, _PATCH, _EVENTS, _SUMMARY, _REPORT = _NAMES = (
    "result.json",
    "changes.patch",
    "events.jsonl",
    "summary.md",
    "report.html",
)


class ResultFolder:
    """Claimed before the job starts, so that a folder that cannot be written costs no money."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._trouble: OSError | None = None
        self._timelines: dict[str | None, list[Event]] = defaultdict(list)
        try:
            path.mkdir(parents=True, exist_ok=True)
            for name in _NAMES:  # an earlier job's must not pass for this one's
                (path / name).unlink(missing_ok=True)
            self._events = self._create(_EVENTS)
        except OSError as error:
            cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
            raise InvalidParams(f"cannot write results to {error.filename}: {cause}; choose another folder") from None

    def add_event(self, event: Event) -> None:
        if not isinstance(event, MessageChunkEvent):
            self._timelines[event.session_id].append(event)
        try:
            self._events.write(json.dumps(event.to_wire()).encode() + b"\n")
            self._events.flush()
        except OSError as error:  # no reason to abandon the work
            self._trouble = error

    def save(self, result: JobResult, sessions: Sequence[Sequence[str]]) -> None:
        """Adds any failure to the result. `result.json` comes last, and so means that the rest is whole.

        `sessions` has each attempt's, in order.
        """
        from pinfold.client.report import report_html, summary_markdown  # slow to import, and only `out` needs it

        events = {ids[-1]: [event for each in ids for event in self._timelines[each]] for ids in sessions if ids}
        try:
            self._write(_PATCH, result.patch)
            self._write(_SUMMARY, summary_markdown(result).encode(errors="replace"))
            self._write(_REPORT, report_html(result, events).encode(errors="replace"))
            if self._trouble:
                raise self._trouble
            self._write(_RESULT, json.dumps(result.to_wire(), indent=2).encode() + b"\n")
        except OSError as error:
            message = f"cannot write results to {self._path}: {error.strerror}; the session still has them"
            add_error(result, InternalError(message))

    def close(self) -> None:
        with suppress(OSError):  # `save` has reported it
            self._events.close()

    def _write(self, name: str, content: bytes) -> None:
        with self._create(name) as file:
            file.write(content)

    def _create(self, name: str) -> BinaryIO:
        return (self._path / name).open("xb")  # never through a link
