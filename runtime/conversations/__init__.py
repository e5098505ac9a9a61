"""Conversations and their stores."""

__all__: list[str] = []
