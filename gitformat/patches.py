"""The parts of a patch that all its readers and writers here share."""

from __future__ import annotations

import codecs
import re

HUNK_HEADER = re.compile(rb"@@ -(?P<old>\d+)(?:,(?P<old_count>\d+))? \+(?P<new>\d+)(?:,(?P<new_count>\d+))? @@")


def quote(path: bytes) -> bytes:
    return b'"%s"' % re.sub(rb'[^ -~]|["\\]', lambda match: b"\\%03o" % match[0][0], path)


def unquote(name: bytes) -> bytes:
    return codecs.decode(name[1:-1], "unicode_escape").encode("latin-1") if name.startswith(b'"') else name
