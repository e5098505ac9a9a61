"""Workflows, loops and topologies."""

__all__: list[str] = []
