"""Send a run's or a session's events elsewhere."""

__all__: list[str] = []
