"""Git's own formats. It needs only the standard library of Python 3.9, since the guest has a copy."""
