"""A sandbox's processes, as the host sees them."""

import psutil


def guests(session):
    """The guest, and what launched it."""
    everything = psutil.process_iter(["cmdline", "name", "ppid"])
    labelled = [p for p in everything if session.id in (p.info["cmdline"] or [])]
    return [p for p in labelled if any("pinfold.sandbox.guest.main" in word for word in p.info["cmdline"])]


def guest(session):
    """Not a child of the guest, which has the same command until it calls exec."""
    alike = {p.pid: p for p in guests(session) if p.info["name"].startswith("python")}
    return next(p for p in alike.values() if p.info["ppid"] not in alike)


def save_from_pod(session):
    """A pod that is killed takes its disk with it. Asking for the patch brings the files to the daemon."""
    if session.rpc.backend == "kubernetes":
        session.call("workspace.diff")
