"""Hides a secret that an upstream echoes."""

import re

MASK = b"[masked]"


class Mask:
    """Finds a secret as it is, percent-encoded, or JSON-escaped up to three times.

    No spelling holds a line break, so a stream can be masked line by line.
    """

    def __init__(self, secret: str) -> None:
        self.secret = secret
        self._pattern = re.compile("".join(map(_spellings, secret)).encode())

    @property
    def is_plain_word(self) -> bool:
        """Local model servers take stand-ins such as `none`. Masking those would damage the model's own text."""
        return len(self.secret) < (16 if self.secret.isalpha() else 8)

    def __call__(self, data: bytes) -> bytes:
        return self._pattern.sub(MASK, data)

    def text(self, text: str) -> str:
        return self(text.encode(errors="replace")).decode(errors="replace")


def _spellings(character: str) -> str:
    code = f"(?i:{ord(character):02x})"
    escaped = rf"|\\{{1,7}}{re.escape(character)}" if character in '/"\\' else ""
    return rf"(?:{re.escape(character)}|%{code}|\\\\{{0,3}}u00{code}{escaped})"
