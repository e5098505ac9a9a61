"""How the guest refuses a call."""


class Refusal(Exception):
    """Reaches the caller as the protocol error of that type, such as `not_found`.

    `cure` names a method or a parameter, from `CURES` in `contract/errors.py`. The daemon adds the words for it.
    """

    def __init__(self, error_type: str, message: str, cure: str = "") -> None:
        super().__init__(message)
        self.error_type = error_type
        self.cure = cure
