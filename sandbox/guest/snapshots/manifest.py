"""A manifest has a stamp of the `lstat` of each file that counts. Only the guest reads it.

It holds one listing for each folder, so that a single comparison settles a folder in which nothing has changed.
A listing is the names, their stamps, and what follows each stamp if any has a fingerprint. It is empty for a
folder that is gone. On an overlay, a folder with no listing is as it was at the start.
"""

from __future__ import annotations

import struct
import time
from itertools import starmap
from operator import attrgetter

from pinfold.sandbox.guest.snapshots.walk import Folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

_SECOND = 10**9
_SIZES = struct.Struct(">HI")
# The times are floats, which no date overflows. What they round away is far less than a file takes to settle.
_STAMP = struct.Struct(">QqIdd")
_STAMPED = attrgetter("st_ino", "st_size", "st_mode", "st_mtime", "st_ctime")
STAMP_BYTES = _STAMP.size
UNTRUSTED = bytes(STAMP_BYTES)  # no file has this stamp, so it is looked at again
FROZEN = b"\xff" * STAMP_BYTES  # of a file that an overlay takes from the starting files


def decode(manifest: bytes) -> dict[bytes, bytes]:
    """Each folder's listing, by its prefix."""
    listings, at = {}, 0
    while at < len(manifest):
        prefix_bytes, listing_bytes = _SIZES.unpack_from(manifest, at)
        start = at + _SIZES.size + prefix_bytes
        at = start + listing_bytes
        listings[manifest[start - prefix_bytes : start]] = manifest[start:at]
    return listings


def encode(listings: dict[bytes, bytes]) -> bytes:
    pieces: list[bytes] = []
    for prefix, listing in listings.items():
        pieces += (_SIZES.pack(len(prefix), len(listing)), prefix, listing)
    return b"".join(pieces)


def listing_of(folder: Folder, touched: set[bytes] | None) -> bytes:
    """It must have files. Those that are not `touched` are frozen, unless that is None."""
    stamps = list(starmap(_STAMP.pack, map(_STAMPED, folder.files.values())))
    if touched is not None:
        stamps = [stamp if name in touched else FROZEN for name, stamp in zip(folder.files, stamps)]
    return b"".join([b"/".join(folder.files), b"\0", *stamps])


def frozen_listing(names: Collection[bytes]) -> bytes:
    return b"/".join(sorted(names)) + b"\0" + FROZEN * len(names) if names else b""


def stamps_in(prefix: bytes, listing: bytes) -> dict[bytes, bytes]:
    """By path. A stamp has its file's fingerprint after it, if there is one."""
    if not listing:
        return {}
    names, _, rest = listing.partition(b"\0")
    paths = [prefix + name for name in names.split(b"/")]
    end = len(paths) * STAMP_BYTES
    stamps = [rest[at : at + STAMP_BYTES] for at in range(0, end, STAMP_BYTES)]
    if rest[end:]:
        stamps = [stamp + fingerprint for stamp, fingerprint in zip(stamps, rest[end:].split(b"/"))]
    return dict(zip(paths, stamps))


def listings_of(stamps: dict[bytes, bytes]) -> dict[bytes, bytes]:
    folders: dict[bytes, list[tuple[bytes, bytes]]] = {}
    for path, stamp in stamps.items():
        cut = path.rfind(b"/") + 1
        folders.setdefault(path[:cut], []).append((path[cut:], stamp))
    listings = {}
    for prefix, files in folders.items():
        names, found = zip(*sorted(files))
        body = b"".join(found)
        if len(body) > len(found) * STAMP_BYTES:
            body = b"".join(each[:STAMP_BYTES] for each in found) + b"/".join(each[STAMP_BYTES:] for each in found)
        listings[prefix] = b"/".join(names) + b"\0" + body
    return listings


def settled_at(ctime_ns: int) -> int:
    """From when on a write is sure to move the ctime. File systems keep a coarse clock, some in whole seconds."""
    return ctime_ns + (_SECOND // 50 if ctime_ns % _SECOND else 2 * _SECOND)


def seconds_to_settle(ctime_ns: int) -> float:
    return min(max((settled_at(ctime_ns) - time.time_ns()) / _SECOND, 0), 2)
