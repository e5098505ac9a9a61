"""Ties a handler to its row of the method table."""

from collections.abc import Awaitable, Callable
from functools import partial

from pinfold.contract.methods import METHODS, Method, P, R
from pinfold.contract.model import Result
from pinfold.daemon.rpc.connection import Routes
from pinfold.daemon.rpc.streams import Streams
from pinfold.daemon.sessions.supervisor import Supervisor

Handler = Callable[[Supervisor, P], Awaitable[R]]
ConnectionHandler = Callable[[Supervisor, P, Streams], Awaitable[R]]
Handlers = dict[str, Callable[..., Awaitable[Result]]]

_HANDLERS: Handlers = {}


def handles(method: Method[P, R]) -> Callable[[Handler[P, R]], None]:
    assert not method.on_connection
    return lambda handler: _HANDLERS.update({method.name: handler})


def handles_on_connection(method: Method[P, R]) -> Callable[[ConnectionHandler[P, R]], None]:
    assert method.on_connection
    return lambda handler: _HANDLERS.update({method.name: handler})


def routes(supervisor: Supervisor, more: Handlers) -> Routes:
    """Every method with its handler. `more` has the handlers that belong to an object of the running daemon."""
    handlers = _HANDLERS | more
    if missing := METHODS.keys() - handlers.keys():
        raise LookupError(f"daemon/methods/ has no handler for {', '.join(sorted(missing))}")
    return {name: (method, partial(handlers[name], supervisor)) for name, method in METHODS.items()}
