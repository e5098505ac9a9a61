"""The tool loop, its events and its gates."""

__all__: list[str] = []
