"""Images for a model to look at."""

import base64
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from pydantic import ConfigDict

from pinfold.runtime.errors import ConfigError

__all__ = ["Image"]

_MAX_BYTES = 20 * 1024 * 1024
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}


@dataclass(frozen=True)
class Image:
    """The bytes of a PNG, JPEG, GIF or WebP file."""

    __pydantic_config__ = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    data: bytes = field(repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.data, bytes):
            raise ConfigError(f"an image is bytes, not {type(self.data).__name__}; for a file, use Image.from_path")
        if len(self.data) > _MAX_BYTES:
            raise ConfigError(f"an image may have {_MAX_BYTES // 1024**2} MB; scale this one down")
        _ = self.media_type  # any other format fails here, not in a run

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> Self:
        try:
            with Path(path).expanduser().open("rb") as file:
                return cls(file.read(_MAX_BYTES + 1))
        except (OSError, ConfigError) as error:
            raise ConfigError(f"cannot use {os.fspath(path)!r} as an image: {error}") from None

    @property
    def media_type(self) -> str:
        """Read from the bytes, since the vendors refuse a label that does not fit them."""
        for media_type, signature in _SIGNATURES.items():
            if re.match(signature, self.data, re.DOTALL):
                return media_type
        raise ConfigError("an image must be PNG, JPEG, GIF or WebP")

    @property
    def base64(self) -> str:
        return base64.b64encode(self.data).decode()

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"

    def __repr__(self) -> str:
        return f"<Image {self.media_type}, {len(self.data)} bytes>"
