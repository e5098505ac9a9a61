"""Reads the files that flags name, as people save them, and says which one is at fault."""

import codecs
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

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
    return decode(data)


def decode(data: bytes) -> str:
    text = data.decode(_encoding_of(data)).removeprefix("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _encoding_of(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if 0 in data:  # no text has a NUL, but UTF-16 has one beside each ASCII character
        return "utf-16-le" if data[1::2].count(0) >= data[::2].count(0) else "utf-16-be"
    return "utf-8"
