"""A sandbox's processes, as the host sees them."""

import psutil


def guests(session):
    """The guest, and what launched it."""
    return [p for p in psutil.process_iter(["cmdline"]) if session.id in (p.info["cmdline"] or [])[-2:]]


def guest(session):
    return next(p for p in guests(session) if p.name().startswith("python"))


def save_from_pod(session):
    """A pod that is killed takes its disk with it. Asking for the patch brings the files to the daemon."""
    if session.rpc.backend == "kubernetes":
        session.call("workspace.diff")
