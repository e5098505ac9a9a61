"""How the guest refuses a call."""


class Refusal(Exception):
    """Reaches the caller as the protocol error of that type, such as `not_found`."""

    def __init__(self, error_type: str, message: str) -> None:
        super().__init__(message)
        self.error_type = error_type
