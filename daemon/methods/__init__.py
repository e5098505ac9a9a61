"""What each method of the protocol does, in one module a namespace. Importing a module registers its handlers."""

from pinfold.daemon.methods import (
    approvals,
    daemon,
    events,
    fs,
    overview,
    ports,
    processes,
    rpc,
    sessions,
    tools,
    workspace,
)

__all__ = [
    "approvals",
    "daemon",
    "events",
    "fs",
    "overview",
    "ports",
    "processes",
    "rpc",
    "sessions",
    "tools",
    "workspace",
]
