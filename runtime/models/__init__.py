"""The vendors' models. Each imports its SDK when it is made."""

__all__: list[str] = []
