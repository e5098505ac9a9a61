"""Where a daemon and its clients find each other on the host."""

import os
from pathlib import Path

MAX_SOCKET_PATH_BYTES = 107


def state_dir() -> Path:
    return _from_env("PINFOLD_STATE_DIR") or _xdg("XDG_STATE_HOME", ".local/state") / "pinfold"


def config_path() -> Path:
    return _from_env("PINFOLD_CONFIG") or _xdg("XDG_CONFIG_HOME", ".config") / "pinfold" / "config.toml"


def socket_path() -> Path:
    if chosen := _from_env("PINFOLD_SOCKET"):
        return chosen
    if runtime_dir := _from_env("XDG_RUNTIME_DIR"):
        return runtime_dir / "pinfold" / "daemon.sock"
    return state_dir() / "daemon.sock"


def _xdg(variable: str, default: str) -> Path:
    return _from_env(variable) or Path.home() / default


def _from_env(variable: str) -> Path | None:
    value = os.environ.get(variable)
    return Path(value).expanduser().absolute() if value else None
