"""What a job gives back, in memory and in a folder."""

import json
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Self

from pydantic import Field

from pinfold.contract.errors import InternalError, InvalidParams, PinfoldError
from pinfold.contract.events import Event
from pinfold.contract.files import ChangedFile
from pinfold.contract.model import Result
from pinfold.contract.usage import Usage

_RESULT, _PATCH, _EVENTS = "result.json", "changes.patch", "events.jsonl"


class JobResult(Result):
    session_id: str | None = None
    backend: str | None = None
    reason: str = "failed"
    response: str = ""
    usage: Usage = Field(default_factory=Usage)
    files: list[ChangedFile] = []
    check: None = None
    """Null when no check ran."""
    error: str | None = None
    error_type: str | None = None
    """Set when Pinfold refused the job or could not finish it, as opposed to the agent failing."""
    patch: bytes = Field(default=b"", exclude=True, repr=False)

    @classmethod
    def of_error(cls, error: PinfoldError) -> Self:
        return cls(error=str(error), error_type=error.type)

    def add_error(self, error: PinfoldError) -> None:
        self.error = f"{self.error}\n{error}" if self.error else str(error)
        self.error_type = self.error_type or error.type


class ResultFolder:
    """Claimed before the job starts, so that a folder that cannot be written costs no money."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._trouble: OSError | None = None
        try:
            path.mkdir(parents=True, exist_ok=True)
            for name in (_RESULT, _PATCH, _EVENTS):  # an earlier job's must not pass for this one's
                (path / name).unlink(missing_ok=True)
            self._events = self._create(_EVENTS)
        except OSError as error:
            cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
            raise InvalidParams(f"cannot write results to {error.filename}: {cause}; choose another folder") from None

    def add_event(self, event: Event) -> None:
        try:
            self._events.write(json.dumps(event.to_wire()).encode() + b"\n")
            self._events.flush()
        except OSError as error:  # no reason to abandon the work
            self._trouble = error

    def save(self, result: JobResult) -> None:
        """Adds any failure to the result. `result.json` comes last, and so means that the rest is whole."""
        try:
            with self._create(_PATCH) as patch:
                patch.write(result.patch)
            if self._trouble:
                raise self._trouble
            with self._create(_RESULT) as summary:
                summary.write(json.dumps(result.to_wire(), indent=2).encode() + b"\n")
        except OSError as error:
            result.add_error(
                InternalError(f"cannot write results to {self._path}: {error.strerror}; the session still has them")
            )

    def close(self) -> None:
        with suppress(OSError):  # `save` has reported it
            self._events.close()

    def _create(self, name: str) -> BinaryIO:
        return (self._path / name).open("xb")  # never through a link
