"""Parameters and results of `daemon.*`."""

from pinfold.contract.model import Result


class BackendInfo(Result):
    """Whether sessions can start on a backend."""

    name: str
    available: bool
    detail: str
    """What was found, or what is missing and its cure."""


class ProviderInfo(Result):
    """Whether an agent's binary is there."""

    name: str
    available: bool
    detail: str
    """What was found, or what is missing and its cure."""
    has_key: bool
    """The daemon has a key of its own for it."""


class DaemonInfo(Result):
    version: str
    protocol: int
    pid: int
    backends: list[BackendInfo]
    providers: list[ProviderInfo]
    limits: dict[str, int]
