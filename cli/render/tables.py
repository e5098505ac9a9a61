"""Columns of plain text, and the figures that go in them."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from pinfold.cli.render import output
from pinfold.contract.sessions import Session
from pinfold.contract.usage import Usage


def print_table(rows: Iterable[Sequence[object]]) -> None:
    if lines := table(rows):
        output.print_text("\n".join(lines))


def table(rows: Iterable[Sequence[object]]) -> list[str]:
    """A row is one line, whatever its cells hold."""
    cells = [[output.visible(output.one_line(str(cell))) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join([*map(str.ljust, row[:-1], widths), row[-1]]) for row in cells]


def cost(usage: Usage) -> str:
    return "unknown" if usage.cost_usd is None else f"${usage.cost_usd:.4f}"


def age(moment: datetime) -> str:
    seconds = max(0, int((datetime.now(UTC) - moment).total_seconds()))
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= length:
            return f"{seconds // length}{unit} ago"
    return f"{seconds}s ago"


def local_time(moment: datetime) -> str:
    return moment.astimezone().isoformat(timespec="seconds")


def state_of(session: Session) -> str:
    return session.end_reason or session.state
