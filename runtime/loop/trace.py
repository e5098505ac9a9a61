"""A run finds its place in a trace from its context, so that delegates and a workflow's steps nest."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Place(NamedTuple):
    trace_id: str
    parent_span_id: str | None = None


_place: ContextVar[Place | None] = ContextVar("place", default=None)


def new_id() -> str:
    return os.urandom(16).hex()


def place_of(run_id: str, trace_id: str | None = None) -> Place:
    """Where a run that starts now belongs. Outside any trace, it begins one under its own id."""
    around = _place.get()
    if around is not None and trace_id in (None, around.trace_id):
        return around
    return Place(trace_id or run_id)


@contextmanager
def under(trace_id: str, span_id: str | None) -> Iterator[None]:
    """Runs that start in the block are children of this span."""
    token = _place.set(Place(trace_id, span_id))
    try:
        yield
    finally:
        _place.reset(token)


@contextmanager
def trace(trace_id: str | None = None) -> Iterator[str]:
    """Runs that start in the block share one trace, whose id it yields. With no id, it joins the trace around it."""
    place = place_of(new_id(), trace_id)
    with under(*place):
        yield place.trace_id
