"""Ties a handler to its row of the method table."""

from collections.abc import Awaitable, Callable
from typing import Any

from pinfold.contract.methods import Method, P, R
from pinfold.daemon.sessions.supervisor import Supervisor

Handler = Callable[[Supervisor, P], Awaitable[R]]
Handlers = dict[str, Handler[Any, Any]]
HANDLERS: Handlers = {}


def handles(method: Method[P, R]) -> Callable[[Handler[P, R]], Handler[P, R]]:
    return lambda handler: HANDLERS.setdefault(method.name, handler)
