"""Text as people save it."""

import json


def decode(data: bytes) -> str:
    """UTF-8, 16 or 32, with any byte-order mark taken off. Raises UnicodeDecodeError."""
    return data.decode(json.detect_encoding(data))
