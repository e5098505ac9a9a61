"""Which of a project's ignored files are dependencies or build output, and so are lent with its starting files."""


def is_lent(folder: int, name: bytes, *, is_folder: bool) -> bool:
    """For an ignored file or folder, never a link, in the open `folder`."""
    return is_folder and name == b"node_modules"


def is_withheld(path: bytes) -> bool:
    """For a path inside a lent folder, starting with that folder's name. What is under a withheld folder is too."""
    return path == b"node_modules/.cache"
