"""The daemon's own log, on stderr: one line of key=value pairs an entry."""

import json
import logging
import os
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from pinfold.contract.locations import LOG_NAME, MAX_LOG_BYTES, OLD_LOG_NAME
from pinfold.gateway.model.masking import MASK, Mask

_STDOUT, _STDERR = 1, 2
_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3, logging.CRITICAL: 2}
_BARE = re.compile(r"[A-Za-z0-9_.:/+-]+")
# Nothing logs a key on purpose. This is for one that an exception quotes.
_LIKE_A_KEY = re.compile(r"(?<![A-Za-z0-9])sk-[A-Za-z0-9_-]{8,}|(?<=Bearer )[A-Za-z0-9._~+/=-]{8,}")
_FIELD_CHARS = 16_000  # the journal splits a line at 48 KiB


def start_logging(state_dir: Path, own_keys: Callable[[], Iterable[str]]) -> None:
    handler = _Stderr(state_dir)
    handler.setFormatter(_Pairs(own_keys, to_journal=_stderr_is_journal()))
    logging.getLogger().addHandler(handler)  # for our libraries' warnings too
    logging.captureWarnings(True)
    logging.getLogger("pinfold").setLevel(logging.INFO)


class _Pairs(logging.Formatter):
    """Writes a record as one line of `name=value` pairs, with the daemon's own keys masked."""

    def __init__(self, own_keys: Callable[[], Iterable[str]], *, to_journal: bool) -> None:
        super().__init__()
        self._own_keys = own_keys
        self._to_journal = to_journal

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "level": record.levelname.lower(),
            "session": getattr(record, "session", None),
            "msg": record.getMessage(),
            "traceback": self.formatException(record.exc_info) if record.exc_info else None,
        }
        line = " ".join(f"{name}={self._value(str(value))}" for name, value in fields.items() if value is not None)
        if self._to_journal:
            return f"<{_PRIORITIES.get(record.levelno, 6)}>{line}"
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        return f"time={time} {line}"

    def _value(self, text: str) -> str:
        text = text.encode(errors="backslashreplace").decode()
        for mask in map(Mask, self._own_keys()):
            text = text if mask.is_plain_word else mask.text(text)
        text = _LIKE_A_KEY.sub(MASK.decode(), text)
        keep = _FIELD_CHARS // 2
        value = text if _BARE.fullmatch(text) else json.dumps(text)  # printable ASCII alone
        while len(value) > _FIELD_CHARS:
            value, keep = json.dumps(f"{text[:keep]} [cut] {text[-keep:]}"), keep // 2
        return value


class _Stderr(logging.Handler):
    """When stderr is the log in the state folder, keeps that and one older file."""

    def __init__(self, state_dir: Path) -> None:
        super().__init__()
        self._path = state_dir / LOG_NAME

    def emit(self, record: logging.LogRecord) -> None:
        try:
            with suppress(OSError):
                self._rotate()
            with suppress(OSError):  # a full disk, or a reader that has left
                sys.stderr.write(self.format(record) + "\n")
                sys.stderr.flush()
        except Exception:
            self.handleError(record)

    def _rotate(self) -> None:
        current = os.fstat(_STDERR)
        if current.st_size > MAX_LOG_BYTES and os.path.samestat(current, self._path.stat()):
            self._path.replace(self._path.with_name(OLD_LOG_NAME))
            with self._path.open("ab") as fresh:
                for descriptor in (_STDOUT, _STDERR):
                    os.dup2(fresh.fileno(), descriptor)


def _stderr_is_journal() -> bool:
    """The variable is inherited, so it counts only if it names our stderr."""
    with suppress(OSError):
        stderr = os.fstat(_STDERR)
        return os.environ.get("JOURNAL_STREAM") == f"{stderr.st_dev}:{stderr.st_ino}"
    return False
