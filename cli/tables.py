"""Columns of plain text, and the figures that go in them."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from pinfold.cli import output


def print_table(rows: Iterable[Sequence[object]]) -> None:
    """A row is one line, whatever its cells hold."""
    cells = [[output.visible(output.one_line(str(cell))).replace("\t", "\\t") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    if cells:
        output.print_text("\n".join("  ".join([*map(str.ljust, row[:-1], widths), row[-1]]) for row in cells))


def age(moment: datetime) -> str:
    seconds = max(0, int((datetime.now(UTC) - moment).total_seconds()))
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= length:
            return f"{seconds // length}{unit} ago"
    return f"{seconds}s ago"


def local_time(moment: datetime) -> str:
    return moment.astimezone().isoformat(timespec="seconds")
