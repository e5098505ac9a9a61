"""Runners and tools that work in a daemon's sandbox, and other ready-made tools."""

__all__: list[str] = []
