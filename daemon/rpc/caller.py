"""Who a call comes from. Each task of a connection inherits it."""

from contextvars import ContextVar

CALLER_PID: ContextVar[int] = ContextVar("caller_pid")
