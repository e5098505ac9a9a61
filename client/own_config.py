"""Keeps sessions from running under another configuration than the one that their client would read itself."""

import os
import tomllib
from pathlib import Path

from pinfold.common.text import decode
from pinfold.contract.daemon import DaemonConfig
from pinfold.contract.errors import InvalidParams
from pinfold.contract.locations import config_path

_RESTRICTIONS = ("policy", "budget", "ceilings")
_APART = "set PINFOLD_STATE_DIR and PINFOLD_SOCKET to new paths, for a daemon of its own"


def is_own(theirs: DaemonConfig) -> bool:
    ours = config_path()
    if os.path.realpath(theirs.path) == os.path.realpath(ours):
        return True
    return not (_is_named() or os.path.exists(ours) or os.path.exists(theirs.path) or theirs.error)  # both are defaults


def may_serve(theirs: DaemonConfig) -> bool:
    """A daemon that someone started on purpose also serves a client that neither names a file nor has rules in one."""
    return is_own(theirs) or not (theirs.on_demand or _is_named() or _restricts(config_path()))


def refuse_stale(theirs: DaemonConfig) -> None:
    if theirs.error:
        raise InvalidParams(
            f"the daemon's configuration has a fault, and its old settings may allow more: {theirs.error}"
        )


def mismatch(theirs: DaemonConfig, *, is_busy: bool) -> InvalidParams:
    if is_busy:
        cure = "It is in use, so it cannot be replaced: wait for its work to end (`pinfold ls`)"
    else:
        cure = "Stop it with `pinfold daemon stop`"
    if os.path.exists(theirs.path):
        cure += ", or set PINFOLD_CONFIG to its file"
    return InvalidParams(
        f"the daemon runs under the configuration {theirs.path}, and this process would read {config_path()}, "
        f"so nothing was started. {cure}, or {_APART}"
    )


def _is_named() -> bool:
    return bool(os.environ.get("PINFOLD_CONFIG"))


def _restricts(path: Path) -> bool:
    try:
        tables = tomllib.loads(decode(path.read_bytes()))
    except FileNotFoundError:
        return False
    except (OSError, ValueError):
        return True  # for all that we know
    return any(tables.get(name) for name in _RESTRICTIONS)
