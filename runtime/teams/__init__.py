"""Teams of agents that message each other."""

__all__: list[str] = []
