"""`pinfold status`."""

import argparse
import re
from collections.abc import Iterator
from datetime import timedelta

import anyio
from rich.filesize import decimal

from pinfold.cli import exits
from pinfold.cli.render import output
from pinfold.client.control import ask_running_daemon
from pinfold.contract.daemon import DaemonStatus, Spend
from pinfold.contract.locations import socket_path
from pinfold.contract.methods import DAEMON_STATUS


def run(args: argparse.Namespace) -> int:
    status = anyio.run(ask_running_daemon, DAEMON_STATUS)
    if args.json:
        output.print_json(status.to_wire())
    else:
        output.print_text("\n".join(f"{label:<10}{output.one_line(text)}" for label, text in _rows(status)))
    return exits.DONE if status.store_healthy else exits.UNAVAILABLE


def _rows(status: DaemonStatus) -> Iterator[tuple[str, str]]:
    yield "daemon", f"{status.version}, pid {status.pid}, up {timedelta(seconds=int(status.uptime))}"
    yield "socket", str(socket_path())
    yield "state", status.state_dir
    yield "store", status.store_error or "healthy"
    if status.sessions:
        yield "sessions", ", ".join(f"{count} {state}" for state, count in status.sessions.items())
        yield "spend", _spend(status.spend)
        yield "last 24 h", _spend(status.spend_last_day)
    for pool in status.pools:
        if not re.fullmatch(r"job-[0-9a-f]{16}", pool.name):  # Each job with a budget leaves a pool.
            yield "pool", f"{pool.name}: ${pool.spent_usd:.4f} of ${pool.usd:g}"
    disk = status.disk
    folders = decimal(disk.sessions_bytes) + ("" if disk.complete else " or more")
    parts = f"database {decimal(disk.database_bytes)}, sessions {folders}, cache {decimal(disk.cache_bytes)}"
    yield "disk", f"{parts}, free {decimal(disk.free_bytes)}"


def _spend(spend: Spend) -> str:
    unpriced = f"; sessions with no known price: {spend.unpriced_sessions}" if spend.unpriced_sessions else ""
    return f"${spend.cost_usd:.4f}, {spend.input_tokens:,} tokens in, {spend.output_tokens:,} out{unpriced}"
