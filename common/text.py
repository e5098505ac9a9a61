"""Text as people save it, and cut to a size."""

import json


def decode(data: bytes) -> str:
    """UTF-8, 16 or 32, with any byte-order mark taken off. Raises UnicodeDecodeError."""
    return data.decode(json.detect_encoding(data))


def shortened(text: str, room: int) -> str:
    """Keeps more of the end, where programs put what matters."""
    if len(text) <= room:
        return text
    head = room // 4
    return f"{text[:head]}\n[{len(text) - room} characters left out]\n{text[head - room :]}"


def headline(text: str, room: int = 200) -> str:
    """The start of the first line that is not blank."""
    return text.lstrip()[:room].partition("\n")[0].rstrip()
