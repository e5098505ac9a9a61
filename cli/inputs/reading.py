"""Reads the files that flags name, as people save them, and says which one is at fault."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from pinfold.common.text import decode
from pinfold.contract.errors import InvalidParams
from pinfold.contract.limits import MAX_LINE_BYTES
from pinfold.contract.model import Params

P = TypeVar("P", bound=Params)


def given(model: type[P], **values: object) -> P | None:
    present = {name: value for name, value in values.items() if value is not None}
    return model.from_python(present) if present else None


@contextmanager
def reading(source: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidParams(f"{source}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InvalidParams(f"{source}: byte {error.start} is not {error.encoding}; save it as UTF-8") from None
    except json.JSONDecodeError as error:
        raise InvalidParams(f"{source}: not JSON: {error}") from None
    except (ValueError, RecursionError, InvalidParams) as error:
        raise InvalidParams(f"{source}: {error}") from None


def read_text(file: str) -> str:
    with open(0 if file == "-" else os.path.expanduser(file), "rb", closefd=file != "-") as stream:
        data = stream.read(MAX_LINE_BYTES + 1)
    if len(data) > MAX_LINE_BYTES:
        raise ValueError(f"is larger than {MAX_LINE_BYTES} bytes")
    return text_of(data)


def text_of(data: bytes) -> str:
    """With any line end as a newline."""
    return decode(data).replace("\r\n", "\n").replace("\r", "\n")
